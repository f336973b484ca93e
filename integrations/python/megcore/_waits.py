"""Waits on C handles that Ctrl-C can end. ctypes releases the GIL for each call."""

from __future__ import annotations

import math
import os
import time
from ctypes import byref, c_void_p

from . import _abi
from ._handle import Handle
from ._library import check, core

# Python runs signal handlers only between calls.
_SLICE_SECONDS = 0.05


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


def own_queue(queue: int, parent: object) -> Handle:
    """Destroying a queue waits for its work, which the garbage collector must not do for long."""
    creator = os.getpid()

    def destroy(queue: int) -> None:
        event = c_void_p()
        is_deferred = (
            os.getpid() == creator
            and core.megcoreRecordEvent(queue, byref(event), 0) == 0
            and core.megcoreSynchronizeEvent(event, int(_SLICE_SECONDS * 1e9))
            == _abi.megcoreNotReady
            and core.megcoreAddEventCallback(event, core.megcoreDestroyComputingHandle, queue) == 0
        )
        core.megcoreDestroyEvent(event)
        if not is_deferred:
            core.megcoreDestroyComputingHandle(queue)

    return Handle(queue, destroy, parent)
