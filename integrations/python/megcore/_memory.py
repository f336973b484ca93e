"""References to C buffers: new ones, parts of one, and memory that a Python object owns."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_void_p
from typing import Any, NamedTuple

from . import _abi
from ._context import Context
from ._handle import Handle, create
from ._layout import Layout
from ._library import Error, check, core, glue, python, size_t


class Tensor(NamedTuple):
    """What a `Buffer` is made of."""

    reference: Handle
    context: Context
    layout: Layout
    on_host: bool


def reference(context: Context, call: Any, *arguments: Any) -> Handle:
    return create(call, *arguments, destroy=core.megcoreDestroyBuffer, parent=context.held)


def allocate(
    context: Context, queue: int, layout: Layout, pinned: bool = False, pool: int | None = None
) -> Tensor:
    size = size_t(layout.span()[1], "the size")
    if pool is None:
        flags = _abi.megcoreBufferPinned if pinned else 0
        made = reference(context, core.megcoreCreateBuffer, queue, size, flags)
    else:
        made = reference(context, core.megcoreCreateBufferFromPool, queue, pool, size)
    return Tensor(made, context, layout, pinned or context.backend == "cpu")


def narrow(context: Context, buffer: int, layout: Layout, on_host: bool) -> Tensor:
    """A reference to only what the layout spans, so that it conflicts with no other part."""
    start, length = layout.span()
    size = size_t(length, "the size")
    made = reference(context, core.megcoreCreateBufferView, buffer, start, size)
    return Tensor(
        made, context, layout._replace(offset=layout.offset - start if length else 0), on_host
    )


def adopt(context: Context, address: int, size: int, owner: object) -> Handle:
    """Keeps `owner` alive until the last reference has gone and the last use has finished."""
    adoption = context.handle, address, size, glue.mc_object_release, id(owner)
    python.Py_IncRef(ctypes.py_object(owner))
    try:
        return reference(context, core.megcoreAdoptBuffer, *adoption)
    except Error:
        python.Py_DecRef(ctypes.py_object(owner))
        raise


def adopt_allocation(context: Context, address: c_void_p, size: int, layout: Layout) -> Tensor:
    """Takes an address that megcoreFree releases."""
    device = context.handle
    owner = Handle(address.value or 0, lambda x: core.megcoreFree(device, x), context.held)
    whole = adopt(context, owner.value, size, owner)
    return narrow(context, whole.value, layout, context.backend == "cpu")


def submit(queue: int, uses: Sequence[tuple[int, int]], call: Any, *arguments: Any) -> None:
    """Calls `call(queue, *arguments)`, whose work uses each buffer with its access."""
    for buffer, access in uses:
        check(core.megcoreUseBuffer(queue, buffer, access, None))
    check(call(queue, *arguments))
    # Another thread may have ended a use before the work was queued. It need only have touched
    # bytes between our elements, as another column does. If none has, this does nothing.
    for buffer, access in uses:
        core.megcoreUseBuffer(queue, buffer, access, None)


def info(buffer: int) -> _abi.BufferInfo:
    result = _abi.BufferInfo()
    check(core.megcoreGetBufferInfo(buffer, byref(result)))
    return result
