"""The Python package on a CUDA device, with NumPy alone. Usage: python_check.py DEVICE"""

from __future__ import annotations

import gc
import sys
import unittest
from typing import Any

import numpy as np

import megcore


def download(buffer: megcore.Buffer) -> Any:
    array = np.zeros(buffer.shape, buffer.dtype)
    megcore.from_dlpack(array).copy_from(buffer)
    return array


class Buffers(unittest.TestCase):
    def setUp(self) -> None:
        self.device = megcore.Device(sys.argv[1])
        self.addCleanup(delattr, self, "device")

    def test_layouts_go_up_and_come_back(self) -> None:
        cube = np.arange(24 * 40 * 56, dtype=np.int32).reshape(24, 40, 56)
        for view in (cube, cube.transpose(2, 0, 1), cube[::2, 1:, ::3], cube[:, ::-1]):
            with self.subTest(strides=view.strides):
                buffer = megcore.empty(view.shape, "int32", self.device)
                buffer.copy_from(view)
                np.testing.assert_array_equal(download(buffer), view)

    def test_dlpack_shares_device_memory(self) -> None:
        buffer = megcore.empty(1000, "int64", self.device)
        shared = megcore.from_dlpack(buffer)
        buffer.copy_from(np.arange(1000))
        self.assertEqual(shared.address, buffer.address)
        np.testing.assert_array_equal(download(shared), np.arange(1000))

    def test_memory_runs_out_and_comes_back(self) -> None:
        gc.collect()
        before = self.device.memory_stats().live_bytes
        with self.assertRaises(MemoryError):
            megcore.empty(1 << 44, "uint8", self.device)
        buffer = megcore.empty(64 << 20, "uint8", self.device)
        self.assertEqual(self.device.memory_stats().live_bytes, before + (64 << 20))
        del buffer
        self.assertEqual(self.device.memory_stats().live_bytes, before)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
