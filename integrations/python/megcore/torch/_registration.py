"""Takes PyTorch's one slot for a device of somebody else's, PrivateUse1."""

from __future__ import annotations

import atexit
import threading
from typing import Any

import torch

from .. import Device, Error
from . import _devices, _kernels, _recurrent, _shims

_FREE_SLOT = "privateuseone"

_lock = threading.Lock()


def _require_free_slot() -> None:
    name = torch._C._get_privateuse1_backend_name()
    has_kernels = torch._C._dispatch_has_kernel_for_dispatch_key(
        "aten::empty_strided", "PrivateUse1"
    )
    if name != _FREE_SLOT or has_kernels or hasattr(torch, _FREE_SLOT):
        raise Error(
            f"PyTorch has one slot for a device from outside, and '{name}' holds it. Use megcore "
            "in a process that does not import that device's package, such as torch_npu; "
            "TORCH_DEVICE_BACKEND_AUTOLOAD=0 keeps PyTorch from importing it by itself"
        )


def _finish_work(index: int) -> None:
    """Queued work may call into Python, and a failure that nothing has raised yet gets printed."""
    if torch.megcore.is_initialized():
        torch.accelerator.synchronize(index)


def _add(device: Device) -> None:
    index = torch.ops._megcore.add(device.spec).index
    _devices.registered.append(device)
    atexit.register(_finish_work, index)


def _register_first(device: Device) -> None:
    _shims.require_release(2, 10, "a megcore device")
    # An earlier try may have loaded the adapter, and then failed to open its device.
    if not hasattr(torch.ops._megcore, "add"):
        _require_free_slot()
    shim = _shims.load("device/*.cc", libraries=("torch_cpu",), options=("-ftree-vectorize",))
    _add(device)
    # It takes names from torch.accelerator, which the allocators' older releases do not have.
    from . import _torch_module

    torch.utils.rename_privateuse1_backend(_devices.TYPE)
    torch._register_device_module(_devices.TYPE, _torch_module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    # Until something has used the device, torch.accelerator.synchronize does not wait for it.
    torch.accelerator.current_stream(0)
    _kernels.register(shim._name)
    _recurrent.register()


def register_device(spec: str | Device | None = None) -> Any:
    """Makes a megcore device one of PyTorch's, and returns the `torch.device`.

    `spec` is as for `megcore.Device`. The first device is megcore:0, the next megcore:1, and one
    that is registered already keeps its index. There can be 64. Call it while no other thread uses
    PyTorch.
    """
    # The caller may close its own object.
    device = Device(spec.spec if isinstance(spec, Device) else spec)
    with _lock:
        if not _devices.registered:
            _register_first(device)
        elif device not in _devices.registered:
            _add(device)
        return torch.device(_devices.TYPE, _devices.registered.index(device))
