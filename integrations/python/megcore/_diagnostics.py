"""The checker and the tracer. Both hold for the whole process."""

from __future__ import annotations

import contextlib
import enum
import os
from collections.abc import Iterator
from ctypes import byref, c_int
from typing import Literal

from . import _abi, _context
from ._handle import Handle
from ._library import check, core, text

CheckMode = Literal["off", "warn", "refuse"]
_MODES: tuple[CheckMode, ...] = ("off", "warn", "refuse")


def _choose(choices: type[enum.IntEnum], name: str) -> int:
    values = {choice.name.lower(): choice.value for choice in choices}
    if name not in values:
        raise ValueError(f"{name!r} is not one of {', '.join(map(repr, values))}")
    return values[name]


def set_check_mode(mode: CheckMode) -> CheckMode:
    """Gives the previous mode. The checker knows only the allocations that it has seen."""
    previous = c_int()
    check(core.megcoreSetCheckMode(_choose(_abi.megcoreCheck, mode), byref(previous)))
    Handle.is_checker_on = mode != "off"
    return _MODES[previous.value]


def hazard_count() -> int:
    """The hazards and leaks that the checker has found in this process, raised or only logged."""
    return int(core.megcoreGetHazardCount())


@contextlib.contextmanager
def checking(mode: CheckMode = "refuse") -> Iterator[None]:
    """Within the block, a call with a hazard raises `HazardError`, or with "warn" is logged."""
    previous = set_check_mode(mode)
    try:
        yield
    finally:
        set_check_mode(previous)


@contextlib.contextmanager
def tracing(
    path: str | os.PathLike[str], kind: Literal["timeline", "allocations"] = "timeline"
) -> Iterator[None]:
    """Writes a trace of the block, at whose end it waits for each `Queue`."""
    chosen = _choose(_abi.megcoreTrace, kind)
    check(core.megcoreSetTraceFile(chosen, text(path, "the path")))
    try:
        yield
        _context.drain()
    finally:
        check(core.megcoreSetTraceFile(chosen, None))
