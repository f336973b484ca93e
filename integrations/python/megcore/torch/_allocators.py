"""Makes PyTorch's own devices take their tensors from megcore's pools."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os

import torch

from .._device import Device
from .._library import Error, check
from . import _cuda_headers, _shims

_LOGIC = "allocator/*.cc"


def use_cpu_allocator() -> Device:
    """CPU tensors made from now on come from the pool of the device that is returned.

    Call it while no other thread uses PyTorch. Earlier tensors stay valid.
    """
    check(_shims.load("cpu_allocator.cc").megcoreTorchUseCpuAllocator())
    return Device("cpu")


def use_cuda_allocator() -> None:
    """Replaces PyTorch's CUDA allocator. Call it before anything uses CUDA.

    `torch.cuda.get_allocator_backend()` then gives "megcore". Pinned memory stays PyTorch's.

    The statistics include what the program allocates through megcore itself, and sizes are not
    rounded. The figures for small and large pools, segments, split blocks and running totals of
    bytes are 0. A snapshot has at most 4,194,304 entries of history for each GPU, and no
    annotations. The memory fraction sets the device's limit, and a fraction of 1 lifts it.

    The first call needs the CUDA runtime's headers, of PyTorch's major version of CUDA. It looks
    in pip's packages, the conda environment, CUDA_HOME, CUDA_PATH, /usr/local/cuda and
    /usr/include. It needs neither a toolkit nor a GPU.
    """
    if not torch.backends.cuda.is_built() or not torch.version.cuda:
        raise Error(f"PyTorch {torch.__version__} was built without CUDA")
    _shims.require_release(2, 10, "the CUDA allocator")
    options = _cuda_headers.options(int(torch.version.cuda.split(".")[0]))
    adapter = _shims.load("cuda_allocator.cc", _LOGIC, libraries=("c10_cuda",), options=options)
    check(adapter.megcoreTorchUseCudaAllocator())


def use_npu_allocator() -> None:
    """Replaces torch_npu's allocator. Call it before anything uses an NPU."""
    # The queue's thread may not have put an operator on its stream when the tensors are freed.
    if os.environ.get("TASK_QUEUE_ENABLE") != "0":
        raise Error(
            "start the process with TASK_QUEUE_ENABLE=0: megcore cannot see the operators that "
            "wait in torch_npu's task queue, and would release their memory too early"
        )
    _plug_into_npu()


@functools.cache
def _plug_into_npu() -> object:
    """Returns the allocator, which must be kept."""
    memory = importlib.import_module("torch_npu").npu.memory
    adapter = _shims.load("pluggable.cc", _LOGIC)
    allocator = memory.NPUPluggableAllocator(
        adapter._name, "megcoreTorchNpuAlloc", "megcoreTorchNpuFree"
    )
    hooks = allocator.allocator()
    for setter, function in {
        "set_record_stream_fn": adapter.megcoreTorchNpuRecordStream,
        "set_reset_fn": adapter.megcoreTorchNpuEmptyCache,
        "set_memory_fraction_fn": adapter.megcoreTorchNpuSetFraction,
        "set_begin_allocate_to_pool": adapter.megcoreTorchRefuseCapture,
    }.items():
        if hasattr(hooks, setter):
            getattr(hooks, setter)(ctypes.cast(function, ctypes.c_void_p).value)
    if hasattr(hooks, "set_record_stream_fn"):
        adapter.megcoreTorchNpuRecordStream(None)  # says that the hook is set
    memory.change_current_allocator(allocator)
    return allocator
