"""Runs the C command's replay, and gives it the steps of the files that it cannot read."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from . import ascend, devices, kineto, lifetimes, native, snapshot
from .confine import allowance_for, confined
from .native import Kind, library
from .recording import Recording
from .refusal import Refusal
from .source import Source
from .table import Table


def _encode(text: str) -> bytes:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


def _read_in_c(source: Source, trace: int) -> native.Foreign:
    """Leaves `trace` with a table of op, id and bytes, or with the reason why the file is none."""
    failures = []

    def read_some(_: int, buffer: int, size: int) -> int:
        try:
            data = source.read(size)
        except Exception as error:  # It cannot cross the C code.
            failures.append(error)
            return -1
        ctypes.memmove(buffer, data, len(data))
        return len(data)

    foreign: native.Foreign = library.mc_python_read_table(trace, native.Reader(read_some))[0]
    if failures:
        raise failures[0]
    return foreign


def _read_foreign(data: bytes, foreign: native.Foreign) -> dict[str, Recording]:
    if foreign.kind == Kind.GZIP:
        raise Refusal("the file is compressed twice; unpack it once")
    if foreign.kind == Kind.PICKLE:
        return snapshot.read(data)
    if foreign.kind == Kind.JSON:
        return kineto.read(data)
    table = Table(data, foreign.delimiter.decode(), foreign.line)
    return ascend.read(table) if foreign.kind == Kind.ASCEND else lifetimes.read(table)


def _set_steps(trace: int, recording: Recording) -> None:
    blocks, places = recording.all_steps()
    addresses = (x.buffer_info()[0] for x in (recording.sizes, blocks, places))
    steps = native.Steps(*addresses, len(recording.sizes), len(blocks))
    library.mc_python_set_steps(trace, steps, recording.lacks_line_end)


def _origin_of(recording: Recording) -> native.Origin:
    """The struct keeps alive what it points to."""
    return native.Origin(
        device=None if recording.device is None else _encode(recording.device),
        place=_encode(recording.place),
        notes=native.strings([_encode(note) for note in recording.notes]),
        streams=(ctypes.c_uint16 * len(recording.streams)).from_buffer(recording.streams),
        stream_count=len(recording.stream_numbers),
        earlier_blocks=len(recording.earlier),
        peak_reserved=recording.recorded_reserved,
        peak_live=recording.recorded_live,
    )


def _load(file: native.Input, trace: int) -> native.Origin | None:
    source = Source(file.descriptor)
    foreign = _read_in_c(source, trace)
    if foreign.kind == Kind.NONE:
        return None
    data = source.everything()
    device = None if file.device is None else os.fsdecode(file.device)
    allowance = allowance_for(len(data), foreign.kind in (Kind.ASCEND, Kind.LIFETIMES))
    recording = confined(lambda: devices.choose(_read_foreign(data, foreign), device), allowance)
    _set_steps(trace, recording)
    return _origin_of(recording)


def run(words: list[str]) -> int:
    """Returns the exit status."""
    borrowed = []  # By the C code, until it returns.

    def load(file: Any, trace: int, origin: Any) -> None:
        try:
            found = _load(file[0], trace)
        except (Refusal, OSError, MemoryError) as error:
            cause = getattr(error, "strerror", None) or str(error) or "out of memory"
            library.mc_python_refuse(trace, _encode(cause))
            return
        if found is not None:
            borrowed.append(found)
            origin[0] = found

    arguments = native.strings([os.fsencode(word) for word in words])
    return int(library.mc_python_main(arguments, native.Loader(load)))
