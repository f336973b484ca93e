"""Who destroys a C handle, and when."""

from __future__ import annotations

import atexit
import os
import weakref
from ctypes import byref, c_void_p
from typing import Any, Callable

from ._library import check


class _Finalizer(weakref.ref):  # type: ignore[type-arg]
    """Its callback is the C function that destroys the handle. ctypes passes it as that handle.

    `weakref.finalize` runs Python code, in which a Ctrl-C is lost and leaks the handle.
    """

    __slots__ = ("_as_parameter_", "is_checked", "parent")
    _as_parameter_: c_void_p
    is_checked: bool
    parent: object


# In the order of creation. Each key is a second weak reference, which removes its own entry.
_finalizers: dict[weakref.ref[Handle], _Finalizer] = {}


class Handle:
    """A C handle that is destroyed with the last reference to this object, and before `parent`."""

    is_checker_on = os.environ.get("MEGCORE_CHECK", "").lower() not in ("", "0", "off")

    def __init__(self, value: int, destroy: Callable[[Any], Any] | None, parent: object) -> None:
        self.value, self._pointer = value, c_void_p(value)
        if destroy is not None:
            finalizer = _Finalizer(self, destroy)
            finalizer._as_parameter_, finalizer.parent = self._pointer, parent
            finalizer.is_checked = Handle.is_checker_on
            _finalizers[weakref.ref(self, _finalizers.pop)] = finalizer

    def disown(self) -> None:
        """For a handle that a C call has destroyed, or has not made."""
        del _finalizers[weakref.ref(self)]


@atexit.register
def _at_exit() -> None:
    """Other threads may still use a handle, so destroy only what the checker would call a leak."""
    finalizers = list(_finalizers.values())
    handles = [finalizer() for finalizer in finalizers]  # held, so that none is destroyed twice
    _finalizers.clear()
    while finalizers:
        _destroy_if_checked(finalizers.pop())
    del handles


def _destroy_if_checked(finalizer: _Finalizer) -> None:
    if finalizer.is_checked and finalizer() is not None:
        finalizer.__callback__(finalizer)


def create(call: Any, *arguments: Any, destroy: Callable[[Any], Any], parent: object) -> Handle:
    """For a C call whose first parameter receives the handle."""
    # The owner comes first, since a Ctrl-C during the call is raised just as the call returns.
    handle = Handle(0, destroy, parent)
    status = call(byref(handle._pointer), *arguments)
    if status != 0:
        handle.disown()
    check(status)
    handle.value = handle._pointer.value or 0
    return handle
