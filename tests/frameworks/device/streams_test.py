"""Streams, events, memory and failures. sim puts work off until the host waits."""

import contextlib
import ctypes
import threading
import time

import megcore.torch
import pytest
import torch
from conftest import has_kernels

import megcore

MIB = 1 << 20
CORE = ctypes.CDLL(str(megcore.library_path()))
CORE.megcoreGetFaultCount.restype = ctypes.c_uint64


@contextlib.contextmanager
def faults(rules):
    assert CORE.megcoreSetFaults(rules.encode()) == 0
    try:
        yield
    finally:
        CORE.megcoreSetFaults(None)


def test_streams_wait_for_each_other(device):
    main, side = torch.accelerator.current_stream(device), torch.Stream(device, priority=-1)
    x = torch.full((1000,), 2.0, device=device)
    side.wait_stream(main)
    with side:
        assert torch.accelerator.current_stream(device) == side != main
        y = x.clone()
        done = side.record_event()
    assert torch.accelerator.current_stream(device) == main == torch.megcore.default_stream(device)
    main.wait_event(done)
    assert (x + y).sum().item() == 4000
    assert done.query() and side.query()


def test_the_checker_finds_a_missing_wait(sim, hazards):
    x = torch.ones(1000, device=sim)
    with torch.Stream(sim), pytest.raises(RuntimeError, match="not ordered.*stream 0 of megcore"):
        x.clone()
    hazards.expected = 1


def test_events_are_timed_and_recorded_again(device):
    start, end = (torch.Event(device, enable_timing=True) for _ in range(2))
    stream = torch.accelerator.current_stream(device)
    assert start.query()
    for _ in range(2):
        start.record(stream)
        torch.ones(MIB, device=device)
        end.record(stream)
        end.synchronize()
        assert 0 <= start.elapsed_time(end) < 60_000


def test_each_thread_has_its_own_current_stream(sim):
    seen = []
    with torch.Stream(sim):
        thread = threading.Thread(target=lambda: seen.append(torch.accelerator.current_stream(sim)))
        thread.start()
        thread.join()
    assert seen == [torch.megcore.default_stream(sim)]


def test_two_threads_can_be_in_one_stream_s_context(sim):
    shared, outer = torch.Stream(sim), torch.Stream(sim)
    entered, left, seen = threading.Event(), threading.Event(), []

    def visit():
        with torch.megcore.stream(shared):
            entered.set()
            left.wait(60)
        seen.append(torch.megcore.current_stream(sim))

    thread = threading.Thread(target=visit)
    with outer:
        with torch.megcore.stream(shared):
            thread.start()
            entered.wait(60)
        seen.append(torch.megcore.current_stream(sim))
    left.set()
    thread.join()
    assert seen == [outer, torch.megcore.default_stream(sim)]


@pytest.mark.parametrize("use", [torch.clone, lambda x: x + x], ids=["copy", "kernel"])
def test_memory_is_kept_for_another_stream_without_record_stream(device, use):
    main, side = torch.accelerator.current_stream(device), torch.Stream(device)
    x = torch.ones(4096, device=device)
    side.wait_stream(main)
    with side:
        y = use(x)
    del x
    torch.zeros(4096, device=device)
    side.synchronize()
    assert y.min().item() >= 1


def test_record_stream_keeps_memory_for_work_that_pytorch_does_not_see(device):
    main, side = torch.accelerator.current_stream(device), torch.Stream(device)
    x, y = torch.ones(4096, device=device), torch.empty(4096, device=device)
    side.wait_stream(main)
    with side:
        queue = ctypes.c_void_p(megcore.torch.current_queue(device).handle)
    ends = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (y, x)]
    assert CORE.megcoreMemcpy(queue, *ends, ctypes.c_size_t(x.nbytes), 3) == 0
    x.record_stream(side)
    del x
    torch.zeros(4096, device=device)
    side.synchronize()
    assert y.min().item() == 1


