"""Python's buffer protocol, in both directions."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, byref, c_char, c_char_p, c_int, c_ssize_t, c_void_p
from typing import Any

from . import _context, _dtype, _memory
from ._layout import READ_ONLY, Layout
from ._library import glue, python

# What a consumer asks for, from Python's stable ABI.
_WRITABLE, _FORMAT, _SHAPE, _STRIDES = 0x1, 0x4, 0x8, 0x10
_ORDERS = {0x20: b"C", 0x40: b"F", 0x80: b"A"}
_MAX_RANK = 64

glue.mc_exporter_type.restype = ctypes.py_object
#: A base class whose instances have the protocol through their method `_fill_view`.
Exporter: Any = glue.mc_exporter_type()


class View(ctypes.Structure):
    """Py_buffer."""

    _fields_ = [
        ("buf", c_void_p),
        ("obj", c_void_p),
        ("len", c_ssize_t),
        ("itemsize", c_ssize_t),
        ("readonly", c_int),
        ("ndim", c_int),
        ("format", c_char_p),
        ("shape", POINTER(c_ssize_t)),
        ("strides", POINTER(c_ssize_t)),
        ("suboffsets", c_void_p),
        ("internal", c_void_p),
    ]


def fill_view(view_address: int, request: int, address: int, layout: Layout) -> View:
    """Describes the memory to a consumer. The result owns the arrays that the view points to."""
    size, spare_bits = divmod(layout.element_bits, 8)
    rank, format = len(layout.shape), _dtype.FORMATS.get(layout.dtype)
    if spare_bits or (request & _FORMAT and format is None):
        raise BufferError(f"the buffer protocol has no format for {layout.dtype}; use DLPack")
    if rank > _MAX_RANK:
        raise BufferError(f"the buffer protocol takes {_MAX_RANK} dimensions, not {rank}")
    if request & _WRITABLE and layout.flags & READ_ONLY:
        raise BufferError("the buffer is read-only")
    view = View.from_address(view_address)
    view.buf = address or id(b"")  # Consumers take null for an error, even with no elements.
    view.len, view.itemsize, view.ndim = layout.size * size, size, rank
    view.readonly = bool(layout.flags & READ_ONLY)
    view.format = format.encode() if format and request & _FORMAT else None
    view.shape = (c_ssize_t * rank)(*layout.shape)
    view.strides = (c_ssize_t * rank)(*(x * size for x in layout.strides))
    view.suboffsets = view.internal = None
    orders = [order for flag, order in _ORDERS.items() if request & flag]
    for order in orders if request & _STRIDES else [b"C"]:
        if not python.PyBuffer_IsContiguous(byref(view), c_char(order)):
            raise BufferError("the consumer needs a contiguous buffer")
    if not request & _STRIDES:
        view.strides = None
    if not request & _SHAPE:
        view.shape, view.ndim = None, 1
    return view


def take(source: Any) -> _memory.Tensor:
    """Shares the memory of bytes, an array.array or the like, which cannot be resized meanwhile."""
    try:
        owner = memoryview(source)
    except TypeError:
        kind = type(source).__name__
        raise TypeError(f"{kind} supports neither DLPack nor the buffer protocol") from None
    dtype, shape = _dtype.of_format(owner.format, owner.itemsize), owner.shape or ()
    if owner.suboffsets or any(x % owner.itemsize for x in owner.strides or ()):
        raise BufferError("the items do not lie a whole number of items apart")
    strides = tuple(x // owner.itemsize for x in owner.strides or ())
    layout = Layout(dtype, shape, strides, 0, READ_ONLY if owner.readonly else 0)
    view = View()
    python.PyObject_GetBuffer(ctypes.py_object(owner), byref(view), _SHAPE | _STRIDES)
    first = view.buf or 0
    python.PyBuffer_Release(byref(view))
    start, length = layout.span()
    host = _context.named("cpu")
    held = _memory.adopt(host, first + start, length, owner)
    return _memory.Tensor(held, host, layout._replace(offset=-start), True)
