"""The DLPack example of docs/python.md, which package_test.py runs."""

import numpy
import torch

import megcore

buffer = megcore.empty((2, 3), "float32")
array = numpy.from_dlpack(buffer)
tensor = torch.from_dlpack(buffer)
array[:] = 1
assert tensor.sum() == 6

transposed = megcore.from_dlpack(tensor.T)
assert transposed.address == buffer.address

on_device = megcore.empty((3, 2), "float32", "sim")
on_device.copy_from(transposed)
