"""Strided copies beside PyTorch's `copy_`, on one stream and the same tensors.

Usage: torch_layouts.py DEVICE [LAYOUTS_FILE]
"""

from __future__ import annotations

import ast
import ctypes
import statistics
import sys
import time
from pathlib import Path
from typing import Any, Callable

import torch
from megcore._abi import StridedCopy
from megcore._library import check, core

import megcore

SKIPPED = 77
UPLOAD, WITHIN = 1, 3
TYPES = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def read_layouts(path: Path) -> Any:
    rows = "".join(line for line in path.read_text().splitlines() if line.startswith("{"))
    return ast.literal_eval("[" + rows.replace("{", "[").replace("}", "]") + "]")


def describe(dst: torch.Tensor, src: torch.Tensor) -> StridedCopy:
    size = dst.element_size()
    return StridedCopy(
        dst=dst.data_ptr(),
        src=src.data_ptr(),
        kind=WITHIN if src.device == dst.device else UPLOAD,
        elementSize=size,
        rank=dst.dim(),
        shape=tuple(dst.shape),
        dstStrides=tuple(size * stride for stride in dst.stride()),
        srcStrides=tuple(size * stride for stride in src.stride()),
    )


class Bench:
    def __init__(self, device: megcore.Device, place: str) -> None:
        self.place = place
        self.computing = ctypes.c_void_p()
        owner = ctypes.c_void_p(device.handle)
        if place == "cpu":
            check(core.megcoreCreateComputingHandle(ctypes.byref(self.computing), owner, 0))
            return
        self.stream = torch.cuda.Stream(place)
        torch.cuda.set_stream(self.stream)
        native = (ctypes.c_void_p * 2)(None, self.stream.cuda_stream)
        check(
            core.megcoreCreateComputingHandleWithNativeQueue(
                ctypes.byref(self.computing), owner, 0, native
            )
        )

    def seconds(self, work: Callable[[], object], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        check(core.megcoreSynchronize(self.computing))
        return time.perf_counter() - start

    def speedup(self, name: str, src: torch.Tensor) -> float:
        dst = torch.full(src.shape, 127, dtype=src.dtype, device=self.place)
        copy = describe(dst, src)

        def ours() -> None:
            check(core.megcoreCopyStrided(self.computing, ctypes.byref(copy)))

        self.seconds(ours, 1)
        if not torch.equal(dst, src.to(self.place)):
            sys.exit(f"{name} gave wrong bytes")
        repeats = 8 if src.is_cuda else 1
        return statistics.median(
            self.seconds(lambda: dst.copy_(src), repeats) / self.seconds(ours, repeats)
            for _ in range(5)
        )


def main() -> None:
    on_gpu = sys.argv[1].startswith("cuda")
    if on_gpu and not torch.backends.cuda.is_built():
        print(f"PyTorch {torch.__version__} was built without CUDA")
        sys.exit(SKIPPED)
    device = megcore.Device(sys.argv[1])
    bench = Bench(device, f"cuda:{device.ordinal}" if on_gpu else "cpu")
    path = Path(sys.argv[2]) if sys.argv[2:] else Path(__file__).with_name("cuda_layouts.inc")
    for name, is_upload, size, shape, order, first, count in read_layouts(path):
        whole = torch.randint(120, shape, dtype=TYPES[size], device=bench.place)
        whole = whole.cpu() if is_upload else whole
        view = (whole.narrow(-1, first, count) if count else whole).permute(order)
        speedup = bench.speedup(name, view)
        verdict = "met" if speedup > 1 else "missed"
        # As a row of Google Benchmark, which is what steps.sh reads.
        print(f"PyTorch/{name}/real_time speedup={speedup:.2f} target {verdict}: ahead of PyTorch")
    check(core.megcoreDestroyComputingHandle(bench.computing))


if __name__ == "__main__":
    main()
