"""The rows of a CSV file, as programs and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import itertools
from typing import Callable

from .refusal import Refusal, shown
from .source import encoding_of, watched


class Table:
    def __init__(self, data: bytes, delimiter: str, header_line: int) -> None:
        self.delimiter = delimiter
        self._skipped = header_line - 1
        text = io.TextIOWrapper(watched(data), encoding_of(data), "replace", newline="")
        lines = itertools.islice(text, self._skipped, None)
        self._rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        self.lacks_line_end = not data[-2:].rstrip(b"\0").endswith((b"\n", b"\r"))
        self.header = self._next_row() or []

    @property
    def line(self) -> int:
        return self._skipped + self._rows.line_num

    def columns(self, name_of: Callable[[str], str]) -> dict[str, int]:
        """Where each column is, by the name that `name_of` gives its title."""
        columns: dict[str, int] = {}
        for index, title in enumerate(self.header):
            if title and columns.setdefault(name_of(title), index) != index:
                raise Refusal(f"line {self.line}: the column {shown(title)} is there twice")
        return columns

    def each_row(self, take: Callable[[list[str]], None]) -> None:
        while (row := self._next_row()) is not None:
            if not any(row) or self._is_comment(row):
                continue
            line = self.line
            try:
                self._check_width(row)
                take(row)
            except Refusal as refusal:
                raise Refusal(f"line {line}: {refusal}") from None

    def _is_comment(self, row: list[str]) -> bool:
        """A name may start with # too. A spreadsheet pads a comment to the table's width."""
        return row[0].startswith("#") and (len(row) != len(self.header) or not any(row[1:]))

    def _check_width(self, row: list[str]) -> None:
        if len(row) == len(self.header):
            return
        counts = f"the row has {len(row)} fields, and the header {len(self.header)}"
        if len(row) > len(self.header):
            raise Refusal(f"{counts}; write numbers without separators")
        is_last = self.lacks_line_end and self._next_row() is None
        raise Refusal(f"{counts}: the file was cut short" if is_last else counts)

    def _next_row(self) -> list[str] | None:
        try:
            row = next(self._rows, None)
        except csv.Error as error:
            raise Refusal(f"line {self.line}: the table is damaged or cut short: {error}") from None
        return None if row is None else [field.strip() for field in row]
