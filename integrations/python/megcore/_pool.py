"""Memory pools beside a device's default one."""

from __future__ import annotations

from ctypes import byref

from . import _abi, _context
from ._device import Device, MemoryStats, OnDevice, context_of
from ._handle import create
from ._library import check, core, size_t, values_of


class Pool(OnDevice):
    """For `Queue.empty`. Its memory also counts in the device's limit and statistics."""

    def __init__(self, device: Device | str) -> None:
        context = context_of(device)
        destroy = core.megcoreDestroyPool
        made = create(core.megcoreCreatePool, context.handle, destroy=destroy, parent=context.held)
        self._hold(made, context)

    def __repr__(self) -> str:
        return self._describe(
            "" if self.closed else f"of {self.memory_stats().reserved_bytes} bytes"
        )

    def memory_stats(self) -> MemoryStats:
        stats = _abi.MemoryStats()
        check(core.megcoreGetPoolStats(self.handle, byref(stats)))
        return MemoryStats(*values_of(stats))

    def set_memory_limit(self, limit_bytes: int) -> None:
        """0 lifts the limit."""
        check(core.megcoreSetPoolLimit(self.handle, size_t(limit_bytes, "limit_bytes")))

    def trim_memory(self, keep_bytes: int = 0) -> None:
        """Gives unused memory back until at most `keep_bytes` are reserved."""
        check(core.megcoreTrimPool(self.handle, size_t(keep_bytes, "keep_bytes")))

    def sleep(self, *, keep_contents: bool = True) -> None:
        """Waits for the device, and gives the memory back. Kept contents wait in host memory.

        Until `wake`, megcore refuses the buffers, and arrays that share them must not be touched.
        """
        _context.drain(self._context.name)
        flags = _abi.megcoreSleepKeepContents if keep_contents else 0
        check(core.megcoreSleepPool(self.handle, flags))

    def wake(self) -> None:
        """Restores the memory at the same addresses."""
        check(core.megcoreWakePool(self.handle))
