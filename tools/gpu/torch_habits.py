"""What PyTorch programs do that involves their allocator. torch_check.py runs each function."""

from __future__ import annotations

import copy
import gc
import importlib
import importlib.util
import tempfile
import time
import unittest
from typing import Any, Callable

import torch
from torch.testing import assert_close

import megcore

MIB = 1 << 20
HABITS: dict[str, Callable[[], None]] = {}
check = unittest.TestCase()


def habit(function: Callable[[], None]) -> Callable[[], None]:
    HABITS[function.__name__] = function
    return function


def module(name: str) -> Any:
    if importlib.util.find_spec(name) is None:
        raise unittest.SkipTest(f"{name} is not installed")
    return importlib.import_module(name)


def this_device() -> megcore.Device:
    return megcore.Device(f"cuda:{torch.cuda.current_device()}")


def other_gpus() -> list[int]:
    others = [x for x in range(torch.cuda.device_count()) if x != torch.cuda.current_device()]
    if not others:
        raise unittest.SkipTest("there is only one GPU")
    return others


def perceptron() -> Any:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 256)]
    return torch.nn.Sequential(*layers).double()


def train(model: Any, place: str, rows: list[int]) -> list[float]:
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for count in rows:
        batch = torch.randn(count, 256, dtype=torch.float64).to(place)
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def trains_like_the_cpu(wrap: Callable[[Any], Any], rows: list[int]) -> None:
    assert_close(train(wrap(perceptron().cuda()), "cuda", rows), train(perceptron(), "cpu", rows))


# The slow ones come first, so that they start first.


@habit
def compile_with_graphs() -> None:
    """Two sizes in turn make Inductor restore its checkpoints."""
    module("triton")
    trains_like_the_cpu(
        lambda model: torch.compile(model, mode="reduce-overhead", dynamic=False),
        [32, 32, 32, 48, 48, 48, 32, 48],
    )


@habit
def compile_with_autotuning() -> None:
    module("triton")
    scores = torch.randn(128, 2048)
    tuned = torch.compile(torch.log_softmax, mode="max-autotune-no-cudagraphs")
    assert_close(tuned(scores.cuda(), 1).cpu(), scores.log_softmax(1))


@habit
def compile_plainly() -> None:
    module("triton")
    trains_like_the_cpu(torch.compile, [32] * 3)


@habit
def generate_with_transformers() -> None:
    transformers = module("transformers")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1)).double().eval()
    prompt = torch.tensor([[5, 17, 230]])
    expected = model.generate(prompt, max_new_tokens=6)
    assert_close(model.cuda().generate(prompt.cuda(), max_new_tokens=6).cpu(), expected)


@habit
def fit_with_lightning() -> None:
    lightning = module("lightning")

    class Shrinker(lightning.LightningModule):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch: Any) -> Any:
            return (self.weight * batch).sum()

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters(), lr=0.125)

    model = Shrinker()
    devices = [torch.cuda.current_device()]
    trainer = lightning.Trainer(accelerator="cuda", devices=devices, max_epochs=1, barebones=True)
    trainer.fit(model, torch.utils.data.DataLoader(torch.ones(4)))
    check.assertEqual(model.weight.item(), 0.5)


@habit
def train_on_many_sizes() -> None:
    trains_like_the_cpu(lambda model: model, [16 + step * 37 % 500 for step in range(20)])


@habit
def train_over_nccl() -> None:
    if not torch.distributed.is_nccl_available():
        raise unittest.SkipTest("this PyTorch has no NCCL")
    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    trains_like_the_cpu(torch.nn.parallel.DistributedDataParallel, [32] * 3)
    torch.distributed.destroy_process_group()


@habit
def let_cudnn_benchmark() -> None:
    torch.backends.cudnn.benchmark = True
    layer = torch.nn.Conv2d(8, 24, 5).double()
    twin = copy.deepcopy(layer).cuda()
    images = torch.randn(4, 8, 48, 48, dtype=torch.float64)
    layer(images).square().mean().backward()
    twin(images.cuda()).square().mean().backward()
    assert_close(twin.weight.grad.cpu(), layer.weight.grad)


