"""The command's line of progress, which only a terminal gets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

from .native import library

T = TypeVar("T")

STRIDE = 1 << 14


def show(activity: str, amount: int, unit: str = "%") -> None:
    library.mc_python_progress(activity.encode(), amount, unit.encode())


def end() -> None:
    library.mc_python_end_progress()


def each(activity: str, items: Sequence[T]) -> Iterator[T]:
    for start in range(0, len(items), STRIDE):
        show(activity, 100 * start // len(items))
        yield from items[start : start + STRIDE]
