"""Work that is recorded once and run many times."""

from __future__ import annotations

from ctypes import byref, c_void_p
from typing import Any, NamedTuple

from . import _abi
from ._buffer import as_buffer
from ._context import Context
from ._device import Device, OnDevice, context_of
from ._handle import Handle, create
from ._library import check, core, values_of
from ._queue import Queue


class CommandListInfo(NamedTuple):
    """The fields of megcoreCommandListInfo_t."""

    commands: int
    branches: int
    graphs: int
    launches: int
    reserved_bytes: int


class CommandList(OnDevice):
    """Made by `Recorder.finish`, for `Queue.run`. It keeps its buffers and modules alive.

    Addresses and values are fixed, so to vary a run, change what is in the memory.
    """

    def __init__(self, made: Handle, context: Context) -> None:
        self._hold(made, context)

    def __repr__(self) -> str:
        return self._describe("" if self.closed else f"of {self.info.commands} commands")

    @property
    def info(self) -> CommandListInfo:
        info = _abi.CommandListInfo()
        check(core.megcoreGetCommandListInfo(self.handle, byref(info)))
        return CommandListInfo(*values_of(info))

    def make_graph(self) -> None:
        """From now on a run launches the device's graphs, if it has them."""
        check(core.megcoreMakeGraph(self.handle))


class Recorder(Queue):
    """A queue that stores its work instead of running it. Closing it discards the work.

    It refuses waits on the host, timed events, and copies with pageable memory.
    """

    def __init__(self, device: Device | str) -> None:
        context, destroy = context_of(device), core.megcoreDestroyComputingHandle
        begin = core.megcoreBeginCommandList
        made = create(begin, context.handle, destroy=destroy, parent=context.held)
        self._start(made, context, None, is_borrowed=False)

    def finish(self) -> CommandList:
        """Closes the recorder, and gives what it has recorded."""
        context, made = self._context, c_void_p()
        check(core.megcoreEndCommandList(self.handle, byref(made)))
        self._open()[0].disown()
        self.close()
        held = Handle(made.value or 0, core.megcoreDestroyCommandList, context.held)
        return CommandList(held, context)

    def close(self) -> None:
        OnDevice.close(self)

    def synchronize(self, timeout: float | None = None) -> None:
        """A recorder runs nothing, so this is refused."""
        check(core.megcoreSynchronize(self.handle))

    def _wait_unless_buffers(self, *tensors: Any) -> None:
        pass

    def copy(self, destination: Any, source: Any) -> None:
        """Host memory must be pinned."""
        as_buffer(destination)._copy(as_buffer(source), self.handle, None)
