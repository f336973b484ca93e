"""The native operator of docs/pytorch.md, which operators_test.py runs."""

import ctypes

import megcore.torch
import torch

import megcore

SOURCE = """
kernel void relu(global float* y, ulong y_at, global const float* x, ulong x_at, ulong count) {
  const size_t i = get_global_id(0);
  if (i >= count) return;
  const float value = x[x_at / 4 + i];
  y[y_at / 4 + i] = value < 0 ? 0 : value;
}
"""
chip = megcore.Device("opencl")
device = megcore.torch.register_device(chip)
module = chip.load_module("opencl-c", SOURCE)


@megcore.torch.register_operator(torch.ops.aten.relu.default)
def relu(queue, x):
    if queue.device != chip or x.dtype != torch.float32:
        return NotImplemented
    x = x.contiguous()
    y = torch.empty_like(x)
    arguments = megcore.writes(y), megcore.reads(x), ctypes.c_uint64(x.numel())
    queue.launch(module.function("relu"), (x.numel() + 63) // 64, 64, *arguments)
    return y


print(torch.tensor([-1.0, 2.0], device=device).relu().tolist())
