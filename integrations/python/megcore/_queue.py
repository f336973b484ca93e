"""Ordered queues of work."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from ctypes import byref, c_void_p
from typing import TYPE_CHECKING, Any

from . import _abi, _dtype, _launch, _layout, _memory, _waits
from ._buffer import Buffer, as_buffer, as_source
from ._context import Context, name_of
from ._device import Device, OnDevice, context_of
from ._event import Event
from ._handle import Handle
from ._launch import Range
from ._library import Error, check, core, expect, text
from ._module import Function
from ._pool import Pool

if TYPE_CHECKING:
    from ._commands import CommandList


class Queue(OnDevice):
    """Runs copies, fills and kernels in order, while the caller goes on.

    Work waits for what other queues do with the same buffers, and keeps its memory alive.
    A `priority` above 0 is more urgent. The `label` names the queue in reports and traces.

    A failure is raised by whoever waits for the work, or reads a buffer that the queue was the last
    to write. The queue then refuses work. A dropped queue finishes its work, and logs a failure.

    Ctrl-C ends a wait, and the work goes on. A submission blocks if the queue is full, or if an
    accelerator's queue must wait for another device. Ctrl-C then takes effect only afterwards.
    """

    def __init__(
        self, device: Device | str, *, priority: int = 0, label: str | None = None
    ) -> None:
        context, limit = context_of(device), (1 << 31) - 1
        made = context.user_queue(max(-limit, min(operator.index(priority), limit)))
        self._start(made, context, label, is_borrowed=False)

    def _start(self, made: Handle, context: Context, label: str | None, is_borrowed: bool) -> None:
        self._hold(made, context)
        self._identity, self._is_borrowed, self._has_raised = made.value, is_borrowed, False
        self.label = label
        if label is not None:
            check(core.megcoreSetComputingLabel(made.value, text(label, "the label")))

    @staticmethod
    def from_handle(handle: int, device: Device | str) -> Queue:
        """Borrows a megcoreComputingHandle_t of `device`, and never destroys it."""
        context, owner, info = context_of(device), c_void_p(), _abi.DeviceInfo()
        check(core.megcoreGetDeviceHandle(handle, byref(owner)))
        # A queue may outlive the device handle that it was made with.
        if core.megcoreGetDeviceInfo(owner, byref(info)) == 0 and name_of(info) != context.name:
            raise ValueError(f"the handle is on {name_of(info)}, and not on {context.name}")
        queue = Queue.__new__(Queue)
        queue._start(Handle(handle, None, None), context, None, is_borrowed=True)
        return queue

    def __repr__(self) -> str:
        return self._describe(f"{self._identity:#x}" if self.label is None else repr(self.label))

    def __eq__(self, other: object) -> bool:
        return self._identity == other._identity if isinstance(other, Queue) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity)

    def close(self) -> None:
        """Waits for the work, and raises a failure that `synchronize` has not raised yet."""
        try:
            if not (self.closed or self._is_borrowed or self._has_raised):
                self.synchronize()
        finally:
            super().close()

    def __exit__(self, *exception: object) -> None:
        """An exception, such as Ctrl-C's, is not held up: the work then finishes unattended."""
        if exception[0] is None:
            self.close()
        else:
            super().close()

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for the work so far. Raises its failure, or TimeoutError after `timeout` s."""
        try:
            _waits.wait(_waits.record(self.handle), timeout)
        except Error:
            self._has_raised = True
            raise

    def record(self, *, timing: bool = False) -> Event:
        """An event that completes with the work so far."""
        return Event(self._context, self.handle, timing)

    def wait(self, other: Event | Queue) -> None:
        """Orders later work after an event, or after another queue's work so far."""
        event = other.record() if isinstance(other, Queue) else expect(other, Event)
        check(core.megcoreWaitEvent(self.handle, event.handle))

    def empty(
        self, shape: int | Sequence[int], dtype: Any = "float32", *, pool: Pool | None = None
    ) -> Buffer:
        """As `megcore.empty`, but it may reuse memory that this queue's earlier work still uses."""
        source = None if pool is None else expect(pool, Pool).handle
        layout = _layout.compact(shape, dtype)
        return Buffer(_memory.allocate(self._context, self.handle, layout, pool=source), True)

    def copy(self, destination: Any, source: Any) -> None:
        """Copies between buffers or arrays of one shape and type, in any layouts.

        It waits if a side is not a `Buffer`, or is host memory that was not allocated or pinned
        for this queue's device. The sides must not overlap.
        """
        as_buffer(destination)._copy(as_source(source), self.handle, self._context)
        self._wait_unless_buffers(destination, source)

    def _wait_unless_buffers(self, *tensors: Any) -> None:
        """Nothing would order the caller's next use of another library's array."""
        if not all(isinstance(x, Buffer) for x in tensors):
            self.synchronize()

    def fill(self, destination: Any, value: complex | bytes) -> None:
        """Sets each element to a number, or to the bytes of one. It waits as `copy` does."""
        self._fill(as_buffer(destination), value)
        self._wait_unless_buffers(destination)

    def _fill(self, buffer: Buffer, value: complex | bytes) -> None:
        layout = buffer._layout
        size, spare_bits = divmod(layout.element_bits, 8)
        if spare_bits:
            raise ValueError(f"a fill takes elements of whole bytes, not {buffer.dtype}")
        pattern = value if isinstance(value, bytes) else _dtype.encode(value, buffer.dtype)
        if len(pattern) != size:
            raise ValueError(f"an element of {buffer.dtype} has {size} bytes, not {len(pattern)}")
        length, uses = buffer.nbytes, [buffer._for(_abi.megcoreAccessWrite)]
        is_dense = _layout.rows(buffer.shape, buffer.strides, size * 8) == (length, 0, 0)
        is_cpu = self._context.backend == "cpu"
        is_ours = buffer._on_host if is_cpu else buffer._device_name == self._device_name
        if is_dense and (is_ours or length == 0):
            fill = buffer.address, pattern, size, length
            _memory.submit(self.handle, uses, core.megcoreFill, *fill)
            return
        # Any other fill is a copy that repeats one element.
        repeated = layout._replace(strides=(0,) * len(layout.shape), offset=0)
        element = Buffer(_memory.allocate(self._context, self.handle, repeated))
        self.fill(element[(0,) * len(layout.shape)], pattern)
        self.copy(buffer, element)

    def launch(
        self,
        function: Function,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *arguments: Any,
        shared_bytes: int = 0,
    ) -> None:
        """Runs a kernel on `grid` blocks of `block` threads.

        An argument is memory from `reads`, `writes` or `updates`, or a value that has a width: a
        ctypes object, a NumPy scalar or bytes. Values are copied at once. The grid and the block
        are each an integer or a tuple of up to three, and `function.info` has their limits.
        """
        queue, context = self._open()
        code = expect(function, Function).handle
        launch = _launch.pack(code, grid, block, arguments, shared_bytes)
        adopted: list[Handle] = []  # until after the launch, or their uses would end before it
        uses = []
        for memory in arguments:
            if type(memory) is not Range:
                continue
            owner, (address, size, access, count, pitch) = memory._owner, memory._fields
            access &= _abi.megcoreAccessReadWrite
            if isinstance(owner, Buffer):
                uses.append(owner._for(access))
            elif owner is not None and not self._is_borrowed:
                # PyTorch keeps a tensor's memory only for its own streams, which are borrowed.
                size += max(count - 1, 0) * pitch
                adopted.append(_memory.adopt(context, address, size, owner))
                uses.append((adopted[-1].value, access))
        _memory.submit(queue.value, uses, core.megcoreLaunch, launch)

    def run(self, commands: CommandList) -> None:
        """Queues the recorded commands."""
        from ._commands import CommandList

        check(core.megcoreRunCommandList(self.handle, expect(commands, CommandList).handle))
