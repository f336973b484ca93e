"""The megcore devices that PyTorch has been given."""

from __future__ import annotations

import collections
from typing import Any, Union

import torch

from .. import Device, Error, Queue

TYPE = "megcore"

#: A torch.device, its name or its index. None is the current device.
DeviceName = Union[Any, str, int, None]

#: In the order of PyTorch's indices.
registered: list[Device] = []


def adapter() -> Any:
    """The calls of integrations/torch/device/python.cc."""
    if not registered:
        raise Error("PyTorch has no megcore device yet; call megcore.torch.register_device first")
    return torch.ops._megcore


def resolve(device: DeviceName) -> Any:
    """The torch.device, with its index."""
    adapter()
    is_index = device is None or isinstance(device, int)
    named = torch.device(TYPE, device) if is_index else torch.device(device)
    if named.type != TYPE:
        raise ValueError(f"expected a megcore device, but got {named}")
    if named.index is None:
        return torch.device(TYPE, torch.accelerator.current_device_index())
    if named.index >= len(registered):
        raise ValueError(f"there is no device {named}; {len(registered)} are registered")
    return named


def borrow(handle: int, device: Any) -> Queue:
    """The queue of one of the streams of a device with an index."""
    return Queue.from_handle(handle, registered[device.index])


def current_queue(device: DeviceName = None) -> Queue:
    """PyTorch's current stream on a megcore device. Its `device` is the `megcore.Device`.

    Its `handle` is a megcoreComputingHandle_t for C code, and a tensor's `data_ptr()` is a megcore
    address. Ask again for each piece of work, since a stream gets a new queue after a failure.
    """
    named = resolve(device)
    return borrow(adapter().queue_for(named, []), named)


def fallback_counts(*, reset: bool = False) -> collections.Counter[str]:
    """How often each operator has run on the CPU for want of a kernel, on all megcore devices.

    A change of type within a device is counted as aten::copy_. `reset` starts the count again.
    """
    return collections.Counter(adapter().fallbacks(reset))
