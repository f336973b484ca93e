"""Buffers with a shape."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from ctypes import byref, c_void_p
from typing import TYPE_CHECKING, Any, NoReturn

from . import _abi, _context, _dlpack, _host, _layout, _memory, _sharing, _waits
from ._abi import megcoreAccessRead as READ
from ._abi import megcoreAccessReadWrite as READ_WRITE
from ._abi import megcoreAccessWrite as WRITE
from ._context import Context
from ._device import Device, OnDevice, context_of
from ._dlpack import SupportsDLPack
from ._dtype import DType
from ._layout import IS_COPIED, PADDED, READ_ONLY
from ._library import Error, check, core, failure, size_t, text
from ._sharing import ShareToken

if TYPE_CHECKING:

    class Exporter:
        def __buffer__(self, flags: int, /) -> memoryview: ...

else:
    Exporter = _host.Exporter


class Buffer(OnDevice, Exporter):
    """One reference to a megcore buffer, seen as a tensor. Make one with `empty` or `from_dlpack`.

    `numpy.from_dlpack`, `torch.from_dlpack` and `memoryview` share its memory and keep that alive.
    They come after the buffer's earlier work, and count as a write of it. They do not order later
    work. The buffer protocol needs CPU or pinned memory, at most 64 dimensions, and for a consumer
    that asks for the type, one that NumPy has.
    """

    def __init__(self, tensor: _memory.Tensor, owns_last_byte: bool = False) -> None:
        self._hold(tensor.reference, tensor.context)
        info, layout = _memory.info(self.handle), tensor.layout
        if info.access == READ:
            layout = layout._replace(flags=layout.flags | READ_ONLY)
        self._layout, self._on_host, self._owns_last_byte = layout, tensor.on_host, owns_last_byte
        self._address: int = (info.address or 0) + layout.offset
        self._view: object = None
        self._interruption: BaseException | None = None
        self.dtype: DType = layout.dtype
        self.readonly: bool = bool(layout.flags & READ_ONLY)
        self.shape: tuple[int, ...] = layout.shape
        #: In elements.
        self.strides: tuple[int, ...] = layout.strides

    @classmethod
    def from_handle(
        cls, handle: int, shape: int | Sequence[int], dtype: Any, device: Device | str = "cpu"
    ) -> Buffer:
        """A new reference to a megcoreBuffer_t of `device` that C code has made."""
        layout, context = _layout.compact(shape, dtype), context_of(device)
        on_host = _dlpack.location(handle, layout) == _dlpack.HOST  # which also checks the layout
        everything = _memory.reference(context, core.megcoreCreateBufferView, handle, 0, -1)
        return cls(_memory.Tensor(everything, context, layout, on_host))

    @property
    def address(self) -> int:
        """Of the element whose indices are all 0."""
        self._open()
        return self._address

    @property
    def nbytes(self) -> int:
        """Of the elements, without the gaps between them."""
        return _layout.whole_bytes(self._layout.size * self._layout.element_bits)

    def __repr__(self) -> str:
        return self._describe(f"{self.shape} of {self.dtype}")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a megcore.Buffer cannot be pickled or copied; use copy_from or share")

    def __getitem__(self, index: Any) -> Buffer:
        """Part of the buffer, by integers and slices. It shares the memory."""
        layout = self._layout.select(index)
        return Buffer(_memory.narrow(self._context, self.handle, layout, self._on_host))

    def set_label(self, label: str) -> None:
        """Names the whole allocation in the checker's reports and in traces."""
        name = text(label, "the label")
        if self.address:
            check(core.megcoreSetMemoryLabel(self._context.handle, self.address, name))

    def copy_from(self, source: Any) -> None:
        """Copies a tensor of the same shape and type, from any layout and device, and waits.

        The source is any object with DLPack or the buffer protocol. It must not overlap this one.
        """
        theirs = as_source(source)
        context = (theirs if self._on_host and not theirs._on_host else self)._context
        if context.backend != "cpu":
            # An accelerator's queue would wait for another device where Ctrl-C cannot reach.
            with _context.named("cpu").spare_queue() as queue:
                theirs._use(queue, READ)
                self._use(queue, WRITE)
                self._finish(queue, WRITE)
        with context.spare_queue() as queue:
            self._copy(theirs, queue, context)
            self._finish(queue, WRITE)

    def share(self, process: int | None = None) -> ShareToken:
        """Waits for the buffer's work, and gives a token for another process of the same user.

        The buffer must be `shareable`. With `process`, only the one with that id may open it.
        Keep the buffer until the token has been opened. Nothing orders the two processes' work.
        """
        self._use_on_host()
        return _sharing.export(self._context, self.address, self._layout, process)

    def __dlpack_device__(self) -> tuple[int, int]:
        handle = self.handle
        return _dlpack.HOST if self._on_host else _dlpack.location(handle, self._layout)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Orders the consumer's stream, or else the caller, after the buffer's other uses.

        That stream must live as long as the buffer's device is open. For torch_npu it is the
        current one. `dl_device` gives a copy on the host or on CUDA, unless `copy` is False.
        DLPack's optional table of C functions, `__dlpack_c_exchange_api__`, is not provided.
        """
        exported = self._for_consumer(dl_device, copy)
        layout = exported._layout
        if exported is not self:
            layout = layout._replace(flags=layout.flags | IS_COPIED)
        as_legacy = max_version is None or max_version[0] < 1
        if as_legacy and layout.flags & (READ_ONLY | PADDED):
            raise BufferError("a read-only or padded buffer needs a consumer of DLPack 1.x")
        kind = exported.__dlpack_device__()[0]
        caller = sys._getframe(1).f_globals.get("__name__", "")
        queue = _dlpack.consumer_queue(exported._context, kind, stream, caller)
        if stream != _dlpack.NO_STREAM:
            if queue is None:
                exported._use_on_host()
            else:
                exported._use(queue, exported._full_access())
        return _dlpack.capsule(exported.handle, layout, as_legacy)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """NumPy hides why the buffer protocol has failed, and then comes here."""
        interruption, self._interruption = self._interruption, None
        if interruption is not None:
            raise interruption
        array = sys.modules["numpy"].asarray(memoryview(self), dtype)
        return array.copy() if copy else array

    def _fill_view(self, view: int, request: int) -> Buffer:
        """The buffer protocol. The result holds the memory, even if this object is closed."""
        if not self._on_host:
            raise BufferError(
                f"{self!r} is not host memory; copy it, as with numpy.from_dlpack(x, device='cpu')"
            )
        holder = self[...]
        holder._view = _host.fill_view(view, request, self.address, self._layout)
        self._interruption = None
        try:
            self._use_on_host()
        except BaseException as error:
            # What a signal handler has raised would not come again.
            self._interruption = None if isinstance(error, Error) else error
            raise
        return holder

    def _for_consumer(self, dl_device: tuple[int, int] | None, copy: bool | None) -> Buffer:
        # Asking for our own location is an export, after which the checker sees less.
        is_here = dl_device is None or (
            self._on_host
            if tuple(dl_device) == _dlpack.HOST
            else tuple(dl_device) == self.__dlpack_device__()
        )
        if dl_device is None or is_here:
            return self._duplicate(self._context, self._on_host) if copy else self
        refusal = f"{self!r} is not on DLPack device {tuple(map(int, dl_device))}"
        if copy is False:
            raise BufferError(f"{refusal}, and copy=False forbids a copy")
        if dl_device[0] not in (_dlpack.CPU, _dlpack.CUDA):
            raise BufferError(f"{refusal}, and can be copied only to the host or to CUDA")
        try:
            target = _dlpack.context_at(*dl_device)
        except Error as error:
            raise BufferError(f"{refusal}, which cannot be opened: {error}") from None
        return self._duplicate(target, False)

    def _duplicate(self, context: Context, on_host: bool) -> Buffer:
        layout = _layout.compact(self.shape, self.dtype, self._layout.flags & PADDED)
        pinned = on_host and context.backend != "cpu"
        result = Buffer(_memory.allocate(context, context.queue(), layout, pinned), True)
        result.copy_from(self)
        return result

    def _full_access(self) -> int:
        return READ if self.readonly else READ_WRITE

    def _for(self, access: int) -> tuple[int, int]:
        """A use, as `_memory.submit` takes it."""
        if self.readonly and access != READ:
            raise failure(_abi.megcoreErrorInvalidArgument, f"{self!r} is read-only")
        return self.handle, access

    def _use(self, queue: int, access: int) -> None:
        check(core.megcoreUseBuffer(queue, *self._for(access), None))

    def _use_on_host(self) -> None:
        # The host's own queue would wait where Ctrl-C cannot reach, and keep a failure for ever.
        with _context.named("cpu").spare_queue() as queue:
            self._use(queue, self._full_access())
            self._finish(queue, self._full_access())

    def _finish(self, spare_queue: int, access: int) -> None:
        """Waits, and passes the use to the host, lest a later failure of that queue spoil it."""
        _waits.wait(_waits.record(spare_queue))
        self._use(_context.named("cpu").queue(), access)

    def _is_pageable_for(self, context: Context) -> bool:
        if not self._on_host:
            return False
        info = context.pointer_info(self.address)
        return bool(info.isForeign) or _context.name_of(info) != context.name

    def _copy(self, source: Buffer, queue: int, context: Context | None) -> None:
        """Queues the copy. `context` is the queue's, or None for a recorder, which cannot wait."""
        if (source.shape, source.dtype) != (self.shape, self.dtype):
            raise ValueError(f"cannot copy {source!r} to {self!r}")
        copy = _abi.StridedCopy(dst=self.address, src=source.address)
        if self._layout.size == 0:
            return
        copy.elementSize, axes = _layout.copy_axes(
            self._layout, source._layout, self._owns_last_byte
        )
        copy.rank = len(axes)
        copy.axes = (_abi.CopyAxis * len(axes))(*(_abi.CopyAxis(*axis) for axis in axes))
        blocks = context and (self._is_pageable_for(context) or source._is_pageable_for(context))
        call = _copy_when_idle if blocks else core.megcoreCopyStrided
        _memory.submit(queue, [source._for(READ), self._for(WRITE)], call, byref(copy))


