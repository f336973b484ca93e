"""What the tests of the package's objects share."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, no-check-untyped-defs

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import numpy as np
from megcore._library import check, core

import megcore

HERE = Path(__file__).resolve().parent
# An open device keeps its options, so each set of them has an ordinal of its own.
SPECS = ["cpu", "sim", "sim:1,opaque"]


def download(buffer):
    return np.from_dlpack(buffer, device="cpu")


def upload(array, device):
    return megcore.from_dlpack(array, device, copy=True)


def run_python(code, **settings):
    """Gives what it prints. It must end well, and log nothing."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    environment = os.environ | settings
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@functools.cache
def _kernels():
    folder = tempfile.TemporaryDirectory()
    library = Path(folder.name, "kernels.so")
    options = ["-shared", "-fPIC", "-I", megcore.include_dir(), "-o", library]
    subprocess.run(["cc", HERE / "package_kernels.c", megcore.library_path(), *options], check=True)
    return library, folder


def kernels_path():
    return _kernels()[0]


def kernel(device, name):
    return device.load_module("host", path=kernels_path()).function(name)


@contextlib.contextmanager
def held(queue):
    """The queue's later work cannot start within the block."""
    word = megcore.empty(1, "uint64", queue.device, pinned=True)
    view = memoryview(word)
    view[0] = 0
    handle, address = ctypes.c_void_p(queue.handle), ctypes.c_void_p(word.address)
    check(core.megcoreWaitValue(handle, address, ctypes.c_uint64(1), 0))
    passed = queue.record()
    try:
        yield
    finally:
        view[0] = 1
        passed.synchronize()
