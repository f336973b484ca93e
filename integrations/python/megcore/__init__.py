"""megcore's devices, buffers, queues and kernels. Arrays pass in and out through DLPack.

Each object is released with its last reference, by `close()`, or at the end of a `with` block, in
any order. Its `handle` is the C handle. Wherever a device is wanted, a name such as "sim" will do;
a device that is given by name stays open until the process ends.

What is for PyTorch alone is in `megcore.torch`.
"""

from ._buffer import Buffer, empty, from_dlpack
from ._commands import CommandList, CommandListInfo, Recorder
from ._device import Device, DeviceInfo, MemoryStats
from ._diagnostics import checking, hazard_count, set_check_mode, tracing
from ._dlpack import SupportsDLPack
from ._dtype import DType
from ._event import Event
from ._launch import Range, reads, updates, writes
from ._library import Error, HazardError, OutOfMemoryError, include_dir, library_path, version
from ._module import Function, FunctionInfo, Module
from ._pool import Pool
from ._queue import Queue
from ._sharing import ShareToken

__all__ = [
    "Buffer",
    "CommandList",
    "CommandListInfo",
    "DType",
    "Device",
    "DeviceInfo",
    "Error",
    "Event",
    "Function",
    "FunctionInfo",
    "HazardError",
    "MemoryStats",
    "Module",
    "OutOfMemoryError",
    "Pool",
    "Queue",
    "Range",
    "Recorder",
    "ShareToken",
    "SupportsDLPack",
    "checking",
    "empty",
    "from_dlpack",
    "hazard_count",
    "include_dir",
    "library_path",
    "reads",
    "set_check_mode",
    "tracing",
    "updates",
    "version",
    "writes",
]
