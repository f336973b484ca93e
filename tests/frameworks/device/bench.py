"""Times an upload, a download and an allocation from PyTorch, and the C calls that do the same.

The two take turns on one queue and the same memory, and each figure is a median.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from ctypes import c_size_t, c_void_p
from pathlib import Path
from typing import Any, Callable

import megcore.torch
import torch

import megcore

ROUNDS = 31
UPLOAD, DOWNLOAD = 1, 2
SIZES = {"4 KiB": 4 << 10, "1 MiB": 1 << 20, "64 MiB": 64 << 20}

Loop = Callable[[int], object]


def load_baseline() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as work:
        source, library = Path(__file__).with_suffix(".c"), Path(work, "bench.so")
        options = ["-O2", "-shared", "-fPIC", f"-I{megcore.include_dir()}", "-o", str(library)]
        command = [os.environ.get("CC", "cc"), source, megcore.library_path(), *options]
        subprocess.run(list(map(str, command)), check=True)
        return ctypes.CDLL(str(library))


def in_c(function: Any, *arguments: Any) -> Loop:
    def loop(count: int) -> None:
        if function(*arguments, count) != 0:
            raise RuntimeError("a C call has failed")

    return loop


def in_python(function: Any, *arguments: Any, **named: Any) -> Loop:
    def loop(count: int) -> None:
        for _ in range(count):
            function(*arguments, **named)

    return loop


def microseconds(count: int, *loops: Loop) -> list[float]:
    samples: list[list[float]] = [[] for _ in loops]
    for _ in range(ROUNDS):
        for loop, taken in zip(loops, samples):
            start = time.perf_counter()
            loop(count)
            taken.append((time.perf_counter() - start) / count * 1e6)
    return [statistics.median(taken) for taken in samples]


def row(name: str, count: int, in_torch: Loop, baseline: Loop, on_cpu: Loop) -> None:
    ours, theirs, floor = microseconds(count, in_torch, baseline, on_cpu)
    print(f"{name:18} {ours:10.2f} {theirs:10.2f} {ours / theirs:7.2f} {floor:12.2f}")


def measure(spec: str, baseline: ctypes.CDLL) -> None:
    device = megcore.torch.register_device(spec)
    queue = c_void_p(megcore.torch.current_queue(device).handle)
    print(f"{spec:18} {'PyTorch us':>10} {'C us':>10} {'ratio':>7} {'CPU alone us':>12}")
    for name, size in SIZES.items():
        host = torch.randint(256, (size,), dtype=torch.uint8)
        there, on_cpu = host.to(device), in_python(host.clone().copy_, host)
        count = min(1000, max(1, (32 << 20) // size))
        for way, kind, dst, src in (
            ("upload", UPLOAD, there, host),
            ("download", DOWNLOAD, host, there),
        ):
            ends = c_void_p(dst.data_ptr()), c_void_p(src.data_ptr())
            calls = in_c(baseline.copy_pageable, queue, *ends, c_size_t(size), kind)
            row(f"{way} {name}", count, in_python(dst.copy_, src), calls, on_cpu)
    ours, on_cpu = (in_python(torch.empty, 1024, device=x) for x in (device, torch.device("cpu")))
    row(
        "allocation 4 KiB",
        5000,
        ours,
        in_c(baseline.allocate_and_free, queue, c_size_t(4096)),
        on_cpu,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="+", metavar="SPEC")
    baseline = load_baseline()
    for spec in parser.parse_args().specs:
        measure(spec, baseline)


if __name__ == "__main__":
    main()
