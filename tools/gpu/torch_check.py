"""A CUDA build of PyTorch on megcore's allocator. Usage: torch_check.py DEVICE [HABIT...]

Each habit runs in a process of its own, so that one which crashes, hangs or spoils a capture hides
no other.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor, as_completed

import megcore.torch
import torch
from torch_habits import HABITS

import megcore

SKIPPED = 77
HABIT_SECONDS = 100
# Each has a context on the GPU.
MAX_PROCESSES = 8


def practise(device: str, name: str) -> int:
    megcore.torch.use_cuda_allocator()
    torch.cuda.set_device(megcore.Device(device).ordinal)
    try:
        HABITS[name]()
    except unittest.SkipTest as reason:
        print(reason)
        return SKIPPED
    torch.cuda.synchronize()
    return 0


def verdict(device: str, name: str) -> str:
    """steps.sh collects the lines that begin with "FAIL:"."""
    command = [sys.executable, __file__, device, name]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=HABIT_SECONDS)
    except subprocess.TimeoutExpired:
        return f"FAIL: {name} did not end within {HABIT_SECONDS} s"
    if done.returncode == SKIPPED:
        return f"skipped: {name}, since {done.stdout.strip()}"
    if done.returncode != 0:
        return f"FAIL: {name} ended with status {done.returncode}\n{done.stderr}"
    return f"ok: {name}"


def missing() -> str | None:
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA"
    if torch.__version__ < "2.10":
        return f"PyTorch {torch.__version__} is older than 2.10"
    compiler = shlex.split(os.environ.get("CXX") or "c++")[0]
    return None if shutil.which(compiler) else f"there is no C++ compiler '{compiler}'"


def main(device: str, *names: str) -> int:
    if unknown := set(names) - set(HABITS):
        sys.exit(f"no habit {', '.join(unknown)}; there are {', '.join(HABITS)}")
    if reason := missing():
        print(reason)
        return SKIPPED
    if len(names) == 1:
        return practise(device, names[0])
    print(f"PyTorch {torch.__version__}")
    megcore.torch.use_cuda_allocator()  # compiles the adapter, outside the habits' time
    failed = False
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MAX_PROCESSES)) as pool:
        for done in as_completed(pool.submit(verdict, device, name) for name in names or HABITS):
            print(done.result(), flush=True)
            failed |= done.result().startswith("FAIL")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
