"""Reads tables of lifetimes, with the columns and the meaning that minimalloc gives them.

`gaps`, such as "2-5 7-9@0:64", free the block for each interval, and a window after @ is allocated
meanwhile. `offset` is a solver's placement, whose height is the recorded reserve. `id`, `alignment`
and `hint` are ignored. At one moment, frees come before allocations.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from . import spans
from .recording import Recording, checked_size
from .refusal import Refusal, shown
from .spans import Span
from .table import Table

_NAMES = {"buffer": "id", "buffer_id": "id", "begin": "lower", "start": "lower", "end": "upper"}
_NEEDED = ["lower", "upper", "size"]
_KNOWN = ["id", *_NEEDED, "alignment", "hint", "gaps", "offset"]
_WHOLE = re.compile(r"-?[0-9]{1,20}")
_SPILLED = re.compile(r"[1-9][0-9]{0,2},0[0-9]{2}")
_NO_SEPARATORS = "write numbers without separators"
_GAP = re.compile(r"([0-9]{1,20})-([0-9]{1,20})(?:@([0-9]{1,20}):([0-9]{1,20}))?")


class _Reader:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.columns = table.columns(lambda title: _NAMES.get(title.lower(), title.lower()))
        self._check_header()
        # "upper" is the first moment without the block, and "end" the last with it.
        self.past_end = int(table.header[self.columns["upper"]].lower() == "end")
        self.spans: list[Span] = []
        self.height = 0
        self.empty_rows = 0

    def _check_header(self) -> None:
        problems = [f"the unknown column {shown(x)}" for x in self.columns if x not in _KNOWN]
        problems += [f"no column '{x}'" for x in _NEEDED if x not in self.columns]
        if problems:
            raise Refusal(
                f"line {self.table.line}: the header has {problems[0]}; "
                f"a table of lifetimes takes {', '.join(_KNOWN)}"
            )

    def _whole(self, row: list[str], name: str) -> int:
        text = row[self.columns[name]]
        if not _WHOLE.fullmatch(text):
            raise Refusal(f"the {name} is {shown(text)}; expected a whole number, in digits alone")
        return int(text)

    def _gaps(self, row: list[str]) -> Iterator[tuple[int, int, int]]:
        """When each starts and ends, and the bytes that are in use meanwhile."""
        for text in row[self.columns["gaps"]].split() if "gaps" in self.columns else []:
            gap = _GAP.fullmatch(text)
            if gap is None:
                raise Refusal(f"the gap {shown(text)} is not of the form 2-5 or 2-5@0:64")
            start, end, low, high = (int(number) for number in gap.groups("0"))
            yield start, end + self.past_end, high - low

    def _add(self, start: int, end: int, size: int) -> None:
        if end < start:
            raise Refusal("the lifetime ends before it starts, or its gaps do not fit in it")
        if end > start:
            self.spans.append(Span(start, end, checked_size(size), 0, self.table.line))

    def _check_spill(self, row: list[str]) -> None:
        """An unquoted 1,024 may fit in a row whose last column is spare."""
        for title, text in zip(self.table.header, row):
            if text and not title:
                raise Refusal(f"{shown(text)} is in a column with no name; {_NO_SEPARATORS}")
        at = self.columns["size"]
        both = self.table.delimiter.join(row[at : at + 2])
        if _SPILLED.fullmatch(both):
            raise Refusal(f"the size could be {both}; {_NO_SEPARATORS}")

    def take(self, row: list[str]) -> None:
        self._check_spill(row)
        start, end, size = (self._whole(row, name) for name in _NEEDED)
        end += self.past_end
        self.empty_rows += start == end
        for gap_start, gap_end, kept in sorted(self._gaps(row)):
            self._add(start, gap_start, size)
            if kept != 0 or gap_end < gap_start:
                self._add(gap_start, gap_end, kept)
            start = gap_end
        self._add(start, end, size)
        if "offset" in self.columns:
            offset = self._whole(row, "offset")
            if offset < 0:
                raise Refusal("the offset is negative; without a placement, leave that column out")
            self.height = max(self.height, checked_size(offset + size))


def read(table: Table) -> dict[str, Recording]:
    reader = _Reader(table)
    table.each_row(reader.take)
    recording = spans.record(reader.spans)
    if reader.height >= recording.peak_live:
        recording.recorded_reserved = reader.height
    elif "offset" in reader.columns:
        recording.notes.append("blocks overlap at these offsets, so their height is left out")
    recording.lacks_line_end = table.lacks_line_end
    if reader.past_end:
        recording.notes.append(
            "a block is still live at its 'end'; if not, name that column 'upper'"
        )
    recording.note_count(
        "empty lifetimes, left out (if a block is still live at 'upper', name that column 'end')",
        reader.empty_rows,
    )
    return {"": recording}