@habit
def read_statistics() -> None:
    torch.empty(8 * MIB, device="cuda")
    tensor = torch.empty(MIB, device="cuda")
    check.assertEqual(torch.cuda.max_memory_allocated(), 32 * MIB)
    torch.cuda.reset_peak_memory_stats()
    for source in (torch.cuda, torch.accelerator):
        check.assertEqual(source.max_memory_allocated(), tensor.nbytes)
    check.assertEqual(this_device().memory_stats().live_bytes, tensor.nbytes)
    check.assertIn("Allocated memory", torch.cuda.memory_summary())


@habit
def take_a_snapshot() -> None:
    torch.cuda.memory._record_memory_history(stacks="python")
    tensor = torch.empty(MIB, device="cuda")
    snapshot = torch.cuda.memory._snapshot()
    blocks = [x for segment in snapshot["segments"] for x in segment["blocks"]]
    (block,) = [x for x in blocks if x["state"] == "active_allocated"]
    (entry,) = [x for x in snapshot["device_traces"][tensor.device.index] if x["action"] == "alloc"]
    check.assertEqual([block["address"], entry["addr"]], [tensor.data_ptr()] * 2)
    for item in (block, entry):
        check.assertEqual(item["frames"][0]["name"], "take_a_snapshot")
    check.assertAlmostEqual(entry["time_us"] / 1e6, time.time(), delta=60)
    with tempfile.NamedTemporaryFile() as file:
        torch.cuda.memory._dump_snapshot(file.name)
        check.assertIn(b"take_a_snapshot", file.read())


@habit
def profile_memory() -> None:
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.empty(MIB, device="cuda")
    check.assertIn(4 * MIB, [event.device_memory_usage for event in profile.events()])