def test_pinned_transfers_do_not_wait(sim):
    stream = torch.accelerator.current_stream(sim)
    pinned = torch.arange(float(MIB)).pin_memory()
    assert pinned.is_pinned() and pinned[5:].is_pinned() and not torch.ones(3).is_pinned()
    x = pinned.to(sim, non_blocking=True)
    # Neither the freed buffer's next owner nor a pageable source may disturb a queued copy.
    del pinned
    torch.zeros(MIB, pin_memory=True)
    pageable = torch.full((4,), -1.0)
    x[:4].copy_(pageable, non_blocking=True)
    pageable.zero_()
    back = torch.zeros(MIB, pin_memory=True).copy_(x, non_blocking=True)
    assert not back.any()
    stream.synchronize()
    assert back[:6].tolist() == [-1, -1, -1, -1, 4, 5] and back[-1] == MIB - 1


def test_non_blocking_transfers_with_memory_pinned_for_any_device(device):
    x = torch.arange(300_000.0).view(600, 500)
    for source in (x, x.pin_memory(), x.pin_memory().T[1:]):
        back = source.to(device, non_blocking=True).to("cpu", non_blocking=True)
        torch.accelerator.synchronize(device)
        assert torch.equal(back, source)


def test_a_data_loader_pins_its_batches(sim):
    loader = torch.utils.data.DataLoader(torch.arange(64.0), 8, pin_memory=True)
    assert all(batch.is_pinned() for batch in loader)
    assert sum(x.to(sim, non_blocking=True).sum().item() for x in loader) == 2016


def test_statistics(sim):
    memory = torch.accelerator
    memory.empty_cache()
    memory.reset_peak_memory_stats()
    memory.reset_accumulated_memory_stats()
    live, reserved = memory.memory_allocated(), memory.memory_reserved()
    x = torch.empty(64 * MIB, dtype=torch.uint8, device=sim)
    assert memory.memory_allocated() == live + 64 * MIB
    assert megcore.Device("sim").memory_stats().live_bytes == live + 64 * MIB
    del x
    assert (memory.memory_allocated(), memory.max_memory_allocated()) == (live, live + 64 * MIB)
    stats = memory.memory_stats()
    assert stats["allocation.all.allocated"] == stats["allocation.all.freed"] == 1
    assert memory.memory_reserved() >= 64 * MIB
    memory.empty_cache()
    assert memory.memory_reserved() <= reserved
    free, total = memory.get_memory_info()
    assert 0 < free <= total


def test_the_profiler_sees_allocations(sim):
    with torch.profiler.profile(profile_memory=True) as profile:
        x = torch.empty(MIB, device=sim)
    assert any(event.device_memory_usage == x.nbytes for event in profile.events())


def test_the_program_goes_on_after_running_out_of_memory(device):
    kept = torch.ones(9, device=device)
    before = torch.accelerator.memory_stats(device)["num_ooms"]
    limits = megcore.torch.current_queue(device).device
    limits.set_memory_limit(256 * MIB)
    try:
        with pytest.raises(torch.OutOfMemoryError, match=" out of memory. "):
            torch.empty(256 * MIB, device=device)
        with pytest.raises(torch.OutOfMemoryError):
            kept.resize_(256 * MIB)
    finally:
        limits.set_memory_limit(0)
    assert torch.accelerator.memory_stats(device)["num_ooms"] == before + 2
    assert (kept + kept).tolist() == [2] * 9


def wait_for_event(x):
    torch.accelerator.current_stream(x.device).record_event().synchronize()


@pytest.mark.parametrize(
    "notice",
    [
        torch.Tensor.cpu,
        torch.Tensor.sin,
        wait_for_event,
        lambda x: torch.accelerator.synchronize(x.device),
    ],
)
@pytest.mark.parametrize("rule", ["fill:1,async", "kernel:1,async"])
def test_a_failure_is_raised_once(device, rule, notice):
    x = torch.ones(8, device=device)
    if rule.startswith("kernel") and not has_kernels(device):
        rule = "copy:1,async"
    stream, event = torch.accelerator.current_stream(device), torch.Event(device)
    with pytest.raises(RuntimeError, match="injected fault"), faults(rule):
        (x + x).zero_()
        event.record(stream)
        notice(x)
    event.synchronize()
    torch.Stream(device).wait_event(event)
    assert event.query()
    assert (x + x).tolist() == [2] * 8


