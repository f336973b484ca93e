"""Reads operator_memory.csv, from the profilers of torch_npu and MindSpore and from msprof.

Size(KB) and Allocation Time(us) are needed. A negative size or an empty time is a block from before
the recording. A block ends at the first of Active Release Time, Release Time and Duration that has
a value, and otherwise never.
"""

from __future__ import annotations

import re
from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

from . import spans
from .recording import Recording, checked_size
from .refusal import Refusal, shown
from .spans import Span
from .table import Table

_BYTES = {"b": 1, "kb": 1 << 10, "mb": 1 << 20, "gb": 1 << 30}
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_UNITS = {
    **dict.fromkeys(["allocation time", "release time", "active release time"], _NANOSECONDS),
    "duration": _NANOSECONDS,
    "size": _BYTES,
    **{
        f"{moment} total {total}": _BYTES
        for moment in ("allocation", "release")
        for total in ("allocated", "reserved", "active")
    },
}
_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]*)?([eE]-[0-9]{1,2})?")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_ABSENT = {"", "n/a", "na", "nan"}


class _Totals(NamedTuple):
    """What one allocator held at one moment."""

    time: Decimal
    is_graph_engine: bool
    live: int
    reserved: int


def _split(title: str) -> tuple[str, str]:
    """'Size(KB)' has the name 'size' and the unit 'kb'."""
    name, _, unit = title.lower().partition("(")
    return name.strip(), unit.strip(") ")


class _Reader:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.columns = table.columns(lambda title: _split(title)[0])
        self.scales = {name: self._scale(name) for name in self.columns if name in _UNITS}
        has_end = "release time" in self.columns or "duration" in self.columns
        if not has_end or "size" not in self.columns or "allocation time" not in self.columns:
            raise Refusal(
                f"line {table.line}: the header needs Size(KB), Allocation Time(us), "
                "and Release Time(us) or Duration(us)"
            )
        self.spans: dict[str, list[Span]] = defaultdict(list)
        self.totals: dict[str, list[_Totals]] = defaultdict(list)
        self.timeless: dict[str, int] = defaultdict(int)

    def _scale(self, name: str) -> int:
        title = self.table.header[self.columns[name]]
        scale = _UNITS[name].get(_split(title)[1])
        if scale is None:
            raise Refusal(f"line {self.table.line}: the column {shown(title)} has no known unit")
        return scale

    def _text(self, row: list[str], name: str) -> str:
        return row[self.columns[name]] if name in self.columns else ""

    def _number(self, row: list[str], name: str, fallback: str = "") -> Decimal | None:
        """In bytes or nanoseconds."""
        text = self._text(row, name)
        if text.lower() in _ABSENT:
            return self._number(row, fallback) if fallback else None
        # Spreadsheets use semicolons where the comma is the decimal mark.
        plain = text.replace(",", ".") if self.table.delimiter == ";" else text
        if _NUMBER.fullmatch(plain):
            return Decimal(plain) * self.scales[name]
        if "e+" in text.lower():
            raise Refusal(f"the {name} {shown(text)} has been rounded; use the profiler's own file")
        raise Refusal(f"the {name} is {shown(text)}; expected digits and a decimal point")

    def _device(self, row: list[str]) -> str:
        text = self._text(row, "device type") or self._text(row, "device")
        return "".join((text or self._text(row, "device_id")).lower().split())[:40]

    def _lifetime(self, row: list[str]) -> tuple[Decimal | None, Decimal | None]:
        start = self._number(row, "allocation time")
        end = self._number(row, "release time")
        duration = self._number(row, "duration")
        if start is not None and duration is not None:
            if end is None:
                end = start + duration
            # A spreadsheet keeps 15 digits, so it leaves whole tens of microseconds.
            elif start % 10_000 == end % 10_000 == 0 and abs(end - start - duration) > 1000:
                raise Refusal("the times have been rounded; use the profiler's own file")
        # Other streams may use a released block until its active release.
        return start, self._number(row, "active release time") or end

    def _add_totals(self, row: list[str], moment: str, time: Decimal | None) -> None:
        live = self._number(row, f"{moment} total active", f"{moment} total allocated")
        reserved = self._number(row, f"{moment} total reserved")
        if time is not None and reserved:
            is_graph_engine = self._text(row, "name").startswith("cann::")
            totals = _Totals(time, is_graph_engine, round(live or 0), round(reserved))
            self.totals[self._device(row)].append(totals)

    def take(self, row: list[str]) -> None:
        size = self._number(row, "size")
        if size is None:
            raise Refusal("the size is missing")
        text = self._text(row, "size")
        if self.table.delimiter == ";" and _GROUPED.fullmatch(text) and size % 1 != 0:
            raise Refusal(f"the point in the size {shown(text)} could separate thousands")
        start, end = self._lifetime(row)
        if size < 0:  # Only the release was recorded.
            start = None
        if start is None and end is None:
            self.timeless[self._device(row)] += 1
            return
        if start is not None and end is not None and end < start:
            raise Refusal("the block is released before it is allocated")
        stream = self._text(row, "stream ptr")
        if "e+" in stream.lower():
            raise Refusal(
                f"the stream {shown(stream)} has been rounded; use the profiler's own file"
            )
        span = Span(start, end, checked_size(round(abs(size))), stream, self.table.line)
        self.spans[self._device(row)].append(span)
        self._add_totals(row, "allocation", start)
        self._add_totals(row, "release", end)


def _set_peaks(history: list[_Totals], recording: Recording) -> None:
    """The framework and CANN's graph engine each have an allocator, and the device holds both."""
    latest = {}
    levels = []
    for totals in sorted(history):
        latest[totals.is_graph_engine] = totals
        levels.append(sum(x.reserved for x in latest.values()))
        live = checked_size(sum(x.live for x in latest.values()))
        recording.recorded_live = max(recording.recorded_live, live)
    recording.set_reserve(levels)


def read(table: Table) -> dict[str, Recording]:
    reader = _Reader(table)
    table.each_row(reader.take)
    recordings = {device: spans.record(rows) for device, rows in sorted(reader.spans.items())}
    for device, recording in recordings.items():
        _set_peaks(reader.totals[device], recording)
        recording.lacks_line_end = table.lacks_line_end
        recording.note_count("rows with no time, left out", reader.timeless[device])
    return recordings
