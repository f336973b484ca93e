"""Waits on C handles that Ctrl-C can end. ctypes releases the GIL for each call."""

from __future__ import annotations

import contextlib
import math
import os
import time
from ctypes import byref, c_void_p

from . import _abi
from ._handle import Handle
from ._library import Error, check, core

# Python runs signal handlers only between calls.
_SLICE_SECONDS = 0.05

# The end of the work of each queue that was dropped while busy, with its device's name.
_unattended: dict[Handle, str] = {}
os.register_at_fork(after_in_child=_unattended.clear)


def record(queue: int, flags: int = 0) -> Handle:
    event = c_void_p()
    check(core.megcoreRecordEvent(queue, byref(event), flags))
    return Handle(event.value or 0, core.megcoreDestroyEvent, None)


def outcome(event: Handle, timeout: float | None = None) -> int:
    """The event's status, which is megcoreNotReady if the time runs out."""
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"the timeout is {timeout}; give seconds from 0 up, or None")
    left = math.inf if timeout is None else timeout
    deadline = time.monotonic() + left
    while True:
        status: int = core.megcoreSynchronizeEvent(
            event.value, int(min(left, _SLICE_SECONDS) * 1e9)
        )
        left = deadline - time.monotonic()
        if status != _abi.megcoreNotReady or left <= 0:
            return status


def wait(event: Handle, timeout: float | None = None) -> None:
    status = outcome(event, timeout)
    if status == _abi.megcoreNotReady:
        raise TimeoutError(f"the work has not finished after {timeout} s")
    check(status)


def own_queue(queue: int, parent: object, device_name: str) -> Handle:
    """Destroying a queue waits for its work, which the garbage collector must not do for long."""
    creator, destroy = os.getpid(), core.megcoreDestroyComputingHandle

    def destroy_when_idle(_: object) -> None:
        with contextlib.suppress(Error):
            if os.getpid() == creator:
                end = record(queue)
                if outcome(end, _SLICE_SECONDS) == _abi.megcoreNotReady:
                    check(core.megcoreAddEventCallback(end.value, destroy, queue))
                    _forget_finished()
                    _unattended[end] = device_name
                    return
        destroy(queue)

    return Handle(queue, destroy_when_idle, parent)


def _forget_finished() -> None:
    for end in _unattended.copy():
        if outcome(end, 0) != _abi.megcoreNotReady:
            _unattended.pop(end, None)


def wait_for_dropped_queues(device_name: str | None) -> None:
    """Of one device, or of all. Their failures have only been logged, and are not raised."""
    for end, name in _unattended.copy().items():
        if device_name in (None, name):
            outcome(end)
            _unattended.pop(end, None)
