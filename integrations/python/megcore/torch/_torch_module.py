"""`torch.megcore`: what PyTorch and its users look for in a device's module, as in `torch.cuda`."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import torch

from . import _devices
from ._devices import DeviceName, resolve

_process = os.getpid()

# torch.utils.checkpoint restores a device's random numbers only if this is set.
_initialized = True

Event = torch.Event
Stream = torch.Stream

current_device = torch.accelerator.current_device_index
current_stream = torch.accelerator.current_stream
set_stream = torch.accelerator.set_stream
synchronize = torch.accelerator.synchronize

empty_cache = torch.accelerator.empty_cache
max_memory_allocated = torch.accelerator.max_memory_allocated
max_memory_reserved = torch.accelerator.max_memory_reserved
mem_get_info = torch.accelerator.get_memory_info
memory_allocated = torch.accelerator.memory_allocated
memory_reserved = torch.accelerator.memory_reserved
memory_stats = torch.accelerator.memory_stats
reset_accumulated_memory_stats = torch.accelerator.reset_accumulated_memory_stats
reset_peak_memory_stats = torch.accelerator.reset_peak_memory_stats


def _lazy_init() -> None:
    """Unless it can call this, PyTorch 2.10 takes the device for idle and does not wait for it."""


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return not _is_in_bad_fork()


def _is_in_bad_fork() -> bool:
    return os.getpid() != _process


def device_count() -> int:
    return len(_devices.registered)


def get_device_name(device: DeviceName = None) -> str:
    index: int = resolve(device).index
    return _devices.registered[index].info.name


def set_device(device: DeviceName) -> None:
    torch.accelerator.set_device_index(resolve(device))


def device(device: DeviceName) -> Any:
    """A context in which this is the current device."""
    return torch.accelerator.device_index(resolve(device).index)


def _stream_beside(other: Any, number: int) -> Any:
    return Stream(stream_id=number, device_index=other.device_index, device_type=other.device_type)


def stream(stream: Any) -> Any:
    """A context in which this is the current stream. None changes nothing."""
    if stream is None:
        return contextlib.nullcontext()
    # A Stream keeps in itself what it has to restore, so two threads cannot enter the same object.
    return _stream_beside(stream, stream.stream_id)


def default_stream(device: DeviceName = None) -> Any:
    return _stream_beside(current_stream(device), 0)


def get_amp_supported_dtype() -> list[Any]:
    return [torch.float16, torch.bfloat16]


def _generator(device: DeviceName = None) -> Any:
    return _devices.adapter().default_generator(resolve(device))


def manual_seed(seed: int) -> None:
    _generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for index in range(device_count()):
        _generator(index).manual_seed(int(seed))


def seed() -> None:
    _generator().seed()


def seed_all() -> None:
    manual_seed_all(_generator().seed())


def initial_seed() -> int:
    return int(_generator().initial_seed())


def get_rng_state(device: DeviceName = None) -> Any:
    return _generator(device).get_state()


def set_rng_state(new_state: Any, device: DeviceName = None) -> None:
    _generator(device).set_state(new_state)
