"""A CUDA build of PyTorch on megcore's allocator. Usage: torch_check.py DEVICE"""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import unittest

import megcore.torch
import torch

import megcore

SKIPPED = 77
MIB = 1 << 20


def losses_on(place: str) -> list[float]:
    """Batches of many sizes, so that the pool splits and reuses its blocks."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 256)]
    model = torch.nn.Sequential(*layers).to(place, torch.float64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for step in range(20):
        batch = torch.randn(16 + step * 37 % 500, 256).to(place, torch.float64)
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


class CudaAllocator(unittest.TestCase):
    device: megcore.Device

    @classmethod
    def setUpClass(cls) -> None:
        megcore.torch.use_cuda_allocator()
        cls.device = megcore.Device(sys.argv[1])
        torch.cuda.set_device(cls.device.ordinal)

    def test_tensors_come_from_the_pool_and_go_back(self) -> None:
        before = self.device.memory_stats().live_bytes
        tensor = torch.ones(MIB, device="cuda")
        self.assertEqual(self.device.memory_stats().live_bytes, before + 4 * MIB)
        del tensor
        self.assertEqual(self.device.memory_stats().live_bytes, before)

    def test_training_gives_the_losses_of_the_cpu(self) -> None:
        for on_gpu, on_cpu in zip(losses_on("cuda"), losses_on("cpu")):
            self.assertAlmostEqual(on_gpu, on_cpu)

    def test_a_program_goes_on_after_running_out_of_memory(self) -> None:
        with self.assertRaises(torch.cuda.OutOfMemoryError):
            torch.empty(1 << 44, dtype=torch.uint8, device="cuda")
        self.assertEqual(torch.ones(100, device="cuda").sum().item(), 100)

    def test_memory_that_another_stream_reads_is_not_reused(self) -> None:
        side = torch.cuda.Stream()
        source = torch.full((MIB,), 7.0, device="cuda")
        seen = torch.zeros(MIB, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(500_000_000)
            seen.copy_(source)
        source.record_stream(side)
        del source
        torch.full((MIB,), -1.0, device="cuda")
        torch.cuda.synchronize()
        self.assertTrue(seen.eq(7).all().item())

    def test_dlpack_and_the_transpose_kernel_agree_with_pytorch(self) -> None:
        turned = torch.randn(300, 500, device="cuda").T
        buffer = megcore.empty((500, 300), "float32", self.device)
        buffer.copy_from(turned)
        self.assertTrue(torch.equal(torch.from_dlpack(buffer), turned))


if __name__ == "__main__":
    if not torch.backends.cuda.is_built():
        print(f"PyTorch {torch.__version__} was built without CUDA")
        sys.exit(SKIPPED)
    compiler = shlex.split(os.environ.get("CXX") or "c++")[0]
    if shutil.which(compiler) is None:
        print(f"there is no C++ compiler '{compiler}'")
        sys.exit(SKIPPED)
    print(f"PyTorch {torch.__version__}")
    unittest.main(argv=sys.argv[:1], verbosity=2)