def test_a_kernel_that_meets_a_failure_raises_it_once(sim):
    x = torch.ones(8, device=sim)
    with faults("fill:1,async"):
        torch.zeros(8, device=sim)
    with pytest.raises(megcore.Error):
        megcore.torch.current_queue().synchronize()
    with pytest.raises(RuntimeError, match="injected fault"):
        torch.add(x, x, out=x)
    assert (x + x).tolist() == [2] * 8


def test_a_kernel_whose_stream_is_replaced_under_it_says_so(sim):
    library = torch.library.Library("megcore_streams", "DEF")
    library.define("wait(Tensor x) -> ()")

    @megcore.torch.register_operator(torch.ops.megcore_streams.wait.default)
    def wait(queue, x):
        # As another thread might, between any two lines of a kernel.
        with faults("fill:1,async"), pytest.raises(RuntimeError, match="injected fault"):
            x.zero_().cpu()
        queue.synchronize()

    with pytest.raises(megcore.Error, match="Another call has raised"):
        torch.ops.megcore_streams.wait(torch.ones(1, device=sim))


def test_a_failure_that_reaches_two_streams_is_raised_once_for_the_device(sim):
    with faults("fill:1,async"):
        torch.zeros(8, device=sim)
    torch.Stream(sim).wait_stream(torch.accelerator.current_stream(sim))
    with pytest.raises(RuntimeError, match="injected fault"):
        torch.accelerator.synchronize()
    torch.accelerator.synchronize()


def test_a_thread_that_meets_an_error_does_not_hold_up_the_others():
    device = megcore.torch.register_device("cpu")
    x, gate, opened = torch.ones(8, device=device), threading.Event(), []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    def hold(user, status):
        opened.append(gate.wait(20))
        return status

    def record_and_open():
        while CORE.megcoreGetFaultCount() == 0:
            time.sleep(0.01)
        time.sleep(0.05)
        megcore.torch.current_queue(device).record()
        gate.set()

    queue = ctypes.c_void_p(megcore.torch.current_queue(device).handle)
    assert CORE.megcoreDispatch(queue, hold, None) == 0
    with faults("fill:1"), pytest.raises(RuntimeError, match="injected fault"):
        threading.Thread(target=record_and_open, daemon=True).start()
        x.zero_()
    assert opened == [True]


def test_a_lost_device_keeps_raising_and_the_others_go_on(sim):
    lost = megcore.torch.register_device("minimal")
    x = torch.ones(8, device=lost)
    with faults("any,lose,device=minimal"):
        for _ in range(2):
            with pytest.raises(RuntimeError, match="(?i)lost"):
                x.cpu()
        torch.empty(64 * MIB, dtype=torch.uint8, device=sim)
        reserved = torch.accelerator.memory_reserved(sim)
        torch.accelerator.empty_cache()
        assert torch.accelerator.memory_reserved(sim) <= reserved - 64 * MIB
        assert torch.ones(8, device=sim).sum().item() == 8
    with pytest.raises(RuntimeError, match="can be used again"):
        torch.accelerator.synchronize(lost)


def test_emptying_the_cache_leaves_a_failure_to_its_stream(sim):
    with faults("fill:1,async"):
        torch.zeros(8, device=sim)
    torch.accelerator.empty_cache()
    with pytest.raises(RuntimeError, match="injected fault"):
        torch.accelerator.synchronize()


def test_any_refused_call_of_a_step_leaves_the_device_usable(sim):
    def step():
        layer = torch.nn.Linear(3, 3).to(sim)
        (layer(torch.ones(2, 3, device=sim)) + layer.bias).sum().backward()
        return layer.bias.grad.tolist()

    live = torch.accelerator.memory_allocated()
    for call in range(1, 1000):
        try:
            with faults(f"any:{call}"):
                assert step() == [4] * 3
                assert CORE.megcoreGetFaultCount() == 0, "a failure was swallowed"
            break
        except RuntimeError as error:
            assert "injected fault" in str(error)
        assert step() == [4] * 3
    assert call > 30
    assert torch.accelerator.memory_allocated() == live
