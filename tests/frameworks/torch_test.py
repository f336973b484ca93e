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
from megcore.torch import _cuda_headers, _shims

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
        with self.assertRaisesRegex(torch.cuda.OutOfMemoryError, "can't allocate memory.*128 MiB"):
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


class CudaAllocator(unittest.TestCase):
    """This PyTorch has no CUDA, but has its headers. allocator_test.cc runs the logic."""

    def test_cuda_is_refused_without_a_cuda_build(self) -> None:
        if torch.backends.cuda.is_built():
            self.skipTest("this PyTorch has CUDA")
        with self.assertRaisesRegex(megcore.Error, "without CUDA"):
            megcore.torch.use_cuda_allocator()

    def test_the_subclass_compiles_and_overrides_what_differs_between_releases(self) -> None:
        if _shims.release() < (2, 10):
            self.skipTest("this PyTorch is too old")
        headers = _cuda_headers.options(int((torch.version.cuda or "13").split(".")[0]))
        options = [*_shims._compile_options(), *headers, "-fsyntax-only", "-Wall", "-Wextra"]
        options += ["-Werror", "-Wsuggest-override", "-Wno-error=suggest-override"]
        # As one source, like the package, so that private names must not clash.
        options += [f"-include{x}" for x in _shims._SOURCES.glob("allocator/*.cc")]
        command = ["g++", *options, str(_shims._SOURCES / "cuda_allocator.cc")]
        result = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr)
        # The compiler itself insists on the others, which are pure.
        for name in ("createOrIncrefPool", "setUseOnOOM"):
            self.assertRegex(result.stderr, rf"::{name}\(.*can be marked override")


class CudaHeaders(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name)

    def install(self, name: str, version: int | None, has_crt: bool) -> str:
        folder = self.root / name
        (folder / "crt").mkdir(parents=True)
        if version:
            (folder / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")
        if has_crt:
            (folder / "crt/host_config.h").touch()
        return f"-isystem{folder}"

    def find(self, major: int) -> list[str]:
        with mock.patch.object(sys, "path", [str(self.root)]):
            ours = [x for x in _cuda_headers._folders() if self.root in x.parents]
        with mock.patch.object(_cuda_headers, "_folders", return_value=ours):
            return list(_cuda_headers.options(major)[1:])

    def test_wheels_serve_without_a_toolkit(self) -> None:
        runtime_12 = self.install("nvidia/cuda_runtime/include", 12080, False)
        with self.assertRaisesRegex(megcore.Error, "crt/host_config.h.*nvidia-cuda-nvcc-cu12"):
            self.find(12)
        triton = self.install("triton/backends/nvidia/include", 12080, True)
        self.assertEqual(self.find(12), [runtime_12, triton])
        with self.assertRaisesRegex(megcore.Error, "cuda_runtime_api.h of CUDA 13"):
            self.find(13)
        runtime_13 = self.install("nvidia/cu13/include", 13000, True)
        self.assertEqual(self.find(13), [runtime_13])

    def test_a_toolkit_is_found_by_its_variable(self) -> None:
        toolkit = self.install("toolkit/include", 13000, True)
        with mock.patch.dict(os.environ, CUDA_HOME=str(self.root / "toolkit")):
            self.assertEqual(self.find(13), [toolkit])


class NpuAllocator(unittest.TestCase):
    """There is no torch_npu here. pluggable_test.cc runs the functions themselves."""

    def test_the_task_queue_is_refused(self) -> None:
        queue_on = mock.patch.dict(os.environ, TASK_QUEUE_ENABLE="1")
        with queue_on, self.assertRaisesRegex(megcore.Error, "TASK_QUEUE_ENABLE=0"):
            megcore.torch.use_npu_allocator()

    def test_torch_npu_gets_the_pair(self) -> None:
        memory = mock.Mock()
        module = types.SimpleNamespace(npu=types.SimpleNamespace(memory=memory))
        queue_off = mock.patch.dict(os.environ, TASK_QUEUE_ENABLE="0")
        with queue_off, mock.patch.dict(sys.modules, torch_npu=module):
            megcore.torch.use_npu_allocator()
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
