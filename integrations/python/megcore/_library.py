"""Finds the process's one copy of the core, and calls it."""

from __future__ import annotations

import ctypes
import operator
import os
from pathlib import Path
from typing import Any, TypeVar

from . import _abi

PACKAGE = Path(__file__).resolve().parent
_SONAME = "libmegcore.so.0"
_RTLD_DI_LINKMAP = 2
_T = TypeVar("_T")


class Error(RuntimeError):
    """A failed megcore call. `status` is the name of its status."""

    status = ""


class OutOfMemoryError(Error, MemoryError):
    """The device, or the limit set on it, has no room."""


class HazardError(Error):
    """The checker has refused the call. The message is its report."""


def _load() -> ctypes.CDLL:
    # Each copy of the core would have its own handles and pools. One that is loaded already wins,
    # and whatever is loaded later finds ours by its soname.
    try:
        return ctypes.CDLL(_SONAME, os.RTLD_NOLOAD | os.RTLD_NOW)
    except OSError:
        pass
    chosen = os.environ.get("MEGCORE_LIBRARY")
    try:
        return ctypes.CDLL(chosen or str(PACKAGE / "lib" / _SONAME))
    except OSError as error:
        advice = "check MEGCORE_LIBRARY" if chosen else "install the package with pip"
        raise ImportError(f"cannot load megcore: {error}; {advice}") from None


core = _load()
for _name, _parameters in _abi.PARAMETERS.items():
    if not hasattr(core, _name):
        raise ImportError(
            f"{core._name} lacks {_name}, so it is older than this package or is not megcore's "
            "library; check MEGCORE_LIBRARY"
        )
    getattr(core, _name).argtypes = _parameters
    getattr(core, _name).restype = _abi.RESULTS.get(_name, ctypes.c_int)

#: capsules.c and objects.c, whose functions need the GIL.
glue = ctypes.PyDLL(str(PACKAGE / "lib/libmegcore_python.so"))

#: Python's own C functions. Other libraries set their parameter types on `ctypes.pythonapi`.
python = ctypes.PyDLL(None)

_ERRORS = {
    _abi.megcoreErrorMemoryAllocation: OutOfMemoryError,
    _abi.megcoreErrorHazard: HazardError,
}


def failure(status: int, message: str) -> Error:
    error = _ERRORS.get(status, Error)(message)
    error.status = core.megcoreGetErrorName(status).decode()
    return error


def check(status: int) -> None:
    if status != 0:
        raise failure(status, core.megcoreGetLastError().decode(errors="replace"))


def expect(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"expected a megcore.{kind.__name__}, not {type(value).__name__}")
    return value


def text(value: str | os.PathLike[str], what: str) -> bytes:
    """C would silently stop at a null character."""
    result = os.fsencode(value)
    if b"\0" in result:
        raise ValueError(f"{what} contains a null character")
    return result


def values_of(struct: ctypes.Structure) -> list[Any]:
    """The fields that follow the struct's size, as plain values."""

    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return tuple(value) if isinstance(value, ctypes.Array) else value

    return [plain(getattr(struct, field[0])) for field in struct._fields_]


def size_t(value: int, what: str) -> ctypes.c_size_t:
    """ctypes would silently wrap a value that does not fit."""
    result = ctypes.c_size_t(operator.index(value))
    if result.value != value:
        raise ValueError(f"{what} is {value}, which is negative or too large")
    return result


def version() -> str:
    """The version of the core that this process uses."""
    return str(core.megcoreGetVersion().decode())


def library_path() -> Path:
    """The file of the core that this process uses, for linking your own extension."""

    class LinkMap(ctypes.Structure):
        _fields_ = [("address", ctypes.c_void_p), ("name", ctypes.c_char_p)]

    entry = ctypes.POINTER(LinkMap)()
    ctypes.CDLL("libdl.so.2").dlinfo(
        ctypes.c_void_p(core._handle), _RTLD_DI_LINKMAP, ctypes.byref(entry)
    )
    return Path(os.fsdecode(entry.contents.name)).absolute()


def include_dir() -> Path:
    """The folder that holds megcore.h."""
    return PACKAGE / "include"
