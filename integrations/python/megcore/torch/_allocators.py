"""Makes PyTorch's own devices take their tensors from megcore's pools."""

from __future__ import annotations

import ctypes
import importlib
import os
from typing import Any

import torch

from .._device import Device
from .._library import Error, check
from . import _shims

_plugged: dict[str, object] = {}


def use_cpu_allocator() -> Device:
    """CPU tensors made from now on come from the pool of the device that is returned.

    Call it while no other thread uses PyTorch. Earlier tensors stay valid.
    """
    check(_shims.load("cpu_allocator.cc").megcoreTorchUseCpuAllocator())
    return Device("cpu")


def use_cuda_allocator() -> None:
    """Replaces PyTorch's CUDA allocator. Call it before anything uses CUDA."""
    if not torch.backends.cuda.is_built() or torch.version.hip:
        raise Error(f"PyTorch {torch.__version__} was built without CUDA")
    memory = torch.cuda.memory
    _plug("Cuda", memory.CUDAPluggableAllocator, memory.change_current_allocator)


def use_npu_allocator() -> None:
    """Replaces torch_npu's allocator. Call it before anything uses an NPU."""
    # The queue's thread may not have put an operator on its stream when the tensors are freed.
    if os.environ.get("TASK_QUEUE_ENABLE") != "0":
        raise Error(
            "start the process with TASK_QUEUE_ENABLE=0: megcore cannot see the operators that "
            "wait in torch_npu's task queue, and would release their memory too early"
        )
    memory = importlib.import_module("torch_npu").npu.memory
    _plug("Npu", memory.NPUPluggableAllocator, memory.change_current_allocator)


def _plug(vendor: str, create: Any, change_current: Any) -> None:
    if vendor in _plugged:
        return
    shim, prefix = _shims.load("pluggable.cc"), f"megcoreTorch{vendor}"
    allocator = create(shim._name, f"{prefix}Alloc", f"{prefix}Free")
    hooks = allocator.allocator()
    if not hasattr(hooks, "set_record_stream_fn"):
        raise Error("this release does not tell a pluggable allocator of record_stream")
    for setter, function in {
        "set_record_stream_fn": f"{prefix}RecordStream",
        "set_reset_fn": f"{prefix}EmptyCache",
        "set_memory_fraction_fn": f"{prefix}SetFraction",
        "set_begin_allocate_to_pool": "megcoreTorchRefuseCapture",
    }.items():
        if hasattr(hooks, setter):
            getattr(hooks, setter)(ctypes.cast(shim[function], ctypes.c_void_p).value)
    change_current(allocator)
    _plugged[vendor] = allocator
