"""The C interface as ctypes sees it, under the headers' names. A test compares it with them."""

from __future__ import annotations

import ctypes
import enum
from ctypes import (
    POINTER,
    c_char,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_ssize_t,
    c_uint,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

megcoreErrorMemoryAllocation, megcoreErrorInvalidArgument = 1, 2
megcoreNotReady, megcoreErrorHazard = 6, 10
megcoreAccessRead, megcoreAccessWrite, megcoreAccessReadWrite = 1, 2, 3
megcoreAccessReadSome, megcoreAccessWriteSome, megcoreAccessReadWriteSome = 5, 6, 7
megcoreAccessValue = 8
megcoreBufferPinned = 1
megcoreEventTiming = 1
megcoreMemoryShareable = 4
megcoreSleepKeepContents = 1
MEGCORE_ANY_PROCESS = -1
MEGCORE_MAX_LAUNCH_ARGUMENTS = 256
MEGCORE_MAX_TENSOR_RANK = 64

megcoreCheck = enum.IntEnum("megcoreCheck", ["Off", "Warn", "Refuse"], start=0)
megcoreSupport = enum.IntEnum("megcoreSupport", ["Absent", "Emulated", "Native"], start=0)
megcoreTrace = enum.IntEnum("megcoreTrace", ["Timeline", "Allocations"], start=0)


class Sized(ctypes.Structure):
    """A struct that starts with its size. Subclasses list the fields after that."""

    _fields_ = [("structSize", c_size_t)]

    def __init__(self, **fields: Any) -> None:
        super().__init__(structSize=ctypes.sizeof(type(self)), **fields)


def _all(kind: Any, names: str) -> list[Any]:
    return [(name, kind) for name in names.split()]


class DeviceInfo(Sized):
    _fields_ = [
        ("backend", c_char * 32),
        ("ordinal", c_int),
        ("name", c_char * 128),
        ("busId", c_char * 32),
        *_all(c_size_t, "cores cacheBytes freeBytes totalBytes maxAllocationBytes alignment"),
        ("architecture", c_char * 32),
    ]


class MemoryStats(Sized):
    _fields_ = [
        *_all(c_size_t, "liveBytes reservedBytes peakLiveBytes peakReservedBytes"),
        *_all(c_size_t, "limitBytes largestFreeBytes"),
        *_all(c_uint64, "liveAllocations allocations failures backendCalls"),
        *_all(c_size_t, "pinnedLiveBytes pinnedReservedBytes"),
        *_all(c_size_t, "peakPinnedLiveBytes peakPinnedReservedBytes"),
    ]


class ComputingOptions(Sized):
    _fields_ = [
        ("flags", c_uint),
        ("isAsync", c_int),
        ("threads", c_uint),
        ("priority", c_int),
        *_all(c_void_p, "dispatcher native"),
    ]


class NativeQueue(ctypes.Structure):
    _fields_ = _all(c_void_p, "context stream")


class BufferInfo(Sized):
    _fields_ = [("address", c_void_p), ("sizeInBytes", c_size_t), ("access", c_int)]


class MemoryOptions(Sized):
    _fields_ = [("flags", c_uint), ("pageSize", c_size_t)]


class PointerInfo(Sized):
    _fields_ = [
        ("kind", c_int),
        ("backend", c_char * 32),
        ("ordinal", c_int),
        ("base", c_void_p),
        ("sizeInBytes", c_size_t),
        ("deviceAddress", c_void_p),
        ("access", c_int),
        ("flags", c_uint),
        ("pageSize", c_size_t),
        ("isForeign", c_int),
    ]


class TensorLayout(Sized):
    _fields_ = [
        *_all(c_uint8, "typeCode typeBits"),
        ("typeLanes", c_uint16),
        ("rank", c_int32),
        *_all(POINTER(c_int64), "shape strides"),
        ("byteOffset", c_size_t),
        ("flags", c_uint64),
    ]


class CopyAxis(ctypes.Structure):
    _fields_ = [("size", c_size_t), *_all(c_ssize_t, "dstStride srcStride")]


class StridedCopy(Sized):
    _fields_ = [
        *_all(c_void_p, "dst src"),
        ("kind", c_int),
        *_all(c_size_t, "elementSize rank"),
        ("shape", c_size_t * 8),
        *_all(c_ssize_t * 8, "dstStrides srcStrides"),
        ("axes", POINTER(CopyAxis)),
    ]


class Code(Sized):
    _fields_ = [
        ("format", c_char_p),
        ("data", c_char_p),
        ("sizeInBytes", c_size_t),
        *_all(c_char_p, "path options"),
        ("log", c_void_p),
        ("logBytes", c_size_t),
    ]


class FunctionInfo(Sized):
    _fields_ = [
        *_all(c_uint32 * 3, "maxGrid maxBlock"),
        *_all(c_uint32, "maxThreads minThreads threadQuantum"),
        ("maxSharedBytes", c_size_t),
        ("argumentCount", c_int),
    ]


class Rows(ctypes.Structure):
    _fields_ = _all(c_size_t, "count pitch")


class Argument(ctypes.Structure):
    _fields_ = [("address", c_void_p), ("sizeInBytes", c_size_t), ("access", c_int), ("rows", Rows)]


class Launch(Sized):
    _fields_ = [
        ("function", c_void_p),
        ("dimensions", c_size_t),
        *_all(c_size_t * 3, "grid block"),
        ("sharedBytes", c_size_t),
        ("arguments", c_void_p),
        ("argumentCount", c_size_t),
    ]


class CommandListInfo(Sized):
    _fields_ = _all(c_size_t, "commands branches graphs launches reservedBytes")


class ShareToken(ctypes.Structure):
    _fields_ = [("bytes", c_uint8 * 128)]


def fields(struct: type[ctypes.Structure]) -> list[Any]:
    """The names and types, with the size if it has one."""
    return [*(Sized._fields_ if issubclass(struct, Sized) else []), *struct._fields_]


_P = c_void_p

#: What the calls return that give no status.
RESULTS: dict[str, Any] = {
    "megcoreGetErrorName": c_char_p,
    "megcoreGetFeatureName": c_char_p,
    "megcoreGetHazardCount": c_uint64,
    "megcoreGetLastError": c_char_p,
    "megcoreGetVersion": c_char_p,
}

PARAMETERS: dict[str, list[Any]] = {
    "megcoreAddEventCallback": [_P, _P, _P],
    "megcoreAdoptBuffer": [_P, _P, _P, c_size_t, _P, _P],
    "megcoreBeginCommandList": [_P, _P],
    "megcoreCopyStrided": [_P, _P],
    "megcoreCreateBuffer": [_P, _P, c_size_t, c_uint],
    "megcoreCreateBufferFromPool": [_P, _P, _P, c_size_t],
    "megcoreCreateBufferView": [_P, _P, c_size_t, c_size_t],
    "megcoreCreateComputingHandleWithOptions": [_P, _P, _P],
    "megcoreCreatePool": [_P, _P],
    "megcoreDestroyBuffer": [_P],
    "megcoreDestroyCommandList": [_P],
    "megcoreDestroyComputingHandle": [_P],
    "megcoreDestroyDeviceHandle": [_P],
    "megcoreDestroyEvent": [_P],
    "megcoreDestroyModule": [_P],
    "megcoreDestroyPool": [_P],
    "megcoreEndCommandList": [_P, _P],
    "megcoreExportDLPack": [_P, _P, _P],
    "megcoreExportMemory": [_P, _P, c_int, _P],
    "megcoreFill": [_P, _P, _P, c_size_t, c_size_t],
    "megcoreFree": [_P, _P],
    "megcoreGetBufferInfo": [_P, _P],
    "megcoreGetCodeFormats": [_P, _P],
    "megcoreGetCommandListInfo": [_P, _P],
    "megcoreGetDeviceHandle": [_P, _P],
    "megcoreGetDeviceInfo": [_P, _P],
    "megcoreGetElapsedTime": [_P, _P, _P],
    "megcoreGetErrorName": [c_int],
    "megcoreGetFeatureName": [c_int],
    "megcoreGetFeatureSupport": [_P, c_int, _P],
    "megcoreGetFunction": [_P, _P, _P],
    "megcoreGetFunctionInfo": [_P, _P],
    "megcoreGetHazardCount": [],
    "megcoreGetLastError": [],
    "megcoreGetMemoryStats": [_P, _P],
    "megcoreGetPointerInfo": [_P, _P, _P],
    "megcoreGetPoolStats": [_P, _P],
    "megcoreGetVersion": [],
    "megcoreImportDLPack": [_P, _P, _P, _P],
    "megcoreImportMemory": [_P, _P, _P, _P, c_size_t],
    "megcoreLaunch": [_P, _P],
    "megcoreLoadModule": [_P, _P, _P],
    "megcoreMakeGraph": [_P],
    "megcoreMallocWithOptions": [_P, _P, c_size_t, _P],
    "megcoreOpenDevice": [_P, _P],
    "megcoreRecordEvent": [_P, _P, c_uint],
    "megcoreResetMemoryPeaks": [_P],
    "megcoreRunCommandList": [_P, _P],
    "megcoreSetCheckMode": [c_int, _P],
    "megcoreSetComputingLabel": [_P, _P],
    "megcoreSetMemoryLabel": [_P, _P, _P],
    "megcoreSetMemoryLimit": [_P, c_size_t],
    "megcoreSetPoolLimit": [_P, c_size_t],
    "megcoreSetTraceFile": [c_int, _P],
    "megcoreSleepPool": [_P, c_uint],
    "megcoreSynchronize": [_P],
    "megcoreSynchronizeEvent": [_P, c_int64],
    "megcoreTrimMemory": [_P, c_size_t],
    "megcoreTrimPool": [_P, c_size_t],
    "megcoreUseBuffer": [_P, _P, c_int, _P],
    "megcoreWaitEvent": [_P, _P],
    "megcoreWakePool": [_P],
}
