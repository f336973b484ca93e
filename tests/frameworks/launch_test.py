"""Modules, and what a launch makes of its arguments."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, no-check-untyped-defs

import ctypes
import gc
import itertools
import types
import weakref

import numpy as np
import pytest
import torch
from package_rig import SPECS, download, eventually, held, kernel, kernels_path, upload

import megcore
from megcore import _layout


class Pair(ctypes.Structure):
    _fields_ = [("a", ctypes.c_int32), ("b", ctypes.c_float)]


class OnTorchDevice:
    """What a launch sees of a tensor on PyTorch's megcore device."""

    device = types.SimpleNamespace(type="megcore")

    def __init__(self, buffer, shape, strides):
        self.buffer, self.shape = buffer, shape
        self.stride, self.element_size = lambda: strides, lambda: 4

    def data_ptr(self):
        return self.buffer.address


@pytest.mark.parametrize("spec", SPECS)
def test_a_kernel_gets_its_grid_and_values(spec):
    device = megcore.Device(spec)
    echo, queue = kernel(device, "echo"), megcore.Queue(device)
    for grid, block, expected, value in [
        (2, 3, [2, 1, 1, 3, 1, 1], ctypes.c_int64(-2)),
        ((2, 3), 4, [2, 3, 1, 4, 1, 1], Pair(1, 2.5)),
        (np.int64(1), [2, 3, 4], [1, 1, 1, 2, 3, 4], (ctypes.c_int16 * 4)(1, 2, 3, 4)),
        (1, 1, [1] * 6, np.float64(0.5)),
        (1, 1, [1] * 6, b"a\0cdefgh"),
    ]:
        out = queue.empty(9, "uint32")
        queue.launch(echo, grid, block, megcore.writes(out), value, shared_bytes=128)
        seen = download(out)
        assert seen[:7].tolist() == [*expected, 128]
        assert seen[7:].tobytes() == (value.tobytes() if hasattr(value, "dtype") else bytes(value))


def test_a_value_is_copied_at_the_launch():
    queue, factor = megcore.Queue("sim"), ctypes.c_float(2)
    buffer = upload(np.ones(4, "float32"), "sim")
    with held(queue):
        queue.launch(kernel(queue.device, "scale"), 1, 4, megcore.updates(buffer), factor)
        factor.value = 3
    assert download(buffer).tolist() == [2] * 4


def test_modules_and_functions():
    device = megcore.Device("sim")
    module = device.load_module("host", path=kernels_path())
    scale = module.function("scale")
    assert (scale.info.max_threads, scale.info.argument_count) == (1024, 2)
    assert scale == module.function("scale") != module.function("idle")
    assert "'scale'" in repr(scale) and module.device is device
    table = (ctypes.c_void_p * 4).in_dll(ctypes.CDLL(str(kernels_path())), "megcoreHostKernels")
    assert device.load_module("host", table).function("scale").info == scale.info
    for error, message, action in [
        (megcore.Error, "nonesuch", lambda: module.function("nonesuch")),
        (megcore.Error, "ptx", lambda: device.load_module("ptx", "text")),
        (megcore.Error, "path", lambda: device.load_module("host")),
        (TypeError, "`path`", lambda: device.load_module("host", kernels_path().read_bytes())),
    ]:
        with pytest.raises(error, match=message):
            action()


def test_bad_launches_are_named():
    queue, buffer = megcore.Queue("cpu"), megcore.empty((4, 4, 4))
    idle = kernel(queue.device, "idle")
    for error, message, action in [
        (TypeError, "argument 0 .* int", lambda: queue.launch(idle, 1, 1, 5)),
        (TypeError, "float", lambda: queue.launch(idle, 1, 1, 0.5)),
        (TypeError, "Buffer.*megcore.reads", lambda: queue.launch(idle, 1, 1, buffer)),
        (TypeError, "ndarray", lambda: queue.launch(idle, 1, 1, np.ones(2))),
        (TypeError, "Function", lambda: queue.launch("idle", 1, 1)),
        (ValueError, "from 0 up", lambda: queue.launch(idle, -1, 1, b"x")),
        (ValueError, "from 0 up", lambda: queue.launch(idle, 1, 1, megcore.reads((8, -1)))),
        (ValueError, "no threads", lambda: queue.launch(idle, 1, 0, b"x")),
        (ValueError, "three dimensions", lambda: queue.launch(idle, (1,) * 4, 1, b"x")),
        (ValueError, "256", lambda: queue.launch(idle, 1, 1, *[b"x"] * 257)),
        (megcore.Error, "1024", lambda: queue.launch(idle, 1, 2048, b"x")),
        (megcore.Error, "read-only", lambda: queue.launch(idle, 1, 1, megcore.writes(b"x"))),
        (ValueError, "contiguous", lambda: megcore.reads(buffer[:2, :2, :2])),
        (ValueError, "contiguous", lambda: megcore.reads(buffer[::-1])),
    ]:
        with pytest.raises(error, match=message):
            action()
    with pytest.raises(BufferError, match="conjugated"):
        megcore.reads((torch.ones(2) * 1j).conj())


def test_a_range_is_exactly_the_bytes_of_the_elements():
    accepted = 0
    for shape in itertools.product((1, 2, 3), repeat=3):
        for strides in itertools.product((0, 1, 2, 3, 6, 7), repeat=3):
            rows = _layout.rows(shape, strides, 16)
            if rows is None:
                continue
            accepted += 1
            size, count, pitch = rows
            declared = {row * pitch + i for row in range(count or 1) for i in range(size)}
            firsts = (2 * int(np.dot(index, strides)) for index in np.ndindex(shape))
            assert declared == {first + i for first in firsts for i in (0, 1)}
    assert accepted > 3000
    assert _layout.rows((4, 3, 2), (1, 8, 4), 8) == (24, 0, 0)
    assert _layout.rows((4, 3, 2), (30, 10, 1), 8) == (2, 12, 10)


def test_the_checker_follows_a_tensors_columns():
    with megcore.checking(), megcore.Queue("sim") as one, megcore.Queue("sim") as other:
        matrix, idle = upload(np.zeros((4, 6), "float32"), "sim"), kernel(one.device, "idle")
        left, right, middle = (OnTorchDevice(matrix[0, i], (4, 3), (6, 1)) for i in (0, 3, 2))
        borrowed = [megcore.Queue.from_handle(x.handle, x.device) for x in (one, other)]
        borrowed[0].launch(idle, 1, 1, megcore.writes(left))
        borrowed[1].launch(idle, 1, 1, megcore.writes(right))
        borrowed[1].launch(idle, 1, 1, megcore.reads(middle, some=True))
        with pytest.raises(megcore.HazardError, match="race"):
            borrowed[1].launch(idle, 1, 1, megcore.reads(middle))


def test_a_queue_that_is_not_pytorchs_keeps_a_tensor_alive():
    with megcore.Queue("sim") as queue, held(queue):
        tensor = OnTorchDevice(queue.empty(4), (4,), (1,))
        alive = weakref.ref(tensor)
        queue.launch(kernel(queue.device, "idle"), 1, 1, megcore.writes(tensor))
        del tensor
        gc.collect()
        assert alive() is not None
    eventually(lambda: alive() is None)
