"""The installed package: DLPack with NumPy and PyTorch, and finding the core."""

from __future__ import annotations

import ctypes
import gc
import importlib.metadata
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import torch

import megcore
from megcore import _library


def live(spec: str = "cpu") -> int:
    gc.collect()
    return megcore.Device(spec).memory_stats().live_bytes


def run_python(code: str, **settings: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)


class Legacy:
    """A producer from before DLPack 1.0."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def __dlpack__(self, stream: Any = None) -> Any:
        return self.inner.__dlpack__()

    def __dlpack_device__(self) -> Any:
        return self.inner.__dlpack_device__()


class Exchange(unittest.TestCase):
    def test_numpy_and_pytorch_share_a_buffer_and_keep_it_alive(self) -> None:
        before = live()
        buffer = megcore.empty((3, 4))
        array, tensor = np.from_dlpack(buffer), torch.from_dlpack(buffer)
        self.assertEqual([array.ctypes.data, tensor.data_ptr()], [buffer.address] * 2)
        del buffer
        array[:] = 2
        del array
        self.assertEqual((tensor.sum().item(), live()), (24, before + 48))
        del tensor
        self.assertEqual(live(), before)

    def test_an_import_shares_memory_and_keeps_its_source_alive(self) -> None:
        for wrap in (lambda x: x, Legacy):
            array = np.arange(6.0)
            source = weakref.ref(array)
            buffer = megcore.from_dlpack(wrap(array))
            self.assertEqual(buffer.address, array.ctypes.data)
            del array
            self.assertEqual(torch.from_dlpack(wrap(buffer)).tolist(), [0, 1, 2, 3, 4, 5])
            self.assertIsNotNone(source())
            del buffer
            self.assertIsNone(source())

    def test_layouts_survive_the_round_trip(self) -> None:
        whole = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
        views = [whole.T, whole[::-1, 1:, ::-2], whole[:, :0], whole[1, 2, 3, ...]]
        for view in [*views, np.broadcast_to(whole[0, 0], (7, 5))]:
            with self.subTest(shape=view.shape, strides=view.strides):
                buffer = megcore.from_dlpack(view)
                back = np.from_dlpack(buffer)
                self.assertEqual((buffer.shape, buffer.dtype), (view.shape, "int16"))
                np.testing.assert_array_equal(back, view)
                if view.size:
                    self.assertEqual(back.__array_interface__, view.__array_interface__)

    def test_types_keep_their_names(self) -> None:
        for name in ("bool", "uint8", "int64", "float16", "bfloat16", "float64", "complex64"):
            tensor = torch.from_dlpack(megcore.empty(5, name))
            self.assertEqual(tensor.dtype, getattr(torch, name))
            buffer = megcore.from_dlpack(tensor[1:])
            self.assertEqual((buffer.dtype, buffer.address), (name, tensor[1:].data_ptr()))

    def test_read_only_stays_read_only(self) -> None:
        buffer = megcore.from_dlpack(np.frombuffer(b"abcd", np.uint8))
        self.assertTrue(buffer.readonly)
        self.assertFalse(np.from_dlpack(buffer).flags.writeable)
        self.assertRaises(BufferError, buffer.__dlpack__)
        self.assertRaises(megcore.Error, buffer.copy_from, np.zeros(4, np.uint8))
        copy = np.from_dlpack(buffer, copy=True)
        copy += 1
        self.assertEqual((bytes(copy), bytes(np.from_dlpack(buffer))), (b"bcde", b"abcd"))

    def test_a_capsule_that_nobody_takes_lets_go(self) -> None:
        before = live()
        capsules = [megcore.empty(8).__dlpack__(max_version=x) for x in (None, (1, 0))]
        self.assertEqual(live(), before + 64)
        del capsules
        self.assertEqual(live(), before)

    def test_a_refused_import_lets_go(self) -> None:
        array = np.zeros(4)
        source = weakref.ref(array)
        with self.assertRaisesRegex(megcore.Error, "DLPack device"):
            megcore.from_dlpack(array, "sim")
        del array
        gc.collect()
        self.assertIsNone(source())

    def test_c_code_and_python_share_handles(self) -> None:
        first = megcore.empty(6, "int32")
        second = megcore.Buffer.from_handle(first.handle, (2, 3), "int32")
        self.assertEqual((second.address, second.strides), (first.address, (3, 1)))
        self.assertRaises(megcore.Error, megcore.Buffer.from_handle, first.handle, 7, "int32")
        self.assertRaises(megcore.Error, megcore.Buffer.from_handle, 12345, 1, "int32")

    def test_data_goes_to_a_device_and_back_through_pinned_memory(self) -> None:
        source = torch.arange(12.0).reshape(3, 4).T
        on_device = megcore.empty((4, 3), device="sim")
        on_device.copy_from(source)
        pinned = megcore.empty((4, 3), device="sim", pinned=True)
        pinned.copy_from(on_device)
        self.assertTrue(torch.equal(torch.from_dlpack(pinned), source))
        self.assertRaises((BufferError, RuntimeError), np.from_dlpack, on_device)

    def test_a_copy_takes_image_patches_of_ten_dimensions(self) -> None:
        source = torch.arange(3456.0).reshape(2, 3, 2, 2, 3, 2, 2, 3, 2, 2)
        source = source.permute(0, 3, 6, 4, 7, 2, 1, 5, 9, 8)
        on_device = megcore.empty(tuple(source.shape), device="sim")
        on_device.copy_from(source)
        back = torch.zeros(source.shape)
        megcore.from_dlpack(back).copy_from(on_device)
        self.assertTrue(torch.equal(back, source))

    def test_a_buffer_keeps_its_shape_when_the_producer_changes_its_own(self) -> None:
        source = torch.arange(6).reshape(2, 3)
        buffer = megcore.from_dlpack(source)
        source.t_()
        self.assertEqual(np.from_dlpack(buffer).tolist(), [[0, 1, 2], [3, 4, 5]])

    def test_an_export_waits_for_a_declared_write(self) -> None:
        core, pointer = _library.core, ctypes.c_void_p
        buffer = megcore.empty(4, "uint8", "cpu")
        np.from_dlpack(buffer)[:] = 0
        device, queue = pointer(), pointer()

        def sleep(_user: int, status: int) -> int:
            time.sleep(0.1)
            return status

        slow = ctypes.CFUNCTYPE(ctypes.c_int, pointer, ctypes.c_int)(sleep)
        _library.check(core.megcoreOpenDevice(ctypes.byref(device), b"cpu"))
        _library.check(core.megcoreCreateAsyncComputingHandle(ctypes.byref(queue), device, 0))
        _library.check(core.megcoreUseBuffer(queue, buffer.handle, 2, None))
        _library.check(core.megcoreDispatch(queue, slow, None))
        _library.check(core.megcoreMemset(queue, pointer(buffer.address), 7, ctypes.c_size_t(4)))
        seen = np.from_dlpack(buffer).tolist()
        _library.check(core.megcoreDestroyComputingHandle(queue))
        _library.check(core.megcoreDestroyDeviceHandle(device))
        self.assertEqual(seen, [7] * 4)

    def test_cuda_memory_passes_both_ways(self) -> None:
        if "MEGCORE_CUDA_LIBRARY" not in os.environ:
            self.skipTest("needs the stand-in driver, which run.sh builds")
        # In a process of its own, since the stand-in checks for misuse and leaks at exit.
        result = run_python("""if True:
            import gc, megcore, numpy as np
            device = megcore.Device("cuda:1")
            buffer = megcore.empty(4, "int64", device)
            buffer.copy_from(np.arange(4))
            again = megcore.from_dlpack(buffer)
            assert again.address == buffer.address and again.__dlpack_device__() == (2, 1)
            host = np.zeros(4, np.int64)
            megcore.from_dlpack(host).copy_from(again)
            print(host)
            capsule = megcore.from_dlpack(host).__dlpack__(dl_device=(2, 1))
            assert device.memory_stats().live_bytes == 2 * host.nbytes
            del buffer, again, device, capsule
            del megcore._context._named["cuda:1"]
            gc.collect()
        """)
        self.assertEqual((result.stdout, result.stderr, result.returncode), ("[0 1 2 3]\n", "", 0))

    def test_bad_arguments_are_named(self) -> None:
        buffer = megcore.empty(4)
        cases: list[tuple[type[Exception], str, Any]] = [
            (ValueError, "dtype 'float'", lambda: megcore.empty(1, "float")),
            (ValueError, "negative", lambda: megcore.empty((-2, -2))),
            (ValueError, "too large", lambda: megcore.empty((1 << 40, 1 << 40))),
            (MemoryError, "out of device memory", lambda: megcore.empty(1 << 50)),
            (megcore.Error, "nonesuch", lambda: megcore.Device("nonesuch")),
            (ValueError, "limit_bytes", lambda: buffer.device.set_memory_limit(-1)),
            (TypeError, "list", lambda: megcore.from_dlpack([1])),  # type: ignore[arg-type]
            (ValueError, "float64", lambda: buffer.copy_from(np.zeros(4))),
            (BufferError, "not on", lambda: buffer.__dlpack__(dl_device=(10, 0))),
            (TypeError, "pickled", lambda: pickle.dumps(buffer)),
        ]
        for error, text, action in cases:
            with self.subTest(text), self.assertRaisesRegex(error, text):
                action()

    def test_the_manuals_example_runs(self) -> None:
        names = runpy.run_path(str(Path(__file__).with_name("dlpack_sample.py")))
        self.assertEqual(names["on_device"].shape, (3, 2))

    def test_exit_with_live_tensors_is_clean(self) -> None:
        result = run_python("""if True:
            import megcore, numpy as np
            ours = np.from_dlpack(megcore.empty(4))
            theirs = np.from_dlpack(megcore.from_dlpack(np.ones(4)))
            capsule = megcore.empty(4, device="sim").__dlpack__()
        """)
        self.assertEqual((result.stderr, result.returncode), ("", 0))


class OneCore(unittest.TestCase):
    def test_the_package_has_the_cores_version_and_headers(self) -> None:
        self.assertEqual(importlib.metadata.version("megcore"), megcore.version())
        self.assertTrue((megcore.include_dir() / "megcore.h").exists())

    def test_a_library_loaded_later_finds_ours(self) -> None:
        self.assertEqual(ctypes.CDLL("libmegcore.so.0")._handle, megcore._library.core._handle)

    def test_a_core_that_is_loaded_or_named_is_the_only_one(self) -> None:
        report = """import megcore
megcore.empty(1)
mapped = {x.split()[-1] for x in open("/proc/self/maps") if "libmegcore.so" in x}
print(megcore.library_path(), *mapped)"""
        with tempfile.TemporaryDirectory() as folder:
            other = os.path.realpath(shutil.copy(megcore.library_path(), folder))
            for setting in ("LD_PRELOAD", "MEGCORE_LIBRARY"):
                result = run_python(report, **{setting: other})
                self.assertEqual(result.stdout.split(), [other] * 2, result.stderr)

    def test_a_wrong_library_is_named(self) -> None:
        for path in ("/nonexistent.so", "libm.so.6"):
            self.assertIn(
                "MEGCORE_LIBRARY", run_python("import megcore", MEGCORE_LIBRARY=path).stderr
            )
