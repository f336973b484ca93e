"""The allocators, in the real PyTorch."""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import types
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import megcore.torch
import torch
from megcore.torch import _shims

import megcore

MIB = 1 << 20


class CpuAllocator(unittest.TestCase):
    device: megcore.Device
    earlier: Any

    @classmethod
    def setUpClass(cls) -> None:
        # oneDNN keeps memory from the raw interface across the change.
        cls.earlier = [torch.ones(MIB), torch.ones(MIB).to_mkldnn()]
        cls.device = megcore.torch.use_cpu_allocator()

    def live(self) -> int:
        return self.device.memory_stats().live_bytes

    def test_tensors_come_from_the_pool_and_go_back(self) -> None:
        megcore.torch.use_cpu_allocator()
        before = self.live()
        for size in (0, 1, 100, 5000, 3 * MIB):
            tensor = torch.zeros(size, dtype=torch.uint8)
            self.assertEqual(self.live(), before + size)
            self.assertEqual(tensor.data_ptr() % 64, 0)
            del tensor
        blocked = torch.ones(MIB).to_mkldnn()
        self.assertGreaterEqual(self.live(), before + 4 * MIB)
        del blocked
        self.assertEqual(self.live(), before)

    def test_earlier_tensors_stay_valid(self) -> None:
        self.assertEqual([x.to_dense().sum() for x in self.earlier], [MIB, MIB])
        self.earlier[0].resize_(2 * MIB)
        self.earlier.clear()
        self.assertNotIn(b"megcoreFree", megcore._library.core.megcoreGetLastError())

    def test_a_lazy_clone_is_copied_on_write(self) -> None:
        original = torch.arange(1000)
        clone = torch._lazy_clone(original)
        clone += 1
        self.assertEqual((original[-1], clone[-1]), (999, 1000))

    def test_a_limit_raises_pytorchs_error(self) -> None:
        self.addCleanup(self.device.set_memory_limit, 0)
        self.device.set_memory_limit(self.live() + 64 * MIB)
        with self.assertRaisesRegex(torch.cuda.OutOfMemoryError, "requested 128 MiB"):
            torch.empty(32 * MIB)
        self.assertEqual(torch.ones(MIB).sum(), MIB)

    def test_the_profiler_sees_allocations(self) -> None:
        with torch.profiler.profile(profile_memory=True) as profile:
            torch.empty(MIB)
        self.assertIn(4 * MIB, [event.cpu_memory_usage for event in profile.events()])

    def test_workers_fork_while_other_threads_allocate(self) -> None:
        def churn() -> None:
            while not done:
                torch.empty(10_000)

        done = False
        rows = torch.utils.data.TensorDataset(torch.arange(64))
        loader = torch.utils.data.DataLoader(
            rows, batch_size=8, num_workers=2, multiprocessing_context="fork", timeout=120
        )
        with ThreadPoolExecutor() as pool:
            churning = pool.submit(churn)
            try:
                totals = [sum(int(batch.sum()) for (batch,) in loader) for _ in range(3)]
            finally:
                done = True
        churning.result()
        self.assertEqual(totals, [2016] * 3)

    def test_training_reaches_the_same_loss(self) -> None:
        def train(options: list[str]) -> Any:
            program = [sys.executable, str(Path(__file__).with_name("training.py")), "test"]
            # Two OpenMP teams that spin would fight over a small machine.
            settings = dict(os.environ, OMP_NUM_THREADS="2", OMP_WAIT_POLICY="passive")
            output = subprocess.check_output(program + options, input=b"30\n", env=settings)
            return json.loads(output)

        with ThreadPoolExecutor() as pool:
            plain, pooled = pool.map(train, [[], ["--megcore"]])
        self.assertEqual(pooled["losses"], plain["losses"])
        self.assertLess(pooled["losses"][-1], pooled["losses"][0] / 4)
        self.assertGreater(pooled["pool"]["allocations"], 3000)


class PluggableAllocators(unittest.TestCase):
    """This PyTorch has no accelerator; pluggable_test.cc runs the functions themselves."""

    def test_cuda_is_refused_without_a_cuda_build(self) -> None:
        if torch.backends.cuda.is_built():
            self.skipTest("this PyTorch has CUDA")
        with self.assertRaisesRegex(megcore.Error, "without CUDA"):
            megcore.torch.use_cuda_allocator()

    def test_the_task_queue_is_refused(self) -> None:
        queue_on = mock.patch.dict(os.environ, TASK_QUEUE_ENABLE="1")
        with queue_on, self.assertRaisesRegex(megcore.Error, "TASK_QUEUE_ENABLE=0"):
            megcore.torch.use_npu_allocator()

    def test_pytorchs_loader_gets_the_pair_and_the_hooks(self) -> None:
        native = mock.Mock()
        binding = mock.patch.multiple(
            torch._C,
            create=True,
            _cuda_customAllocator=native.create,
            _cuda_changeCurrentAllocator=native.change,
        )
        with binding, mock.patch("torch.backends.cuda.is_built", return_value=True):
            megcore.torch.use_cuda_allocator()
            megcore.torch.use_cuda_allocator()

        def address(name: str) -> int | None:
            function = _shims.load("pluggable.cc")[f"megcoreTorch{name}"]
            return ctypes.cast(function, ctypes.c_void_p).value

        allocator = native.create.return_value
        native.create.assert_called_once_with(address("CudaAlloc"), address("CudaFree"))
        allocator.set_record_stream_fn.assert_called_once_with(address("CudaRecordStream"))
        allocator.set_begin_allocate_to_pool.assert_called_once_with(address("RefuseCapture"))
        allocator.set_reset_fn.assert_called_once_with(address("CudaEmptyCache"))
        allocator.set_memory_fraction_fn.assert_called_once_with(address("CudaSetFraction"))
        native.change.assert_called_once_with(allocator)

    def test_torch_npu_gets_the_pair(self) -> None:
        memory = mock.Mock()
        module = types.SimpleNamespace(npu=types.SimpleNamespace(memory=memory))
        queue_off = mock.patch.dict(os.environ, TASK_QUEUE_ENABLE="0")
        with queue_off, mock.patch.dict(sys.modules, torch_npu=module):
            megcore.torch.use_npu_allocator()
        path, *names = memory.NPUPluggableAllocator.call_args.args
        self.assertEqual(names, ["megcoreTorchNpuAlloc", "megcoreTorchNpuFree"])
        self.assertTrue(all(hasattr(ctypes.CDLL(path), name) for name in names))
        memory.change_current_allocator.assert_called_once()
        hooks = memory.NPUPluggableAllocator.return_value.allocator.return_value
        for setter in ("set_record_stream_fn", "set_reset_fn", "set_memory_fraction_fn"):
            getattr(hooks, setter).assert_called_once()


class Compiling(unittest.TestCase):
    def test_a_missing_or_failing_compiler_is_named(self) -> None:
        for compiler, message in [("no-such-compiler", "set CXX"), ("false", "cannot build")]:
            with tempfile.TemporaryDirectory() as cache:
                settings = mock.patch.dict(os.environ, CXX=compiler, XDG_CACHE_HOME=cache)
                with settings, self.assertRaisesRegex(megcore.Error, message):
                    _shims.load.__wrapped__("cpu_allocator.cc")
                self.assertEqual(list(Path(cache).rglob("*.so")), [])
