"""Who destroys a C handle, and when."""

from __future__ import annotations

import os
import weakref
from ctypes import byref, c_void_p
from typing import Any, Callable

from ._library import check


class Handle:
    """A C handle that is destroyed with the last reference to this object, and before `parent`."""

    #: Other threads may still use a handle at exit, so it is destroyed then only if the checker
    #: would list it as a leak.
    is_checker_on = os.environ.get("MEGCORE_CHECK", "").lower() not in ("", "0", "off")

    def __init__(self, value: int, destroy: Callable[[int], Any] | None, parent: object) -> None:
        self.value = value
        if destroy is not None:
            finalizer: Any = weakref.finalize(self, _destroy, destroy, value, parent)
            finalizer.atexit = Handle.is_checker_on
            self._finalizer = finalizer

    def disown(self) -> None:
        """For a handle that a C call has destroyed."""
        self._finalizer.detach()


def _destroy(destroy: Callable[[int], Any], value: int, parent: object) -> None:
    destroy(value)


def create(call: Any, *arguments: Any, destroy: Callable[[int], Any], parent: object) -> Handle:
    """For a C call whose first parameter receives the handle."""
    made = c_void_p()
    check(call(byref(made), *arguments))
    return Handle(made.value or 0, destroy, parent)
