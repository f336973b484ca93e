"""An open device as the package's objects share it, so that closing a `Device` harms none."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterator
from ctypes import addressof, byref, c_void_p

from . import _abi, _waits
from ._handle import Handle, create
from ._library import check, core, text

# The queues that users have made, each with its device's name.
_user_queues: weakref.WeakKeyDictionary[Handle, str] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_user_queues.clear)

_named: dict[str, Context] = {}


class Context:
    def __init__(self, spec: str | None) -> None:
        if spec is None:
            spec = os.environ.get("MEGCORE_DEVICE") or "cpu"
        self.held = create(
            core.megcoreOpenDevice,
            text(spec, "the device's name"),
            destroy=core.megcoreDestroyDeviceHandle,
            parent=None,
        )
        self.handle = self.held.value
        info = self.info()
        self.backend: str = info.backend.decode(errors="replace")
        self.ordinal: int = info.ordinal
        self.name = name_of(info)
        self.spec = ",".join([self.name, *map(str.strip, os.fsdecode(spec).split(",")[1:])])
        self._wrappers: dict[int | None, Handle] = {}
        self._spares: dict[int, list[Handle]] = {}

    def info(self) -> _abi.DeviceInfo:
        info = _abi.DeviceInfo()
        check(core.megcoreGetDeviceInfo(self.handle, byref(info)))
        return info

    def pointer_info(self, address: int) -> _abi.PointerInfo:
        info = _abi.PointerInfo()
        check(core.megcoreGetPointerInfo(self.handle, address, byref(info)))
        return info

    def queue(self, stream: int | None = None) -> int:
        """The wrapper of a vendor's stream, or else a queue that is given no work and so never
        fails. The CPU's is inline, and stands for the host."""
        if stream not in self._wrappers:
            options = _abi.ComputingOptions()
            native = _abi.NativeQueue(None, stream)
            if stream is not None:
                options.native = addressof(native)
            made = Handle(self._new_queue(options), core.megcoreDestroyComputingHandle, self.held)
            self._wrappers.setdefault(stream, made)
        return self._wrappers[stream].value

    def user_queue(self, priority: int) -> Handle:
        queue = self._async_queue(priority)
        _user_queues[queue] = self.name
        return queue

    @contextlib.contextmanager
    def spare_queue(self) -> Iterator[int]:
        """Lends an idle queue. After an exception it may be busy or failed, and is dropped."""
        spares = self._spares.setdefault(os.getpid(), [])
        try:
            queue = spares.pop()
        except IndexError:
            queue = self._async_queue(0)
        yield queue.value
        spares.append(queue)

    def _async_queue(self, priority: int) -> Handle:
        options = _abi.ComputingOptions(isAsync=1, priority=priority)
        return _waits.own_queue(self._new_queue(options), self.held, self.name)

    def _new_queue(self, options: _abi.ComputingOptions) -> int:
        made = c_void_p()
        check(
            core.megcoreCreateComputingHandleWithOptions(byref(made), self.handle, byref(options))
        )
        return made.value or 0


def name_of(info: _abi.DeviceInfo | _abi.PointerInfo) -> str:
    return f"{info.backend.decode(errors='replace')}:{info.ordinal}"


def named(spec: str) -> Context:
    """A device that is given by name stays open, so that its pool outlasts each buffer."""
    if spec not in _named:
        _named.setdefault(spec, Context(spec))
    return _named[spec]


def drain(name: str | None = None) -> list[Handle]:
    """Waits for each `Queue` of one device or of all. Gives the open ones' completed events."""
    queues = [reference() for reference in _user_queues.keyrefs()]
    ends = [_waits.record(x.value) for x in queues if x and name in (None, _user_queues[x])]
    _waits.wait_for_dropped_queues(name)
    for end in ends:
        _waits.outcome(end)
    return ends
