"""Points in a queue's work."""

from __future__ import annotations

from ctypes import byref, c_int64

from . import _abi, _waits
from ._context import Context
from ._device import OnDevice
from ._library import check, core, expect


class Event(OnDevice):
    """Made by `Queue.record`. It completes with the work before it, and never changes."""

    def __init__(self, context: Context, queue: int, timing: bool) -> None:
        self._hold(_waits.record(queue, _abi.megcoreEventTiming if timing else 0), context)
        self.timing = timing

    def __repr__(self) -> str:
        return self._describe("with timing" if self.timing else "")

    @property
    def done(self) -> bool:
        """Never waits. Raises the queue's failure, if that came before the event."""
        status = _waits.outcome(self._open()[0], 0)
        if status != _abi.megcoreNotReady:
            check(status)
        return status == 0

    def synchronize(self, timeout: float | None = None) -> None:
        """Raises TimeoutError after `timeout` seconds, and the queue's failure if it has one."""
        _waits.wait(self._open()[0], timeout)

    def seconds_since(self, start: Event) -> float:
        """Waits for both events, which need `timing=True`."""
        if not (expect(start, Event).timing and self.timing):
            raise ValueError("record both events with timing=True")
        start.synchronize()
        self.synchronize()
        nanoseconds = c_int64()
        check(core.megcoreGetElapsedTime(start.handle, self.handle, byref(nanoseconds)))
        return nanoseconds.value / 1e9