@habit
def run_out_of_memory_and_go_on() -> None:
    torch.cuda.set_per_process_memory_fraction(0.125)
    check.assertEqual(torch.cuda.get_per_process_memory_fraction(), 0.125)
    with check.assertRaisesRegex(torch.OutOfMemoryError, "CUDA out of memory"):
        torch.empty(torch.cuda.mem_get_info()[1] // 4, dtype=torch.uint8, device="cuda")
    check.assertEqual(torch.cuda.memory_stats()["num_ooms"], 1)
    check.assertEqual(torch.arange(5).cuda().tolist(), [0, 1, 2, 3, 4])


def read_late(side: Any) -> None:
    """Frees a tensor that `side` is yet to read, and writes to the next one."""
    source = torch.full((MIB,), 7.0, device="cuda")
    seen = torch.zeros(MIB, device=side.device)
    seen.copy_(source)  # opens any link
    seen.zero_()
    torch.cuda.synchronize(side.device)
    with torch.cuda.stream(side):
        torch.cuda._sleep(500_000_000)
        seen.copy_(source)
    source.record_stream(side)
    del source
    torch.full((MIB,), -1.0, device="cuda")
    side.synchronize()
    check.assertEqual(seen.unique().tolist(), [7])


@habit
def record_a_stream() -> None:
    read_late(torch.cuda.Stream())


@habit
def free_a_side_streams_tensor() -> None:
    """Without record_stream, as FSDP frees its gradients. A third stream then wants memory."""
    with torch.cuda.stream(torch.cuda.Stream()):
        gradient = torch.full((MIB,), 7.0, device="cuda")
    torch.cuda.synchronize()
    torch.cuda._sleep(500_000_000)
    seen = gradient.clone()
    del gradient
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            time.sleep(0.01)
            torch.full((MIB,), -1.0, device="cuda")
    check.assertEqual(seen.unique().tolist(), [7])


@habit
def record_another_gpus_streams() -> None:
    other = other_gpus()[0]
    read_late(torch.cuda.Stream(other))
    read_late(torch.cuda.default_stream(other))


@habit
def copy_to_other_gpus() -> None:
    """A flat copy is the driver's, and one that transposes is a kernel if there is a link."""
    values = torch.randn(300, 500)
    here = values.cuda()
    for other in other_gpus():
        check.assertTrue(here.to(other).to(here.device).cpu().equal(values))
        check.assertTrue(torch.empty(500, 300, device=other).copy_(here.T).cpu().equal(values.T))


@habit
def replay_graphs_that_share_a_pool() -> None:
    source = torch.empty(MIB, device="cuda")
    graphs, results = [torch.cuda.CUDAGraph() for _ in range(3)], []
    pool = torch.cuda.graph_pool_handle()
    for graph in graphs:
        with torch.cuda.graph(graph, pool=pool):
            results.append(torch.empty(16, MIB, device="cuda")[-1].copy_(source).clone())
    check.assertLess(torch.cuda.memory_reserved(), 2 * 16 * source.nbytes)
    torch.cuda.empty_cache()
    for graph, result in zip(graphs, results):
        values = torch.randn(MIB)
        source.copy_(values)
        graph.replay()
        check.assertTrue(result.cpu().equal(values))
    del graph, graphs, result, results
    gc.collect()
    # The driver tells of a graph's end from a thread of its own.
    deadline = time.monotonic() + 10
    while torch.cuda.memory_reserved() >= 16 * source.nbytes:
        check.assertLess(time.monotonic(), deadline, "the graphs' memory has not come back")
        torch.cuda.empty_cache()


@habit
def train_graphed_callables() -> None:
    sample = torch.zeros(32, 256, dtype=torch.float64, device="cuda")
    trains_like_the_cpu(lambda model: torch.cuda.make_graphed_callables(model, (sample,)), [32] * 4)


@habit
def use_a_mem_pool() -> None:
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = torch.empty(MIB, device="cuda")
    outside = torch.empty(MIB, device="cuda")
    addresses = [block["address"] for segment in pool.snapshot() for block in segment["blocks"]]
    check.assertIn(inside.data_ptr(), addresses)
    check.assertNotIn(outside.data_ptr(), addresses)
    check.assertEqual(pool.use_count(), 1)


@habit
def load_with_workers() -> None:
    total = torch.zeros(10, device="cuda")
    rows = torch.arange(100.0)
    for batch in torch.utils.data.DataLoader(rows, 10, num_workers=2, pin_memory=True):
        total += batch.cuda(non_blocking=True)
    assert_close(total.cpu(), rows.view(10, 10).sum(0))


@habit
def be_refused_sending_a_tensor() -> None:
    with check.assertRaisesRegex(RuntimeError, r"send tensor\.cpu\(\)"):
        torch.multiprocessing.reductions.reduce_tensor(torch.empty(4, device="cuda"))


def lend_a_tensor(connection: Any, ordinal: int) -> None:
    tensor = torch.arange(5).to(ordinal)
    connection.send(tensor)
    connection.recv()


@habit
def receive_a_tensor() -> None:
    """The sender has PyTorch's own allocator."""
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(
        target=lend_a_tensor, args=(theirs, torch.cuda.current_device()), daemon=True
    ).start()
    theirs.close()
    check.assertEqual(ours.recv().tolist(), [0, 1, 2, 3, 4])
    ours.send("done")


@habit
def exchange_through_dlpack() -> None:
    turned = torch.randn(300, 500, device="cuda").T
    buffer = megcore.empty((500, 300), "float32", this_device())
    buffer.copy_from(turned)
    check.assertTrue(torch.from_dlpack(buffer).equal(turned))


@habit
def exchange_with_cupy() -> None:
    cupy = module("cupy")
    buffer = megcore.empty((6,), "int64", this_device())
    with cupy.cuda.Device(torch.cuda.current_device()) as device:
        cupy.from_dlpack(buffer)[...] = cupy.from_dlpack(torch.arange(6, device="cuda")) * 3
        device.synchronize()
    check.assertEqual(torch.from_dlpack(buffer).tolist(), [0, 3, 6, 9, 12, 15])
