"""The pytest plugin: `sim_device` runs a test on sim under the checker, once for each seed.

pytest imports this in every run, so it is outside the package and loads megcore only when used.
"""

from __future__ import annotations

import argparse
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    import megcore

_SEEDS = 32
_SEED = "_megcore_seed"  # the name of the parameter


def _natural(word: str) -> int:
    if not word.isdecimal():
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number from 0 up")
    return int(word)


def pytest_addoption(parser: Any) -> None:
    group = parser.getgroup("megcore")
    group.addoption("--megcore-seeds", type=_natural, metavar="N", help="run the seeds 0 to N - 1")
    group.addoption("--megcore-seed", type=_natural, metavar="SEED", help="run only this seed")


def pytest_configure(config: Any) -> None:
    usage = f'megcore(seeds={_SEEDS}, options=""): the seeds and options of sim_device'
    config.addinivalue_line("markers", usage)


def _settings(node: Any) -> tuple[int, str]:
    def megcore_marker(seeds: int = _SEEDS, options: str = "") -> tuple[int, str]:
        return seeds, options

    marker = node.get_closest_marker("megcore")
    return megcore_marker(*marker.args, **marker.kwargs) if marker else megcore_marker()


def pytest_generate_tests(metafunc: Any) -> None:
    if _SEED not in metafunc.fixturenames:
        return
    only, count = (metafunc.config.getoption(x) for x in ("--megcore-seed", "--megcore-seeds"))
    if count is None:
        count = _settings(metafunc.definition)[0]
    if count < 1:
        raise pytest.UsageError(f"sim_device needs at least one seed, not {count}")
    seeds = list(range(count)) if only is None else [only]
    metafunc.parametrize(_SEED, seeds, ids=[f"seed={seed}" for seed in seeds])


@pytest.fixture
def sim_device(request: Any, monkeypatch: Any, _megcore_seed: int) -> Iterator[megcore.Device]:
    """The simulator under the checker. The test runs once for each seed.

    MEGCORE_DEVICE names the same device meanwhile. `pytest.mark.megcore(seeds=N, options="opaque")`
    gives sim's options, which can change only if nothing from an earlier test keeps sim open.
    """
    import megcore

    spec = f"sim,seed={_megcore_seed},{_settings(request.node)[1]}".rstrip(",")
    monkeypatch.setenv("MEGCORE_DEVICE", spec)
    with megcore.checking(), megcore.Device(spec) as device:
        request.node.megcore_hazards_before = megcore.hazard_count()
        yield device


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: Any) -> None:
    """After a test that has passed, fails it for a queue's failure or a hazard that it hid."""
    __tracebackhide__ = True
    if not hasattr(item, "megcore_hazards_before"):
        return
    import megcore

    megcore.Device("sim").synchronize()
    if found := megcore.hazard_count() - item.megcore_hazards_before:
        pytest.fail(f"megcore's checker has found {found} hazard(s); the log has the reports")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: Any) -> Generator[None, Any, None]:
    report = (yield).get_result()
    seed = getattr(getattr(item, "callspec", None), "params", {}).get(_SEED)
    if report.failed and seed is not None:
        advice = f"Failed with seed {seed}. Repeat it with --megcore-seed={seed}"
        report.sections.append(("megcore", advice))