def _copy_when_idle(queue: int, copy: Any) -> Any:
    """A copy with pageable memory would wait for earlier work where Ctrl-C cannot reach."""
    _waits.wait(_waits.record(queue))
    return core.megcoreCopyStrided(queue, copy)


def as_buffer(tensor: Any) -> Buffer:
    """Shares the memory of whatever has DLPack or the buffer protocol."""
    if isinstance(tensor, Buffer):
        return tensor
    return Buffer(
        _dlpack.take(tensor, None) if hasattr(tensor, "__dlpack__") else _host.take(tensor)
    )


def as_source(tensor: Any) -> Buffer:
    """Likewise for a tensor that is only read, so that a copy of it will do."""
    return as_buffer(tensor.resolve_conj().resolve_neg() if _dlpack.is_lazy(tensor) else tensor)


def empty(
    shape: int | Sequence[int],
    dtype: Any = "float32",
    device: Device | str = "cpu",
    *,
    pinned: bool = False,
    shareable: bool = False,
) -> Buffer:
    """Uninitialised memory from the device's pool.

    `pinned` gives host memory that the device copies without blocking, and `shareable` gives device
    memory that `Buffer.share` takes.
    """
    layout, context = _layout.compact(shape, dtype), context_of(device)
    if not shareable:
        return Buffer(_memory.allocate(context, context.queue(), layout, pinned), True)
    if pinned:
        raise ValueError("memory cannot be both pinned and shareable")
    address, size = c_void_p(), size_t(layout.span()[1], "the size")
    options = _abi.MemoryOptions(flags=_abi.megcoreMemoryShareable)
    check(core.megcoreMallocWithOptions(context.handle, byref(address), size, byref(options)))
    return Buffer(_memory.adopt_allocation(context, address, size.value, layout), True)


