"""Devices, queues, events, pools and command lists: their work, lifetimes and waits."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, no-check-untyped-defs

import contextlib
import copy
import ctypes
import gc
import json
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest
import torch
from megcore._library import core
from package_rig import SPECS, download, eventually, held, kernel, run_python, upload

import megcore


@pytest.fixture(params=SPECS)
def device(request):
    before = megcore.hazard_count()
    with megcore.checking(), megcore.Device(request.param) as opened:
        yield opened
    assert megcore.hazard_count() == before


@pytest.fixture
def queue(device):
    with megcore.Queue(device) as made:
        yield made


def test_devices_are_equal_by_backend_and_ordinal():
    assert megcore.Device("cpu") == megcore.Device(" CPU:0")
    assert len({megcore.Device(x) for x in ("sim", "sim:0,seed=4", "sim:2", "cpu")}) == 3
    assert megcore.Device("cpu") != "cpu"
    with pytest.raises(TypeError, match="name such as"):
        megcore.Device(0)


def test_a_pickled_device_keeps_its_options(monkeypatch):
    monkeypatch.setenv("MEGCORE_DEVICE", "sim:3, memory=64MiB")
    with megcore.Device() as device:
        megcore.empty(4, device=device).copy_from(np.ones(4, "float32"))
        assert repr(device) == "megcore.Device('sim:3,memory=64MiB')"
        saved = pickle.dumps(device)
    assert megcore.Device("sim:3").info.total_bytes > 64 << 20
    assert pickle.loads(saved).info.total_bytes == 64 << 20


def test_a_device_describes_itself(device):
    assert (device.info.backend, device.info.ordinal) == (device.backend, device.ordinal)
    assert device.code_formats == ("host",)
    assert device.features["modules"] == "native"


def test_objects_outlive_a_closed_device():
    with megcore.Device("sim") as device:
        buffer, queue = megcore.empty(2, "int8", device), megcore.Queue(device)
        assert buffer.device is device
    queue.fill(buffer, 3)
    assert download(buffer).tolist() == [3, 3]
    assert buffer.device == device and not buffer.device.closed


def test_a_closed_object_says_so(device, queue):
    recorder, module = megcore.Recorder(device), kernel(device, "idle").module
    function, buffer = module.function("idle"), queue.empty(1)
    memory = megcore.reads(buffer)
    for thing, use in [
        (megcore.Device(device.spec), megcore.Queue),
        (megcore.Queue(device), lambda x: x.fill(buffer, 0)),
        (queue.record(), queue.wait),
        (megcore.Pool(device), lambda x: queue.empty(1, pool=x)),
        (megcore.Recorder(device).finish(), queue.run),
        (recorder, lambda x: x.finish()),
        (queue.empty(1), download),
        (buffer, lambda _: queue.launch(function, 1, 1, memory)),
        (module, lambda _: queue.launch(function, 1, 1, b"x")),
    ]:
        name = type(thing).__name__
        with thing:
            assert name in repr(thing) and not thing.closed
        thing.close()
        assert repr(thing).startswith(f"<closed megcore.{name} ")
        with pytest.raises(ValueError, match=f"{name} is closed"):
            use(thing)


def test_handles_cannot_be_copied(queue):
    with pytest.raises(TypeError, match="Queue cannot be pickled"):
        copy.copy(queue)


def test_a_borrowed_queue_is_equal_and_is_not_destroyed(device, queue):
    with megcore.Queue.from_handle(queue.handle, device) as borrowed:
        assert borrowed == queue and hash(borrowed) == hash(queue)
        assert borrowed != megcore.Queue(device)
    del borrowed
    queue.synchronize()
    with pytest.raises(megcore.Error, match="handle"):
        megcore.Queue.from_handle(12345, device)
    with pytest.raises(ValueError, match="not on sim:2"):
        megcore.Queue.from_handle(queue.handle, megcore.Device("sim:2"))


@pytest.mark.parametrize("index", [..., np.s_[1], np.s_[:, ::2], np.s_[::-1, -2:], np.s_[2:2]])
def test_a_fill_sets_only_its_part(queue, index):
    expected = np.arange(12, dtype="int16").reshape(3, 4)
    buffer = upload(expected, queue.device)
    queue.fill(buffer[index], -5)
    expected[index] = -5
    np.testing.assert_array_equal(download(buffer), expected)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.bool, True),
        (torch.int64, -(2**40)),
        (torch.float16, 0.1),
        (torch.bfloat16, 1.01171875),
        (torch.bfloat16, 1.00390625),
        (torch.float64, np.float32(2)),
        (torch.complex64, 1 - 2j),
    ],
)
def test_a_fill_converts_as_pytorch_does(dtype, value):
    tensor = torch.zeros(3, dtype=dtype)
    with megcore.Queue("cpu") as queue:
        queue.fill(tensor, value)
    assert torch.equal(tensor, torch.full((3,), value, dtype=dtype))


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("uint8", 256, "not a value of uint8"),
        ("int32", 1.5, "not a value of int32"),
        ("float32", b"ab", "4 bytes, not 2"),
        ("float8_e5m2", 1, "give the bytes"),
        ("int4", 0, "whole bytes"),
    ],
)
def test_a_fill_refuses_what_does_not_fit(dtype, value, message):
    with pytest.raises(ValueError, match=message):
        megcore.Queue("cpu").fill(megcore.empty(2, dtype), value)


def test_buffers_order_the_queues_that_use_them(sim_device):
    first, second = megcore.Queue(sim_device), megcore.Queue(sim_device)
    source, result = first.empty(64), second.empty(64)
    first.fill(source, 1)
    second.copy(result, source)
    first.fill(source, 2)
    assert (download(result) == 1).all()


@pytest.mark.parametrize("call", ["megcoreCopyStrided", "megcoreFill", "megcoreLaunch"])
def test_work_stays_ordered_if_another_thread_comes_just_before_it(call, monkeypatch):
    first, second, later = (megcore.Queue("sim") for _ in range(3))
    matrix, column = upload(np.zeros((3, 3)), "sim"), upload(np.ones(3), "sim")
    idle, original = kernel(first.device, "idle"), getattr(core, call)

    def interleaved(*arguments):
        monkeypatch.undo()
        second.copy(matrix[::2, 0], column[:2])
        stack.enter_context(held(first))
        return original(*arguments)

    with contextlib.ExitStack() as stack:
        monkeypatch.setattr(core, call, interleaved)
        if call == "megcoreCopyStrided":
            first.copy(matrix[1], column)
        elif call == "megcoreFill":
            first.fill(matrix[1], 1)
        else:
            first.launch(idle, 1, 1, megcore.writes(matrix[1]))
        later.copy(later.empty(3, "float64"), matrix[1])
        with pytest.raises(TimeoutError):
            later.synchronize(timeout=0.02)


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_a_fill_takes_memory_of_the_host_or_another_device(queue, shape):
    array, foreign = np.zeros(shape), megcore.empty(shape, "float64", megcore.Device("sim:2"))
    queue.fill(array, 2)
    queue.fill(foreign, 3)
    assert (array == 2).all() and (download(foreign) == 3).all()


def test_pinned_copies_and_fills_do_not_block(device, queue):
    up, down = (megcore.empty(4, "int32", device, pinned=True) for _ in range(2))
    up.copy_from(np.arange(4, dtype="int32"))
    middle = queue.empty(4, "int32")
    with held(queue):
        queue.copy(middle, up)
        queue.fill(middle[0], 9)
        queue.copy(down, middle)
        event = queue.record()
        assert not event.done
        with pytest.raises(TimeoutError):
            event.synchronize(timeout=0.01)
    assert np.asarray(down).tolist() == [9, 1, 2, 3]
    event.synchronize()
    assert event.done


def test_a_copy_or_fill_of_an_array_is_complete_on_return(sim_device):
    pinned = np.asarray(megcore.empty(4, device=sim_device, pinned=True))
    queue, buffer = megcore.Queue(sim_device), megcore.empty(4, device=sim_device)
    queue.fill(pinned, 1)
    assert pinned.tolist() == [1] * 4
    queue.copy(buffer, pinned)
    pinned[:] = 0
    queue.copy(pinned, buffer)
    assert pinned.tolist() == [1] * 4


def test_a_queue_waits_for_an_event_or_a_queue(device, queue):
    for point in (queue.record, lambda: queue):
        with megcore.Queue(device) as follower, held(queue):
            follower.wait(point())
            with pytest.raises(TimeoutError):
                follower.synchronize(timeout=0.01)


def test_events_measure_time(queue):
    start = queue.record(timing=True)
    start.synchronize()
    time.sleep(0.01)
    assert 0.009 < queue.record(timing=True).seconds_since(start) < 60
    with pytest.raises(ValueError, match="timing=True"):
        queue.record().seconds_since(start)


@pytest.mark.parametrize("share", [lambda x: x, memoryview], ids=["dlpack", "buffer"])
def test_queued_work_keeps_a_host_array_alive(share):
    source = np.arange(4, dtype="float32")
    alive = weakref.ref(source)
    with megcore.Queue("cpu") as queue, held(queue):
        queue.launch(kernel(queue.device, "idle"), 1, 1, megcore.reads(share(source)))
        del source
        gc.collect()
        assert alive() is not None
    eventually(lambda: alive() is None)


def test_queued_work_keeps_its_buffer_from_other_queues(device, queue):
    result = queue.empty(1024)
    with held(queue):
        source = queue.empty(1024)
        queue.fill(source, 1)
        queue.copy(result, source)
        address = source.address
        source.close()
        assert megcore.empty(1024, device=device).address != address
    assert (download(result) == 1).all()


def test_dropping_a_busy_queue_does_not_wait_for_it(device, queue):
    buffer = megcore.empty(2, "int8", device)
    with held(queue):
        dropped = megcore.Queue(device)
        dropped.wait(queue)
        dropped.fill(buffer, 1)
        del dropped
    assert download(buffer).tolist() == [1, 1]


def test_the_device_waits_for_a_dropped_queue(device):
    word, result = (megcore.empty(1, "uint64", device, pinned=True) for _ in range(2))
    gate, seen, dropped = memoryview(word), memoryview(result), megcore.Queue(device)
    gate[0] = seen[0] = 0
    handle, address = ctypes.c_void_p(dropped.handle), ctypes.c_void_p(word.address)
    assert core.megcoreWaitValue(handle, address, ctypes.c_uint64(1), 0) == 0
    dropped.fill(result, 5)
    del dropped
    threading.Timer(0.05, gate.__setitem__, (0, 1)).start()
    device.synchronize()
    assert seen[0] == 5


def test_no_python_code_runs_when_a_handle_goes():
    """A Ctrl-C that came there would be lost, and would leak the handle."""
    with megcore.Device("sim:2") as device, megcore.Queue(device) as queue:
        before, events = device.memory_stats().live_bytes, []
        things = [queue.empty(4), queue.record(), megcore.Pool(device)]
        gc.collect()
        sys.setprofile(lambda frame, event, argument: events.append(event))
        del things
        sys.setprofile(None)
        assert "call" not in events and device.memory_stats().live_bytes == before


def test_ctrl_c_during_an_allocation_leaks_nothing(monkeypatch):
    def interrupted(*arguments, original=core.megcoreCreateBuffer):
        original(*arguments)
        raise KeyboardInterrupt

    device = megcore.Device("sim:2")
    before = device.memory_stats()
    monkeypatch.setattr(core, "megcoreCreateBuffer", interrupted)
    with contextlib.suppress(KeyboardInterrupt):
        megcore.empty(4, device=device)
    after = device.memory_stats()
    assert (after.allocations, after.live_bytes) == (before.allocations + 1, before.live_bytes)


WAITS = {
    "queue": lambda queue, buffer: queue.synchronize(),
    "event": lambda queue, buffer: queue.record().synchronize(),
    "device": lambda queue, buffer: queue.device.synchronize(),
    "close": lambda queue, buffer: queue.close(),
    "pool": lambda queue, buffer: megcore.Pool(queue.device).sleep(),
    "pageable": lambda queue, buffer: queue.copy(np.zeros(2, "int8"), buffer),
    "copy_from": lambda queue, buffer: buffer.copy_from(np.ones(2, "int8")),
    "across": lambda queue, buffer: megcore.empty(2, "int8", "sim:1,opaque").copy_from(buffer),
    "dlpack": lambda queue, buffer: np.from_dlpack(buffer),
    "asarray": lambda queue, buffer: np.asarray(buffer),
}


@pytest.mark.parametrize("spec", ["cpu", "sim"])
@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_from_another_thread_ends_a_wait(spec, wait):
    """The other thread can run only if the wait has released the GIL."""
    queue, buffer = megcore.Queue(spec), megcore.empty(2, "int8", spec, pinned=True)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with held(queue):
        queue.fill(buffer, 1)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
            WAITS[wait](queue, buffer)
    signal.signal(signal.SIGINT, previous)
    assert np.asarray(buffer).tolist() == [1, 1]


def test_numpy_does_not_swallow_what_a_signal_handler_raises():
    queue, buffer = megcore.Queue("cpu"), megcore.empty(2)
    previous = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(3))
    with held(queue), pytest.raises(SystemExit):
        queue.fill(buffer, 1)
        threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        np.asarray(buffer)
    signal.signal(signal.SIGUSR1, previous)


def test_a_failure_is_raised_and_spoils_nothing_else(device):
    good, bad = upload(np.ones(2, "int8"), device), megcore.empty(2, "int8", device)
    download(good)
    with pytest.raises(megcore.Error, match="gave up"), megcore.Queue(device) as queue:
        queue.launch(kernel(device, "fail"), 1, 1, megcore.writes(bad))
    with pytest.raises(megcore.Error, match="gave up"):
        download(bad)
    assert download(good).tolist() == [1, 1]
    bad.copy_from(good)
    assert download(bad).tolist() == [1, 1]


def test_close_does_not_repeat_what_synchronize_has_raised(device):
    with megcore.Queue(device) as queue:
        queue.launch(kernel(device, "fail"), 1, 1, b"x")
        with pytest.raises(megcore.Error, match="gave up"):
            queue.synchronize()


def test_a_pool_has_its_own_limit_and_reuses_memory_in_queue_order(device, queue):
    size = 16 << 20
    with megcore.Pool(device) as pool:
        pool.set_memory_limit(size * 3 // 2)
        with held(queue):
            for _ in range(3):
                queue.fill(queue.empty(size, "uint8", pool=pool)[:8], 1)
        kept = queue.empty(size, "uint8", pool=pool)
        assert pool.memory_stats().live_bytes == size
        with pytest.raises(megcore.OutOfMemoryError):
            queue.empty(size, "uint8", pool=pool)
        kept.close()
        queue.synchronize()
        pool.trim_memory()
        assert pool.memory_stats().reserved_bytes < size


def test_a_pool_sleeps_and_keeps_its_contents():
    pool, queue = megcore.Pool("sim"), megcore.Queue("sim")
    buffer = queue.empty(3, pool=pool)
    queue.fill(buffer, 4)
    pool.sleep()
    assert pool.memory_stats().reserved_bytes == 0
    with pytest.raises(megcore.Error, match="sleep"):
        download(buffer)
    pool.wake()
    assert download(buffer).tolist() == [4] * 3


@pytest.mark.parametrize("as_graph", [False, True])
def test_a_command_list_runs_many_times_and_keeps_what_it_uses(device, queue, as_graph):
    total = upload(np.ones(4, "float32"), device)
    with megcore.Recorder(device) as recorder:
        scratch, scale = recorder.empty(4), kernel(device, "scale")
        recorder.copy(scratch, total)
        recorder.launch(scale, 1, 4, megcore.updates(scratch), ctypes.c_float(2))
        recorder.fill(scratch[::3], 5)
        recorder.copy(total, scratch)
        commands = recorder.finish()
    scratch.close()
    scale.module.close()
    if as_graph:
        commands.make_graph()
    assert download(total).tolist() == [1] * 4 and commands.info.commands >= 4
    for _ in range(3):
        queue.run(commands)
    commands.close()
    assert download(total).tolist() == [5, 8, 8, 5]


def test_a_recorder_refuses_what_must_wait():
    with megcore.Recorder("sim") as recorder:
        with pytest.raises(megcore.Error, match="pageable"):
            recorder.copy(megcore.empty(2, device="sim"), np.ones(2, "float32"))
        with pytest.raises(megcore.Error) as refusal:
            recorder.synchronize()
        assert refusal.value.status == "megcoreErrorUnsupported"


@pytest.mark.parametrize("spec", ["cpu", "sim"])
def test_another_process_writes_part_of_a_shared_buffer(spec):
    before = megcore.Device(spec).memory_stats().live_bytes
    buffer, queue = megcore.empty((2, 4), "int32", spec, shareable=True), megcore.Queue(spec)
    queue.fill(buffer, 1)
    token, for_us = buffer[1, ::-2].share(), buffer.share(os.getpid())
    printed = run_python(f"""
        import megcore, pickle
        part = pickle.loads({pickle.dumps(token)!r}).open()
        seen = megcore.from_dlpack(part, "cpu", copy=True)
        print(memoryview(seen).tolist())
        with megcore.Queue(part.device) as queue:
            queue.fill(part[0], 7)
        try:
            pickle.loads({pickle.dumps(for_us)!r}).open()
        except megcore.Error as error:
            print(error.status)
    """)
    assert printed == "[1, 1]\nmegcoreErrorNotPermitted\n"
    assert download(buffer).tolist() == [[1, 1, 1, 1], [1, 1, 1, 7]]
    assert buffer[:0].share().open().shape == (0, 4)
    buffer.close()
    eventually(lambda: megcore.Device(spec).memory_stats().live_bytes <= before)
    with pytest.raises(megcore.Error):
        token.open()
    with pytest.raises(ValueError, match="shareable=True"):
        megcore.empty(4, device=spec).share()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_uses_host_buffers():
    buffer = upload(np.arange(3), "cpu")
    np.asarray(buffer)

    def in_child():
        assert np.asarray(upload(buffer, "cpu")).tolist() == np.asarray(buffer).tolist()

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_checker_refuses_or_counts_a_race():
    for mode in ("refuse", "warn"):
        with megcore.checking(mode), megcore.Queue("sim", label="one") as one:
            other, idle = megcore.Queue("sim"), kernel(one.device, "idle")
            buffer, before = megcore.empty(4, device="sim"), megcore.hazard_count()
            buffer.set_label("weights")
            buffer.copy_from(np.ones(4, "float32"))
            memory = megcore.writes((buffer.address, buffer.nbytes))
            one.launch(idle, 1, 1, memory)
            if mode == "warn":
                other.launch(idle, 1, 1, memory)
            else:
                with pytest.raises(megcore.HazardError, match='race.*"weights".*"one"'):
                    other.launch(idle, 1, 1, memory)
            assert megcore.hazard_count() == before + 1
            other.close()
    assert megcore.set_check_mode("off") == "off"
    with pytest.raises(ValueError, match="'refuse'"):
        megcore.set_check_mode("on")


def test_the_checker_finds_unwritten_bytes_and_no_leak_at_exit():
    code = """
        import megcore
        device = megcore.Device("sim")
        queue, pool = megcore.Queue(device), megcore.Pool(device)
        buffer, shared = queue.empty(4, "uint8"), megcore.empty(4, device=device, shareable=True)
        try:
            queue.copy(bytearray(4), buffer)
        except megcore.HazardError as error:
            print("never written" in str(error))
    """
    # The list of leaks goes to stderr even with the log off.
    assert run_python(code, MEGCORE_CHECK="1") == "True\n"


def test_traces_hold_the_blocks_work(tmp_path):
    queue, timeline, allocations = megcore.Queue("sim"), tmp_path / "t.json", tmp_path / "a.csv"
    with megcore.tracing(timeline), megcore.tracing(allocations, "allocations"):
        buffer = queue.empty(1000)
        queue.launch(kernel(queue.device, "idle"), 1, 1, megcore.writes(buffer))
    queue.fill(buffer, 0)
    queue.close()
    events = json.loads(timeline.read_text())
    names = {x["name"] for x in (events["traceEvents"] if isinstance(events, dict) else events)}
    assert "idle" in names and "megcoreFill" not in names
    assert ",4000" in allocations.read_text()
    with pytest.raises(megcore.Error, match="missing"), megcore.tracing(tmp_path / "missing/x"):
        pass


def test_threads_share_a_device_and_exit_finds_work_queued():
    code = """
        import array, megcore
        from concurrent.futures import ThreadPoolExecutor

        def round_trip(value):
            result, buffer = array.array("i", [0] * 64), megcore.empty(64, "int32", "sim")
            buffer.copy_from(array.array("i", [value] * 64))
            megcore.Queue("sim").copy(result, buffer)
            return result[-1]

        with ThreadPoolExecutor(4) as threads:
            print(list(threads.map(round_trip, range(200))) == list(range(200)))
        queue = megcore.Queue("cpu")
        for _ in range(50):
            queue.fill(megcore._buffer.as_buffer(bytearray(1 << 20)), 1)
    """
    assert run_python(code) == "True\n"
