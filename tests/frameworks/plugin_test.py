"""The pytest plugin, as a user's own run of pytest finds it."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, no-check-untyped-defs

import re
import subprocess
import sys

from package_rig import kernels_path

TESTS = """
import contextlib, ctypes, sys
import pytest

def test_nothing_is_loaded_until_it_is_used():
    assert "megcore" not in sys.modules

@pytest.mark.megcore(seeds=3, options="memory=64MiB")
def test_right(sim_device):
    import megcore
    assert sim_device.info.total_bytes == 64 << 20
    assert megcore.Device().spec == sim_device.spec

def test_order(sim_device):
    import megcore
    first, second = megcore.Queue(sim_device), megcore.Queue(sim_device)
    word = megcore.empty(1, "uint8", sim_device, pinned=True)
    view = memoryview(word)
    view[0] = 0
    first.fill(word, 1)
    second.fill(second.empty(1), 0)
    second.synchronize()
    seen = view[0]  # without a wait for the first queue
    first.synchronize()
    assert seen == 1

@pytest.mark.megcore(seeds=1)
def test_hidden_hazard(sim_device):
    import megcore
    with contextlib.suppress(megcore.Error):
        megcore.Queue(sim_device).copy(bytearray(1), megcore.empty(1, "uint8", sim_device))

@pytest.mark.megcore(seeds=1)
def test_unfinished_failure(sim_device):
    import megcore
    global queue
    queue = megcore.Queue(sim_device)
    queue.launch(sim_device.load_module("host", path=KERNELS).function("fail"), 1, 1, b"x")
"""


def run_pytest(folder, *options):
    (folder / "user_test.py").write_text(f"KERNELS = {str(kernels_path())!r}\n{TESTS}")
    command = [sys.executable, "-m", "pytest", "-rA", "--strict-markers", "--tb=short", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def seeds(output, outcome, test):
    return re.findall(rf"^{outcome} user_test.py::{test}\[seed=(\d+)\]", output, re.MULTILINE)


def test_it_names_the_seeds_that_fail_and_they_fail_again(tmp_path):
    output = run_pytest(tmp_path)
    assert "PASSED user_test.py::test_nothing_is_loaded" in output, output
    assert seeds(output, "PASSED", "test_right") == ["0", "1", "2"]
    assert seeds(output, "FAILED", "test_hidden_hazard") == ["0"] and "1 hazard(s)" in output
    assert seeds(output, "FAILED", "test_unfinished_failure") == ["0"] and "gave up" in output
    failed, passed = (seeds(output, x, "test_order") for x in ("FAILED", "PASSED"))
    assert failed and passed and len(failed + passed) == 32
    assert f"Failed with seed {failed[-1]}. Repeat it with --megcore-seed={failed[-1]}" in output
    again = run_pytest(tmp_path, "-k", "test_order", f"--megcore-seed={failed[-1]}")
    assert seeds(again, "(?:FAILED|PASSED)", "test_order") == seeds(again, "FAILED", "test_order")
    assert seeds(again, "FAILED", "test_order") == failed[-1:]
    fewer = run_pytest(tmp_path, "-k", "test_right", "--megcore-seeds=2")
    assert seeds(fewer, "PASSED", "test_right") == ["0", "1"]