def from_dlpack(
    source: SupportsDLPack, device: Device | str | None = None, *, copy: bool | None = None
) -> Buffer:
    """Shares the memory of a NumPy array, a PyTorch tensor or the like, and keeps it alive.

    With `copy=True` the result is a compact copy, and `device` need not be where the source is.
    Only such a copy takes a view of PyTorch's that is lazily negated or conjugated. Of PyTorch's
    extension devices, only torch_npu's tensors are taken.
    """
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"{type(source).__name__} does not support DLPack")
    chosen = None if device is None else context_of(device)
    if copy:
        theirs = as_source(source)
        return theirs._duplicate(chosen or theirs._context, theirs._on_host and not chosen)
    if isinstance(source, Buffer) and (chosen or source._context).name == source._device_name:
        return source[...]
    if isinstance(source, Buffer) and chosen and not source._on_host:
        refusal = f"{source!r} is not on {chosen.name}; pass copy=True"
        raise failure(_abi.megcoreErrorInvalidArgument, refusal)
    try:
        return Buffer(_dlpack.take(source, chosen))
    except Error as error:
        if chosen and chosen.backend != "cpu" and source.__dlpack_device__()[0] == _dlpack.CPU:
            error.args = (f"{error}; pass copy=True to copy host memory to {chosen.name}",)
        raise
