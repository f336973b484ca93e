"""Reads the `[memory]` events in the Chrome trace that PyTorch's profiler writes with Kineto.

A free at an unknown address is of a block from before the recording. Old traces have no addresses,
so there a free takes the latest block of its size.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from decimal import Decimal
from typing import Any, NamedTuple

from . import progress
from .addresses import Addresses
from .recording import Recording, checked_size
from .refusal import Refusal, shown, whole
from .source import encoding_of

# c10::DeviceType.
_KINDS = {
    0: "cpu",
    1: "cuda",
    6: "hip",
    12: "xpu",
    13: "mps",
    15: "hpu",
    19: "mtia",
    20: "privateuseone",
}


class _Event(NamedTuple):
    time: Decimal | int
    place: int
    change: int  # Negative for a free.
    address: int | None
    live: int
    reserved: int


class _Collector:
    """Takes the events from the parser one by one, so that the many others are never kept."""

    def __init__(self) -> None:
        self.events: dict[tuple[str, str], list[_Event]] = defaultdict(list)
        self.count = 0

    def __call__(self, item: dict[str, Any]) -> dict[str, Any] | None:
        is_memory = item.get("name") == "[memory]" and "args" in item
        if not is_memory and "ph" not in item:
            return item
        self.count += 1
        if self.count % progress.STRIDE == 0:
            progress.show("parsing", self.count, " events")
        if is_memory:
            try:
                self._add(item)
            except Refusal as refusal:
                raise Refusal(f"event {self.count}: {refusal}") from None
        return None

    def _add(self, item: dict[str, Any]) -> None:
        args, time = item["args"], item.get("ts")
        if not isinstance(time, (int, Decimal)):
            raise Refusal("'ts' is missing, or is not a number")
        change = whole(args, "Bytes")
        address = whole(args, "Addr") if "Addr" in args else None
        totals = (whole(args, key, 0) for key in ("Total Allocated", "Total Reserved"))
        if change != 0:
            event = _Event(time, self.count, change, address, *totals)
            self.events[_device(args), str(item.get("pid"))[:20]].append(event)


def _device(args: dict[str, Any]) -> str:
    kind, ordinal = whole(args, "Device Type"), whole(args, "Device Id", -1)
    name = _KINDS.get(kind, f"type{kind}")
    return name if ordinal < 0 else f"{name}:{ordinal}"


def _parse(data: bytes, collector: _Collector) -> None:
    text = data.decode(encoding_of(data), "replace")
    try:
        # Kineto does not escape control characters in names. Floats would lose the times' ends.
        json.loads(text, object_hook=collector, parse_float=Decimal, strict=False)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or text.find("}", error.pos) < 0:
            raise Refusal(
                f"line {error.lineno}: the JSON has no end: the file was cut short"
            ) from None
        raise Refusal(f"line {error.lineno}: the JSON is damaged: {error.msg}") from None
    except (ValueError, ArithmeticError) as error:
        raise Refusal(f"the JSON has a number that cannot be read: {shown(str(error))}") from None


def _pair_by_address(events: list[_Event], recording: Recording) -> None:
    addresses = Addresses(recording)
    for event in progress.each("pairing", events):
        step = addresses.allocate if event.change > 0 else addresses.free
        step(event.address or 0, abs(event.change), 0, event.place)
    addresses.note_gaps()


def _pair_by_size(events: list[_Event], recording: Recording) -> None:
    live: dict[int, list[int]] = defaultdict(list)
    for event in progress.each("pairing", events):
        size = abs(event.change)
        if event.change > 0:
            live[size].append(recording.allocate(size, 0, event.place))
        else:
            block = live[size].pop() if live[size] else recording.inherit(size, 0)
            recording.free(block, event.place)
    recording.notes.append(
        "the events have no addresses, so a free takes the latest block of its size"
    )


def _record(events: list[_Event]) -> Recording:
    recording = Recording("event")
    events.sort()  # The file may have them thread by thread.
    has_addresses = all(event.address is not None for event in events)
    (_pair_by_address if has_addresses else _pair_by_size)(events, recording)
    recording.set_reserve([event.reserved for event in events])
    if any(event.live for event in events):
        # Before a free, its block still counted.
        recording.recorded_live = checked_size(max(x.live - min(x.change, 0) for x in events))
    return recording


def read(data: bytes) -> dict[str, Recording]:
    collector = _Collector()
    _parse(data, collector)
    if not collector.events:
        raise Refusal(
            "the JSON has no [memory] events; run PyTorch's profiler with profile_memory=True, "
            "and on Ascend replay its operator_memory.csv"
        )
    # In a merged trace each process has its own addresses and its own allocator.
    processes = Counter(device for device, _ in collector.events)
    return {
        device if processes[device] == 1 else f"{device}@{process.lower()}": _record(events)
        for (device, process), events in sorted(collector.events.items())
    }
