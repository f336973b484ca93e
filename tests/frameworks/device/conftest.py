"""The tests of the PyTorch device. It cannot be taken back, so they have a process of their own."""

import gc
import types

import megcore.torch
import pytest
import torch

import megcore

# run.sh puts the plugins in MEGCORE_PLUGINS.
SPECS = ["sim:0", "sim:1,opaque", "opencl", "vulkan", "cpu", "minimal"]


def has_kernels(device):
    """Whether the device takes the code of megcore's own add and matmul."""
    formats = megcore.torch.current_queue(device).device.code_formats
    return "host" in formats or "opencl-c" in formats


@pytest.fixture(autouse=True)
def hazards():
    """Every test runs under the checker, which must report nothing unless the test expects it."""
    megcore.set_check_mode("refuse")
    before = megcore.hazard_count()
    torch.manual_seed(0)
    hazards = types.SimpleNamespace(expected=0)
    yield hazards
    for index in range(torch.accelerator.device_count()):
        torch.accelerator.synchronize(index)
    assert megcore.hazard_count() - before == hazards.expected


@pytest.fixture(params=SPECS)
def device(request):
    return megcore.torch.register_device(request.param)


@pytest.fixture
def sim():
    """The current device."""
    device = megcore.torch.register_device(SPECS[0])
    gc.collect()
    with torch.megcore.device(device):
        megcore.torch.fallback_counts(reset=True)
        yield device
