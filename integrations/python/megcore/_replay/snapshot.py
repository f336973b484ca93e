"""Reads the memory snapshots of PyTorch and torch_npu.

A snapshot has each device's segments as they were at its end, and the latest part of its history.
What was there before that part follows from the two.
"""

from __future__ import annotations

import itertools
import pickle
from collections import defaultdict
from typing import Any, NoReturn

from . import progress
from .addresses import Addresses
from .recording import Recording
from .refusal import Refusal, listed, shown, whole
from .source import watched

_RESERVE_SIGNS = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}


class _DataOnly(pickle.Unpickler):
    """A pickle can call only what it has found through `find_class`."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise Refusal(
            f"the pickle asks for {shown(f'{module}.{name}')}, which could run code; "
            "a memory snapshot holds only plain data"
        )


def _load(data: bytes) -> Any:
    file = watched(data)
    try:
        document = _DataOnly(file).load()
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # A damaged pickle may raise any kind.
        if isinstance(error, EOFError) or "truncated" in str(error):
            raise Refusal("the pickle has no end: the file was cut short") from None
        raise Refusal(f"the pickle is damaged: {shown(str(error))}") from None
    if file.read().strip():
        raise Refusal("more data follows the pickle; a memory snapshot is one pickle")
    return document


def _action(entry: Any) -> str:
    action = entry.get("action") if isinstance(entry, dict) else None
    if not isinstance(action, str):
        raise Refusal("an entry of 'device_traces' has no action")
    return action


def _follow(history: list[Any], addresses: Addresses) -> None:
    # Memory is in use until the free has completed, but a recording may skip either action.
    has_completions = any(_action(entry) == "free_completed" for entry in history)
    free = "free_completed" if has_completions else "free_requested"
    steps = {"alloc": addresses.allocate, free: addresses.free}
    for place, entry in enumerate(progress.each("pairing", history), 1):
        step = steps.get(_action(entry))
        if step is None:
            continue
        try:
            step(whole(entry, "addr"), whole(entry, "size"), whole(entry, "stream", 0), place)
        except Refusal as refusal:
            raise Refusal(f"entry {place}: {refusal}") from None
    addresses.note_gaps()


def _inherit_untouched(segment: Any, addresses: Addresses, recording: Recording) -> None:
    address = whole(segment, "address")
    for block in listed(segment.get("blocks"), "a segment's 'blocks'"):
        size = whole(block, "size")
        address = whole(block, "address", address)
        if block.get("state") != "inactive" and address not in addresses:
            requested = whole(block, "requested_size", size)
            recording.inherit(requested, whole(segment, "stream", 0), address)
        address += size


def _set_reserve(segments: list[Any], history: list[Any], recording: Recording) -> None:
    changes = [
        _RESERVE_SIGNS[entry["action"]] * whole(entry, "size")
        for entry in history
        if entry["action"] in _RESERVE_SIGNS
    ]
    at_start = sum(whole(segment, "total_size") for segment in segments) - sum(changes)
    levels = list(itertools.accumulate(changes, initial=at_start))
    if min(levels) < 0 or max(levels) < recording.peak_live:
        recording.notes.append("the segments do not fit the history, so their peak is unknown")
    else:
        recording.set_reserve(levels)


def _record(segments: list[Any], history: list[Any]) -> Recording:
    recording = Recording("entry")
    addresses = Addresses(recording)
    _follow(history, addresses)
    for segment in segments:
        _inherit_untouched(segment, addresses, recording)
    _set_reserve(segments, history, recording)
    failures = sum(entry["action"] == "oom" for entry in history)
    recording.note_count("requests that ran out of memory when recorded, left out", failures)
    if not recording.steps:
        recording.notes.append(
            "the snapshot has no history, so only its live blocks are replayed; "
            "call _record_memory_history() before the work"
        )
    return recording


def read(data: bytes) -> dict[str, Recording]:
    document = _load(data)
    if isinstance(document, list):  # As torch.cuda.memory_snapshot() returns it.
        document = {"segments": document}
    if not isinstance(document, dict) or "segments" not in document:
        raise Refusal("the pickle is not a memory snapshot: it has no 'segments'")
    segments = defaultdict(list)
    for segment in listed(document["segments"], "'segments'"):
        segments[whole(segment, "device", 0)].append(segment)
    histories = dict(enumerate(listed(document.get("device_traces", []), "'device_traces'")))
    return {
        str(device): _record(segments[device], listed(histories.get(device, []), "a history"))
        for device in sorted({*segments, *histories})
    }
