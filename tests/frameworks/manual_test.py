"""The examples of docs/python.md, and a first use of the parts that it only names."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, no-check-untyped-defs

import ctypes
import multiprocessing

import numpy
import pytest
from package_rig import download, kernels_path

import megcore


def test_events():
    device = megcore.Device("sim")
    with megcore.Queue(device) as queue:
        weights = queue.empty(1000)
        start = queue.record(timing=True)
        queue.copy(weights, numpy.ones(1000, "float32"))
        seconds = queue.record(timing=True).seconds_since(start)
    assert seconds > 0 and download(weights).sum() == 1000


def test_kernels_and_command_lists():
    device, library = megcore.Device("sim"), kernels_path()
    queue = megcore.Queue(device)

    scale = device.load_module("host", path=library).function("scale")
    x = megcore.from_dlpack(numpy.ones(256, "float32"), device, copy=True)
    queue.launch(scale, 4, 64, megcore.updates(x), ctypes.c_float(3))

    with megcore.Recorder(device) as recorder:
        recorder.launch(scale, 4, 64, megcore.updates(x), ctypes.c_float(2))
        step = recorder.finish()
    step.make_graph()  # where the device has graphs
    for _ in range(3):
        queue.run(step)

    assert (download(x) == 24).all()


def work(token):
    weights = token.open()
    weights.copy_from(numpy.ones(weights.shape, weights.dtype))


def test_sharing():
    weights = megcore.empty(1000, "float32", "sim", shareable=True)
    worker = multiprocessing.get_context("spawn").Process(target=work, args=[weights.share()])
    worker.start()
    worker.join()
    assert download(weights).sum() == 1000


def test_diagnostics(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with megcore.checking(), megcore.tracing("trace.json"):
        queue = megcore.Queue("sim", label="upload")
        queue.fill(queue.empty(1000), 0)
    assert "megcoreFill" in (tmp_path / "trace.json").read_text()


@pytest.mark.megcore(seeds=8)
def test_hand_over(sim_device):
    with megcore.Queue(sim_device) as producer, megcore.Queue(sim_device) as consumer:
        first, second = producer.empty(100), consumer.empty(100)
        producer.fill(first, 42)
        consumer.copy(second, first)
    assert (numpy.from_dlpack(second, device="cpu") == 42).all()
