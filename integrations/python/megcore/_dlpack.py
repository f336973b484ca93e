"""DLPack's capsules, and which device and stream the other side means."""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import POINTER, byref, c_int32, c_int64, c_void_p
from typing import Any, Protocol

from . import _abi, _context, _dtype, _memory
from ._context import Context
from ._layout import IS_COPIED, READ_ONLY, Layout, compact_strides
from ._library import Error, check, core, glue

VERSION = (1, 1)
CPU, CUDA, CUDA_HOST, OPENCL, ROCM_HOST, EXTENSION, CUDA_MANAGED = 1, 2, 3, 4, 11, 12, 13
HOST = (CPU, 0)
_LEGACY_STREAM = 1
NO_STREAM = -1
_NO_HOLDER = "privateuseone"  # the name of PyTorch's spare device type while no extension has it


class SupportsDLPack(Protocol):
    def __dlpack__(self, /) -> Any: ...

    def __dlpack_device__(self, /) -> tuple[int, int]: ...


class _Description(ctypes.Structure):
    """DLTensor."""

    _fields_ = [
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("type", ctypes.c_uint32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    ]


glue.mc_capsule_wrap.restype = ctypes.py_object
glue.mc_capsule_take.restype = c_void_p
glue.mc_tensor_describe.restype = POINTER(_Description)
glue.mc_tensor_reshape.restype = c_void_p


def _array(values: tuple[int, ...]) -> ctypes.Array[c_int64]:
    return (c_int64 * len(values))(*values)


def _dimensions(struct: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    shape = tuple(struct.shape[: struct.rank])
    return shape, tuple(struct.strides[: struct.rank]) if struct.strides else compact_strides(shape)


def _reshape(tensor: c_void_p, layout: Layout) -> c_void_p:
    """The core takes 64 dimensions. With more, some are of size 1, and it need not see those."""
    shape, strides = _array(layout.shape), _array(layout.strides)
    return c_void_p(glue.mc_tensor_reshape(tensor, len(shape), shape, strides))


def _export(buffer: int, layout: Layout) -> c_void_p:
    is_deep = len(layout.shape) > _abi.MEGCORE_MAX_TENSOR_RANK
    shown = layout.squeezed() if is_deep else layout
    described = _abi.TensorLayout(
        typeCode=layout.dtype.code,
        typeBits=layout.dtype.bits,
        typeLanes=layout.dtype.lanes,
        rank=len(shown.shape),
        shape=_array(shown.shape),
        strides=_array(shown.strides),
        byteOffset=layout.offset,
        flags=layout.flags,
    )
    tensor = c_void_p()
    check(core.megcoreExportDLPack(byref(tensor), buffer, byref(described)))
    return _reshape(tensor, layout) if is_deep else tensor


def capsule(buffer: int, layout: Layout, as_legacy: bool) -> Any:
    return glue.mc_capsule_wrap(_export(buffer, layout), as_legacy)


def location(buffer: int, layout: Layout) -> tuple[int, int]:
    tensor = _export(buffer, layout)
    kind, ordinal = glue.mc_tensor_describe(tensor).contents.device
    glue.mc_tensor_delete(tensor)
    return kind, ordinal


def context_at(kind: int, ordinal: int) -> Context:
    if kind in (CPU, CUDA_HOST, ROCM_HOST):
        return _context.named("cpu")
    if kind in (CUDA, CUDA_MANAGED):
        return _context.named(f"cuda:{ordinal}")
    raise BufferError(f"DLPack device type {int(kind)} does not name a backend; pass `device`")


def _torch_npu_queue(context: Context) -> int:
    """torch_npu ignores DLPack's `stream`, so we ask it for the one that it works on.

    Asking also moves the operators that wait in its task queue onto that stream.
    """
    return context.queue(sys.modules["torch"].npu.current_stream(context.ordinal).npu_stream)


def consumer_queue(context: Context, kind: int, stream: int | None, caller: str) -> int | None:
    """The queue that stands for whoever takes device memory, or None if the host must wait.

    `caller` is the module that has called `__dlpack__`.
    """
    if kind == CUDA and stream != NO_STREAM:
        return context.queue(stream or _LEGACY_STREAM)
    torch = sys.modules.get("torch")
    if kind not in (EXTENSION, OPENCL) or torch is None:
        return None
    # PyTorch takes all kDLExtDev memory for that of its extension, and a capsule may reach it by
    # any way. Without one it fails obscurely, and on OpenCL's it calls the deleter and then fails,
    # so that the capsule would free the tensor again.
    holder = torch._C._get_privateuse1_backend_name() if kind == EXTENSION else _NO_HOLDER
    if holder == _NO_HOLDER and caller.partition(".")[0] != "torch":
        return None
    if (context.backend, holder) != ("atlas", "npu"):
        reason = "cannot use it" if holder == _NO_HOLDER else f"would take it for {holder!r} memory"
        raise BufferError(
            f"the buffer is on {context.name}, and PyTorch {reason}; "
            "give it megcore.from_dlpack(x, 'cpu', copy=True)"
        )
    if os.environ.get("TASK_QUEUE_ENABLE") != "0":
        raise BufferError(
            "start the process with TASK_QUEUE_ENABLE=0: megcore could reuse the memory under an "
            "operator that still waits in torch_npu's task queue"
        )
    return _torch_npu_queue(context)


def is_lazy(tensor: Any) -> bool:
    """Whether it is a view of PyTorch's whose memory lacks a negation or conjugation."""
    return hasattr(tensor, "is_neg") and bool(tensor.is_neg() or tensor.is_conj())


def _producer(source: Any, chosen: Context | None) -> tuple[Context, int | None, dict[str, int]]:
    """The device, the queue that stands for the producer if any, and options for its export."""
    torch_type = getattr(getattr(source, "device", None), "type", None)
    if torch_type == "megcore":
        raise BufferError(
            "DLPack cannot say which megcore device a PyTorch tensor is on; copy it with .cpu(), "
            "or pass it to a kernel with megcore.reads, writes or updates"
        )
    kind, ordinal = source.__dlpack_device__()
    if kind == EXTENSION and torch_type is not None:
        if torch_type != "npu" or (chosen and chosen.name != f"atlas:{ordinal}"):
            where = chosen.name if chosen else "any megcore device"
            raise BufferError(f"a tensor on {torch_type}:{ordinal} is not memory of {where}")
        context = chosen or _context.named(f"atlas:{ordinal}")
        return context, _torch_npu_queue(context), {}
    context = chosen or context_at(kind, ordinal)
    if kind == CUDA and context.backend == "cuda":
        # The producer orders the stream that we name after its own work.
        return context, context.queue(_LEGACY_STREAM), {"stream": _LEGACY_STREAM}
    return context, None, {}


def _produce(source: Any, options: dict[str, int]) -> c_void_p:
    try:
        made = source.__dlpack__(max_version=VERSION, **options)
    except TypeError:
        made = source.__dlpack__(**options)
    tensor = c_void_p(glue.mc_capsule_take(ctypes.py_object(made)))
    if not tensor:
        raise BufferError(f"{type(source).__name__}.__dlpack__ gave no unused DLPack capsule")
    return tensor


def _import(tensor: c_void_p, context: Context) -> _memory.Tensor:
    described, dimensions = glue.mc_tensor_describe(tensor), None
    if described and described.contents.rank > _abi.MEGCORE_MAX_TENSOR_RANK:
        dimensions = _dimensions(described.contents)
        tensor = _reshape(tensor, Layout(_dtype.DType("uint8"), *dimensions).squeezed())
    found = _abi.TensorLayout()
    try:
        held = _memory.reference(
            context, core.megcoreImportDLPack, context.handle, tensor, byref(found)
        )
    except Error:
        glue.mc_tensor_delete(tensor)
        raise
    dtype = _dtype.of_dlpack(found.typeCode, found.typeBits, found.typeLanes)
    shape, strides = dimensions or _dimensions(found)
    layout = Layout(dtype, shape, strides, found.byteOffset, found.flags & ~IS_COPIED)
    return _memory.Tensor(held, context, layout, False)


def take(source: Any, chosen: Context | None) -> _memory.Tensor:
    if is_lazy(source):
        raise BufferError(
            "the tensor is a negated or conjugated view, which DLPack cannot describe; "
            "call .resolve_conj().resolve_neg() on it, which copies"
        )
    context, queue, options = _producer(source, chosen)
    result = _import(_produce(source, options), context)
    if queue is not None:
        is_read_only = result.layout.flags & READ_ONLY
        access = _abi.megcoreAccessRead if is_read_only else _abi.megcoreAccessReadWrite
        check(core.megcoreUseBuffer(queue, result.reference.value, access, None))
    return result._replace(on_host=source.__dlpack_device__()[0] in (CPU, CUDA_HOST, ROCM_HOST))
