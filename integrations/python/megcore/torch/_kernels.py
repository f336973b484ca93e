"""The operators that megcore itself runs as device code: float32 sums and matrix products.

They show the way for a vendor's own, and are plain rather than fast.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import torch

from .. import Device, Function, Queue, reads, writes
from ._operators import register_operator

# integrations/torch/device/kernels.cc has the same two in the host format.
_OPENCL_C = """
kernel void add(global char* out, ulong out_at, global const char* a, ulong a_at,
                global const char* b, ulong b_at, float alpha, ulong count) {
  const size_t i = get_global_id(0);
  if (i >= count) return;
  ((global float*)(out + out_at))[i] =
      ((global const float*)(a + a_at))[i] + alpha * ((global const float*)(b + b_at))[i];
}

kernel void matmul(global char* out, ulong out_at, global const char* a, ulong a_at,
                   global const char* b, ulong b_at,
                   ulong rows, ulong inner, ulong columns, ulong count) {
  const size_t i = get_global_id(0), row = i / columns;
  if (i >= count) return;
  global const float* x = (global const float*)(a + a_at) + row * inner;
  global const float* y =
      (global const float*)(b + b_at) + row / rows * inner * columns + i % columns;
  float sum = 0;
  for (size_t k = 0; k < inner; ++k) sum += x[k] * y[k * columns];
  ((global float*)(out + out_at))[i] = sum;
}
"""


def _overlap(a: Any, b: Any) -> bool:
    return bool(a.data_ptr() < b.data_ptr() + b.nbytes and b.data_ptr() < a.data_ptr() + a.nbytes)


def _are_plain(out: Any, *inputs: Any) -> bool:
    """Anything else is left to the CPU's kernel, which also has the words for each mistake."""
    return out.is_contiguous() and all(
        isinstance(x, torch.Tensor)
        and x.device == out.device
        and x.dtype == torch.float32
        and x.numel() > 0
        and not x.is_neg()
        for x in (out, *inputs)
    )


def _expands_to(x: Any, out: Any) -> bool:
    sizes = zip(reversed(x.shape), reversed(out.shape))
    return bool(x.dim() <= out.dim()) and all(size in (1, wanted) for size, wanted in sizes)


class _Kernels:
    def __init__(self, host_module: str) -> None:
        self._host_module = host_module
        self._function = functools.cache(self._look_up)
        self._module = functools.cache(self._load)

    def _load(self, device: Device) -> Any:
        if "host" in device.code_formats:
            return device.load_module("host", path=self._host_module)
        if "opencl-c" in device.code_formats:
            return device.load_module("opencl-c", _OPENCL_C)
        return None

    def _look_up(self, device: Device, name: str) -> tuple[Function, int]:
        function = self._module(device).function(name)
        return function, function.info.max_threads

    def _launch(self, queue: Queue, name: str, out: Any, *arguments: Any) -> Any:
        """With a thread for each element of `out`."""
        function, threads = self._function(queue.device, name)
        count = out.numel()
        grid = (count + threads - 1) // threads
        queue.launch(function, grid, threads, writes(out), *arguments, ctypes.c_uint64(count))
        return out

    def add(self, queue: Queue, a: Any, b: Any, *, alpha: Any = 1, out: Any) -> Any:
        if not (
            self._module(queue.device) and type(alpha) in (int, float) and _are_plain(out, a, b)
        ):
            return NotImplemented
        if not (out.shape in (a.shape, b.shape) and _expands_to(a, out) and _expands_to(b, out)):
            return NotImplemented
        a, b = (x.expand(out.shape).contiguous() for x in (a, b))
        if any(_overlap(out, x) and x.data_ptr() != out.data_ptr() for x in (a, b)):
            return NotImplemented
        return self._launch(queue, "add", out, reads(a), reads(b), ctypes.c_float(alpha))

    def matmul(self, rank: int, queue: Queue, a: Any, b: Any, *, out: Any) -> Any:
        if not (self._module(queue.device) and _are_plain(out, a, b) and a.dim() == rank):
            return NotImplemented
        *batch, rows, inner = a.shape
        if b.shape[:-1] != (*batch, inner) or out.shape != (*batch, rows, b.shape[-1]):
            return NotImplemented
        a, b = a.contiguous(), b.contiguous()
        if _overlap(out, a) or _overlap(out, b):
            return NotImplemented
        sizes = map(ctypes.c_uint64, (rows, inner, b.shape[-1]))
        return self._launch(queue, "matmul", out, reads(a), reads(b), *sizes)


def register(host_module: str) -> None:
    """PyTorch builds the other forms of each, such as `add` and `add_`, on the one with `out`."""
    kernels, aten = _Kernels(host_module), torch.ops.aten
    register_operator(aten.add.out)(kernels.add)
    register_operator(aten.mm.out)(functools.partial(kernels.matmul, 2))
    register_operator(aten.bmm.out)(functools.partial(kernels.matmul, 3))
