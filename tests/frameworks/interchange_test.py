"""Data types, DLPack's corners, the buffer protocol, and PyTorch's spare device type."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, no-check-untyped-defs

import array
import ctypes
import hashlib
import io
import os
import pickle
import types

import numpy as np
import pytest
import torch
from package_rig import SPECS, download, run_python, upload

import megcore

TORCH_TYPES = [
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bool", "float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"),
    *(f"float8_{x}" for x in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
    "float4_e2m1fn_x2",
]


def flags(capsule):
    pointer = ctypes.PyDLL(None).PyCapsule_GetPointer
    pointer.restype = ctypes.c_void_p
    tensor = pointer(ctypes.py_object(capsule), b"dltensor_versioned")
    return ctypes.c_uint64.from_address(tensor + 24)


class Giving:
    def __init__(self, capsule):
        self.__dlpack__ = lambda **options: capsule
        self.__dlpack_device__ = lambda: (1, 0)


def test_a_dtype_equals_its_name_and_the_frameworks_objects():
    spellings = ["float32", np.float32, np.dtype("f4"), torch.float32]
    for spelling in spellings:
        dtype = megcore.empty(1, spelling).dtype
        assert all(dtype == x and not dtype != x for x in spellings)  # noqa: SIM202
        assert dtype != np.float64 and dtype != "int32" and dtype != 4
    assert {"float32": 1}[dtype] and np.zeros(1, dtype).dtype == np.float32
    assert pickle.loads(pickle.dumps(dtype)).bits == 32


@pytest.mark.parametrize("dtype", [np.dtype(">f4"), np.longdouble, np.str_, torch.uint4, float])
def test_a_type_that_dlpack_would_misname_is_refused(dtype):
    with pytest.raises((TypeError, ValueError), match="dtype|DLPack"):
        megcore.empty(1, dtype)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", TORCH_TYPES)
def test_each_of_pytorchs_types_goes_to_a_device_and_back(name):
    dtype = getattr(torch, name)
    source = (torch.arange(96, dtype=torch.uint8) % 2).reshape(3, 32).view(dtype)[:, ::2]
    buffer = megcore.empty(source.shape, dtype, "sim")
    buffer.copy_from(source)
    back = torch.from_dlpack(megcore.from_dlpack(buffer, "cpu", copy=True))
    assert (megcore.from_dlpack(source).dtype, back.dtype) == (name, dtype)
    expected = (torch.arange(96, dtype=torch.uint8) % 2).reshape(3, -1, dtype.itemsize)[:, ::2]
    assert torch.equal(back.view(torch.uint8).flatten(), expected.flatten())


@pytest.mark.parametrize(
    ("name", "code", "size"),
    [
        ("int4", 0, 3),
        ("uint1", 1, 1),
        ("float32_x4", 2, 80),
        ("opaque64", 3, 40),
        ("float8_e3m4", 7, 5),
        ("float8_e4m3", 8, 5),
        ("float8_e4m3b11fnuz", 9, 5),
        ("float6_e2m3fn", 15, 4),
        ("float6_e3m2fn", 16, 4),
        ("float4_e2m1fn", 17, 3),
        ("dlpack(99, 24, 1)", 99, 15),
    ],
)
def test_types_that_no_framework_has_are_copied(name, code, size):
    raw = upload(np.arange(1, size + 1, dtype="uint8"), "cpu")
    source = megcore.Buffer.from_handle(raw.handle, 5, name)
    back = megcore.from_dlpack(Giving(upload(source, "sim").__dlpack__(dl_device=(1, 0))))
    assert (back.dtype, back.dtype.code, back.nbytes) == (name, code, size)
    assert bytes(megcore.Buffer.from_handle(back.handle, size, "uint8")) == bytes(raw)


def test_packed_elements_are_copied_only_in_whole_bytes():
    raw = upload(np.arange(8, dtype="uint8"), "cpu")
    packed = megcore.Buffer.from_handle(raw.handle, (4, 4), "int4")
    packed[:2, 2:].copy_from(packed[2:, :2])
    assert list(bytes(raw)) == [0, 4, 2, 6, 4, 5, 6, 7]
    for part in (np.s_[:3], np.s_[::2]):
        with pytest.raises(ValueError, match="whole bytes"):
            packed[0, part].copy_from(packed[1, part])
    with pytest.raises(IndexError, match="whole byte"):
        packed[0, 1:]


def test_padded_elements_stay_padded():
    raw = upload(np.arange(4, dtype="uint8"), "cpu")
    capsule = raw.__dlpack__(max_version=(1, 1))
    flags(capsule).value = 4
    ctypes.c_uint8.from_address(ctypes.addressof(flags(capsule)) + 29).value = 4  # the type's bits
    padded = megcore.from_dlpack(Giving(capsule))
    duplicate = upload(padded, "cpu")
    assert (duplicate.dtype, duplicate.nbytes) == ("uint4", 4)
    assert ctypes.string_at(duplicate.address, 4) == bytes(raw)
    with pytest.raises(ValueError, match="padded"):
        megcore.empty(4, "uint4").copy_from(padded)
    with pytest.raises(BufferError, match="padded"):
        padded.__dlpack__()


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (5,), (2,) * 12])
@pytest.mark.parametrize("pinned", [False, True])
def test_any_shape_is_exported_to_the_host(spec, shape, pinned):
    source = np.arange(np.prod(shape, dtype=int)).reshape(shape[::-1]).T
    buffer = megcore.empty(shape, source.dtype, megcore.Device(spec), pinned=pinned)
    buffer.copy_from(source)
    np.testing.assert_array_equal(download(buffer), source, strict=True)
    if pinned:
        np.testing.assert_array_equal(np.from_dlpack(buffer), source, strict=True)
        np.testing.assert_array_equal(np.asarray(buffer), source, strict=True)


def test_a_tensor_may_have_more_than_64_dimensions():
    shape = (2, *[1] * 80, 3)
    source = torch.arange(6).reshape(shape[::-1]).transpose(0, -1)
    assert megcore.from_dlpack(source).strides == source.stride()
    back = torch.from_dlpack(upload(upload(source, "sim"), "cpu"))
    assert back.shape == shape and back.squeeze().tolist() == [[0, 2, 4], [1, 3, 5]]


def test_copy_is_obeyed_and_flagged():
    on_host, on_device = upload(np.arange(3), "cpu"), upload(np.arange(3), "sim")
    for copy in (None, False, True):
        shares = np.from_dlpack(on_host, copy=copy).ctypes.data == on_host.address
        capsule = on_host.__dlpack__(max_version=(1, 0), copy=copy)
        assert (shares, flags(capsule).value) == (not copy, 2 if copy else 0)
        assert (megcore.from_dlpack(on_host, copy=copy).address == on_host.address) == shares
    capsule = on_device.__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    assert flags(capsule).value == 2
    assert torch.from_dlpack(capsule).tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(on_device, device="cpu", copy=False)


def test_negated_and_conjugated_views_are_copied_right_and_never_shared():
    conjugated = torch.tensor([1 + 2j, 3 + 4j]).conj()
    for view, values in [(conjugated, [1 - 2j, 3 - 4j]), (conjugated.imag, [-2, -4])]:
        first, second = (megcore.empty(2, view.dtype, "sim") for _ in range(2))
        first.copy_from(view)
        queue = megcore.Queue("sim")
        queue.copy(second, view)
        assert [download(x).tolist() for x in (first, second, upload(view, "sim"))] == [values] * 3
        with pytest.raises(BufferError, match="resolve_neg"):
            megcore.from_dlpack(view)
        with pytest.raises(BufferError, match="resolve_neg"):
            queue.copy(view, first)


@pytest.mark.parametrize(
    "index", [1, -1, np.s_[..., 2], np.s_[::-1, 1:, ::2], np.s_[5:], np.s_[1, 2, 3, ...]]
)
def test_parts_are_numpys_and_have_the_buffer_protocol(index):
    whole = np.arange(24, dtype="complex64").reshape(2, 3, 4)
    part = np.asarray(megcore.from_dlpack(whole)[index])
    np.testing.assert_array_equal(part, whole[index], strict=True)
    assert part.size == 0 or np.shares_memory(part, whole)


@pytest.mark.parametrize("index", [2, -3, (0, 0), None, True, [0], (..., ...)])
def test_a_bad_index_is_refused(index):
    with pytest.raises((IndexError, TypeError)):
        megcore.empty(2)[index]


def test_a_memoryview_outlives_its_closed_buffer():
    device = megcore.Device("cpu")
    with megcore.empty(3, "uint8") as buffer:
        assert io.BytesIO(b"abc").readinto(buffer) == 3
        assert hashlib.sha1(buffer).digest() == hashlib.sha1(b"abc").digest()
        view, live = memoryview(buffer), device.memory_stats().live_bytes
    assert (bytes(view), device.memory_stats().live_bytes) == (b"abc", live)
    view.release()
    assert device.memory_stats().live_bytes == live - 3


def test_the_buffer_protocol_refuses_what_it_cannot_give():
    read_only = megcore.from_dlpack(np.frombuffer(b"ab", "uint8"))
    assert memoryview(read_only).readonly
    on_sim = megcore.empty(2, device="sim")
    misnamed = megcore.Buffer.from_handle(on_sim.handle, 2, "float32", "cpu")
    for error, message, action in [
        (BufferError, "not host memory", lambda: np.asarray(megcore.empty(2, device="sim"))),
        (BufferError, "not host memory", lambda: memoryview(misnamed)),
        (BufferError, "bfloat16", lambda: np.asarray(megcore.empty(2, "bfloat16"))),
        (BufferError, "contiguous", lambda: hashlib.sha1(megcore.empty(4)[::2])),
        (TypeError, "read-write", lambda: io.BytesIO(b"ab").readinto(read_only)),
    ]:
        with pytest.raises(error, match=message):
            action()


def test_pytorch_is_not_given_raw_bytes():
    buffer = megcore.from_dlpack(np.arange(6).reshape(2, 3))
    with pytest.warns(RuntimeWarning, match="from_dlpack"), pytest.raises(RuntimeError):
        torch.asarray(buffer)
    assert torch.frombuffer(memoryview(buffer), dtype=torch.int64).tolist() == list(range(6))


def test_pythons_own_arrays_are_copied():
    queue, buffer = megcore.Queue("sim"), megcore.empty(2, "int16", "sim")
    result = array.array("h", [0, 0])
    buffer.copy_from(memoryview(array.array("h", [1, 2, 3]))[::-2])
    queue.copy(result, buffer)
    assert result.tolist() == [3, 1]
    with pytest.raises(megcore.Error, match="read-only"):
        queue.copy(b"ab", megcore.empty(2, "uint8"))
    with pytest.raises(TypeError, match="list supports neither"):
        buffer.copy_from([1, 2])


def test_pytorch_is_not_given_simulated_memory():
    buffer = megcore.empty(2, device="sim")
    with pytest.raises(BufferError, match="on sim:0, and PyTorch cannot use it"):
        torch.from_dlpack(buffer)
    # Other consumers get it, as long as no extension of PyTorch's could take it for its own.
    other = Giving(buffer.__dlpack__())
    other.__dlpack_device__ = buffer.__dlpack_device__
    assert megcore.from_dlpack(other, "sim").address == buffer.address
    assert megcore.from_dlpack(buffer).address == buffer.address
    with pytest.raises(megcore.Error, match="not on cpu:0; pass copy=True"):
        megcore.from_dlpack(buffer, "cpu")
    with pytest.raises(megcore.Error, match="pass copy=True"):
        megcore.from_dlpack(np.ones(2), "sim")


@pytest.mark.skipif("OPENCL_PLUGIN" not in os.environ, reason="needs the plugin that run.sh builds")
def test_pytorch_is_not_given_opencl_memory():
    """It would free the tensor and then fail, and the capsule would free it again."""
    code = """
        import megcore, sys, types
        names = types.SimpleNamespace
        sys.modules["torch"] = names(_C=names(_get_privateuse1_backend_name=lambda: "npu"))
        buffer = megcore.empty(2, device="opencl")
        buffer.__dlpack__()
        try:
            exec("buffer.__dlpack__()", {"__name__": "torch.utils.dlpack", "buffer": buffer})
        except BufferError as error:
            print(error)
    """
    assert "PyTorch cannot use it" in run_python(code, MEGCORE_PLUGINS=os.environ["OPENCL_PLUGIN"])


def test_other_libraries_may_set_the_types_of_pythons_functions(monkeypatch):
    for name in ("Py_IncRef", "PyObject_GetBuffer", "PyBuffer_Release", "PyBuffer_IsContiguous"):
        monkeypatch.setattr(getattr(ctypes.pythonapi, name), "argtypes", [ctypes.c_int])
    buffer = megcore.empty(2, "uint8")
    buffer.copy_from(b"ab")
    assert b"".join([buffer]) == b"ab"


@pytest.mark.parametrize(("kind", "message"), [("megcore", "which megcore"), ("npu", "npu:0")])
def test_a_tensor_of_pytorchs_spare_device_is_not_taken_for_simulated_memory(kind, message):
    tensor = Giving(None)
    tensor.device, tensor.__dlpack_device__ = types.SimpleNamespace(type=kind), lambda: (12, 0)
    with pytest.raises(BufferError, match=message):
        megcore.from_dlpack(tensor, "sim")


@pytest.mark.skipif("ACL_STANDIN" not in os.environ, reason="needs the stand-in that run.sh builds")
def test_an_exchange_with_torch_npu_is_ordered_on_its_stream():
    code = """
        import ctypes, os, sys, megcore
        from types import SimpleNamespace as Names
        from megcore._library import check, core

        device = megcore.Device("atlas:1")
        ours, theirs = megcore.Queue(device), megcore.Queue(device)
        native = (ctypes.c_void_p * 2)()
        check(core.megcoreGetNativeQueue(ctypes.c_void_p(theirs.handle), native))
        sys.modules["torch"] = Names(
            _C=Names(_get_privateuse1_backend_name=lambda: "npu"),
            npu=Names(current_stream={1: Names(npu_stream=native[1])}.get),
        )

        def waits(first, then, exchange):
            word = megcore.empty(1, "uint64", device)
            word.copy_from(memoryview(bytes(8)).cast("Q"))
            address, one = ctypes.c_void_p(word.address), ctypes.c_uint64(1)
            check(core.megcoreWaitValue(ctypes.c_void_p(first.handle), address, one, 0))
            exchange()
            try:
                then.synchronize(timeout=0.1)
            except TimeoutError:
                print("waits")
            with megcore.Queue(device) as opener:
                check(core.megcoreWriteValue(ctypes.c_void_p(opener.handle), address, one))
            then.synchronize()

        exported, imported = (megcore.empty(4, device=device) for _ in range(2))
        capsule = imported.__dlpack__()  # Without a version, it comes back as another library's.
        tensor = Names(
            device=Names(type="npu"), __dlpack_device__=lambda: (12, 1), __dlpack__=lambda: capsule
        )
        waits(ours, theirs, lambda: (ours.fill(exported, 0), exported.__dlpack__()))
        os.environ["TASK_QUEUE_ENABLE"] = "1"  # An import does not mind.
        waits(theirs, ours, lambda: ours.fill(megcore.from_dlpack(tensor, device), 0))
        for refused, setting in [(megcore.empty(1, device="sim"), "0"), (exported, "1")]:
            os.environ["TASK_QUEUE_ENABLE"] = setting
            try:
                refused.__dlpack__()
            except BufferError as error:
                print("'npu'" in str(error), "TASK_QUEUE_ENABLE" in str(error))
        for thing in (exported, imported, device, ours, theirs):  # The stand-in looks for leaks.
            thing.close()
    """
    printed = run_python(code, MEGCORE_ACL_LIBRARY=os.environ["ACL_STANDIN"], TASK_QUEUE_ENABLE="0")
    assert printed == "waits\nwaits\nTrue False\nFalse True\n"
