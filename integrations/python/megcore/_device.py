"""Devices, what they tell of themselves, and their memory statistics."""

from __future__ import annotations

import itertools
import os
import weakref
from ctypes import POINTER, Array, byref, c_char_p, c_int
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _abi, _context, _waits
from ._context import Context
from ._library import check, core, size_t, values_of
from ._resource import Resource

if TYPE_CHECKING:
    from ._module import Module


class MemoryStats(NamedTuple):
    """The fields of megcoreMemoryStats_t, which megcore_pool.h describes."""

    live_bytes: int
    reserved_bytes: int
    peak_live_bytes: int
    peak_reserved_bytes: int
    limit_bytes: int
    largest_free_bytes: int
    live_allocations: int
    allocations: int
    failures: int
    backend_calls: int
    pinned_live_bytes: int
    pinned_reserved_bytes: int
    peak_pinned_live_bytes: int
    peak_pinned_reserved_bytes: int


class DeviceInfo(NamedTuple):
    """The fields of megcoreDeviceInfo_t. What the runtime does not tell is 0 or ""."""

    backend: str
    ordinal: int
    name: str
    bus_id: str
    cores: int
    cache_bytes: int
    free_bytes: int
    total_bytes: int
    max_allocation_bytes: int
    alignment: int
    architecture: str


# So that an object gives back the very `Device` that it was made with.
_devices: weakref.WeakValueDictionary[int, Device] = weakref.WeakValueDictionary()


class Device(Resource):
    """A device such as "cuda:1" or "sim:0,memory=64MiB". None means $MEGCORE_DEVICE, or "cpu".

    All that open one device, in Python or in C, share its pool, limit and statistics. Those last as
    long as anyone has it open. Two objects for one device are equal, whatever their options.
    """

    def __init__(self, spec: str | None = None) -> None:
        if not isinstance(spec, (str, bytes, type(None))):
            raise TypeError(f'expected a name such as "cuda:0", not {type(spec).__name__}')
        self._bind(Context(spec))

    def _bind(self, context: Context) -> None:
        self._hold(context.held, context)
        self.backend, self.ordinal = context.backend, context.ordinal
        #: Opens the device again, with the options that this object was given.
        self.spec = context.spec
        _devices[context.handle] = self

    def __repr__(self) -> str:
        return self._describe(repr(self.spec)) if self.closed else f"megcore.Device({self.spec!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Device):
            return NotImplemented
        return (self.backend, self.ordinal) == (other.backend, other.ordinal)

    def __hash__(self) -> int:
        return hash((self.backend, self.ordinal))

    def __reduce__(self) -> tuple[type[Device], tuple[str]]:
        return Device, (self.spec,)

    @property
    def info(self) -> DeviceInfo:
        return DeviceInfo(*values_of(self._context.info()))

    @property
    def features(self) -> dict[str, str]:
        """Whether each feature, such as "sharing", is "native", "emulated" or "absent"."""
        result: dict[str, str] = {}
        support = c_int()
        while name := core.megcoreGetFeatureName(len(result)):
            check(core.megcoreGetFeatureSupport(self.handle, len(result), byref(support)))
            result[name.decode()] = _abi.megcoreSupport(support.value).name.lower()
        return result

    @property
    def code_formats(self) -> tuple[str, ...]:
        """What `load_module` takes, the best first."""
        formats = POINTER(c_char_p)()
        check(core.megcoreGetCodeFormats(self.handle, byref(formats)))
        names = itertools.takewhile(bool, (formats[i] for i in itertools.count()))
        return tuple(name.decode() for name in names)

    def load_module(
        self,
        format: str,
        data: str | bytes | Array[Any] | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        options: str | None = None,
    ) -> Module:
        """Loads device code in one of `code_formats`, from `data` or from `path`.

        `options` are for the vendor's compiler, whose messages are in the module's `log` or in the
        error. "host" code is a shared library's path, or a ctypes array of megcoreHostKernel_t.
        """
        from ._module import Module

        return Module(self._context, format, data, path, options)

    def synchronize(self) -> None:
        """Waits for each `Queue` that was made on the device, and raises an open one's failure."""
        for end in _context.drain(self._context.name):
            _waits.wait(end)

    def memory_stats(self) -> MemoryStats:
        stats = _abi.MemoryStats()
        check(core.megcoreGetMemoryStats(self.handle, byref(stats)))
        return MemoryStats(*values_of(stats))

    def reset_memory_peaks(self) -> None:
        check(core.megcoreResetMemoryPeaks(self.handle))

    def set_memory_limit(self, limit_bytes: int) -> None:
        """Bounds the memory that megcore holds on the device. 0 lifts the limit."""
        check(core.megcoreSetMemoryLimit(self.handle, size_t(limit_bytes, "limit_bytes")))

    def trim_memory(self, keep_bytes: int = 0) -> None:
        """Gives unused memory back until at most `keep_bytes` are reserved."""
        check(core.megcoreTrimMemory(self.handle, size_t(keep_bytes, "keep_bytes")))


def context_of(device: Device | str) -> Context:
    if isinstance(device, Device):
        return device._context
    if not isinstance(device, str):
        raise TypeError(f"expected a megcore.Device or its name, not {type(device).__name__}")
    return _context.named(device)


class OnDevice(Resource):
    """An object that was made on a device."""

    @property
    def device(self) -> Device:
        context = self._context
        device = _devices.get(context.handle)
        if device is None or device.closed:
            device = Device.__new__(Device)
            device._bind(context)
        return device

    def _describe(self, details: str) -> str:
        return super()._describe(f"{details} on {self._device_name}".lstrip())
