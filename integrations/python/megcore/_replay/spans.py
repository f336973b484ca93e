"""Orders the steps of blocks that are given by when they start and end."""

from __future__ import annotations

from collections.abc import Hashable
from decimal import Decimal
from typing import NamedTuple

from . import progress
from .recording import Recording

# The order within one moment. Spans are half-open, but no block is freed before it is allocated.
_FREE, _ALLOCATE, _FREE_AT_ONCE = range(3)


class Span(NamedTuple):
    start: Decimal | int | None  # None is before the recording.
    end: Decimal | int | None  # None is after it.
    size: int
    stream: Hashable
    line: int


def record(spans: list[Span]) -> Recording:
    recording = Recording("line")
    blocks = [0] * len(spans)
    events = []
    for index, (start, end, size, stream, _) in enumerate(spans):
        if start is None:
            blocks[index] = recording.inherit(size, stream)
        else:
            events.append((start, _ALLOCATE, index))
        if end is not None:
            events.append((end, _FREE_AT_ONCE if end == start else _FREE, index))
    events.sort()
    for _, action, index in progress.each("ordering", events):
        span = spans[index]
        if action == _ALLOCATE:
            blocks[index] = recording.allocate(span.size, span.stream, span.line)
        else:
            recording.free(blocks[index], span.line)
    return recording
