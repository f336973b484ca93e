"""Chooses one of the devices that a file has recorded."""

from __future__ import annotations

import re

from .recording import Recording
from .refusal import Refusal, shown

MOST_LISTED = 16


def _matches(name: str, wanted: str) -> bool:
    """Any of a name's parts selects it. A snapshot has numbers alone, and any kind fits those."""
    if name.isdigit():
        return name == wanted.rpartition(":")[2]
    return wanted in (*re.split("[:@]", name), name.partition("@")[0])


def _list(devices: dict[str, Recording]) -> str:
    names = [f"{name} (peak live {x.peak_live} bytes)" for name, x in devices.items()]
    return ", ".join(names[:MOST_LISTED]) + (", ..." if len(names) > MOST_LISTED else "")


def _find(devices: dict[str, Recording], asked: str) -> str:
    wanted = "".join(asked.lower().split())
    if wanted in devices:
        return wanted
    found = {name: x for name, x in devices.items() if _matches(name, wanted)}
    if not found:
        raise Refusal(
            f"--device {shown(asked)} is not among the recorded devices: {_list(devices)}; "
            "give the device to replay on as SPEC"
        )
    if len(found) > 1:
        raise Refusal(f"--device {shown(asked)} could be any of {_list(found)}")
    return next(iter(found))


def choose(recorded: dict[str, Recording], asked: str | None) -> Recording:
    """A file that names no device has one recording, with an empty name."""
    devices = {name: x for name, x in recorded.items() if x.sizes}
    if not devices:
        raise Refusal("the file records no allocation")
    if list(devices) == [""]:
        return devices[""]
    fullest = max(devices, key=lambda name: devices[name].peak_live)
    name = fullest if asked is None else _find(devices, asked)
    chosen = devices.pop(name)
    chosen.device = name
    if devices and asked is None:
        chosen.notes.append(f"--device chooses another recorded device: {_list(devices)}")
    return chosen
