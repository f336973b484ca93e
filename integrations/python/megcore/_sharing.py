"""Giving a buffer to another process."""

from __future__ import annotations

import dataclasses
import operator
from ctypes import byref, c_size_t, c_void_p
from typing import TYPE_CHECKING

from . import _abi, _memory
from ._context import Context
from ._device import Device, context_of
from ._layout import Layout
from ._library import check, core

if TYPE_CHECKING:
    from ._buffer import Buffer


@dataclasses.dataclass(frozen=True, repr=False)
class ShareToken:
    """Made by `Buffer.share`, and sent as a pickle. It is good while that memory lives."""

    _key: bytes  # empty if there are no elements, and so nothing to share
    _spec: str
    _layout: Layout

    def __repr__(self) -> str:
        return f"<megcore.ShareToken {self._layout.shape} of {self._layout.dtype} on {self._spec}>"

    def open(self, device: Device | str | None = None) -> Buffer:
        """The same memory, on the exporter's device unless another of its backend is given."""
        from ._buffer import Buffer

        context = context_of(self._spec if device is None else device)
        address, size = c_void_p(), c_size_t()
        if self._key:
            token = self._key, len(self._key)
            check(core.megcoreImportMemory(context.handle, byref(address), byref(size), *token))
        return Buffer(_memory.adopt_allocation(context, address, size.value, self._layout))


def export(context: Context, address: int, layout: Layout, process: int | None) -> ShareToken:
    if process is not None and not 0 < operator.index(process) < 1 << 31:
        raise ValueError(f"{process} is not a process id")
    if layout.size == 0:
        return ShareToken(b"", context.spec, layout)
    info, token = context.pointer_info(address), _abi.ShareToken()
    if not info.flags & _abi.megcoreMemoryShareable:
        raise ValueError("only a buffer from megcore.empty(..., shareable=True) can be shared")
    importer = process or _abi.MEGCORE_ANY_PROCESS
    check(core.megcoreExportMemory(context.handle, info.base, importer, byref(token)))
    return ShareToken(bytes(token), context.spec, layout._replace(offset=address - info.base))
