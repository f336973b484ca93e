"""The wheel that run.sh has built from a git URL, in environments that have nothing else."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, no-check-untyped-defs

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif("MEGCORE_WHEEL" not in os.environ, reason="needs the wheel that run.sh builds")
# The system's is often from before 3.12, where a class in Python cannot have the buffer protocol.
@pytest.mark.parametrize("python", [sys.executable, "python3"], ids=["ours", "system"])
def test_the_readmes_example_runs_outside_the_checkout(python, tmp_path):
    def run(*command):
        settings = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        return subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)

    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    installed = tmp_path / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", installed]
    result = run(*pip, "install", "--no-index", "--no-compile", os.environ["MEGCORE_WHEEL"])
    assert result.returncode == 0, result.stderr
    assert "No module named 'numpy'" in run(installed, "-c", "import numpy").stderr
    result = run(installed, shutil.copy(Path(__file__).with_name("readme_sample.py"), tmp_path))
    assert (result.stdout, result.stderr) == ("[[1.0, 7.0, 1.0], [1.0, 7.0, 1.0]]\n", "")
    assert result.returncode == 0
