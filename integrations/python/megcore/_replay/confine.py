"""Runs a reader in a process of its own, with memory and time in proportion to the file.

Twenty bytes of pickle can ask for gigabytes, and a few hundred can overflow the stack or keep a
hash going for years, all without running any code.
"""

from __future__ import annotations

import gc
import multiprocessing
import resource
import signal
from multiprocessing.connection import Connection
from typing import Callable, NamedTuple

from . import progress
from .recording import Recording
from .refusal import Refusal


class Allowance(NamedTuple):
    memory_bytes: int
    cpu_seconds: int


def allowance_for(size: int, is_table: bool) -> Allowance:
    """Several times what real files need. A table has the most blocks in a MiB."""
    seconds_per_mib = 10 if is_table else 1
    return Allowance((1 << 30) + 32 * size, 2 + (seconds_per_mib * size >> 20))


def _lower(limit: int, value: int) -> None:
    soft, hard = resource.getrlimit(limit)
    if soft == resource.RLIM_INFINITY or value < soft:
        resource.setrlimit(limit, (value, hard))


def _outcome(read: Callable[[], Recording], allowance: Allowance) -> Recording | str:
    try:
        return read()
    except Refusal as refusal:
        return str(refusal)
    except RecursionError:
        return "the file is nested too deeply"
    except MemoryError:
        return f"out of memory; the limit for this file is {allowance.memory_bytes >> 20} MiB"


def _serve(
    read: Callable[[], Recording], allowance: Allowance, receiver: Connection, sender: Connection
) -> None:
    receiver.close()  # Or sending would wait for ever once the parent has been killed.
    _lower(resource.RLIMIT_AS, allowance.memory_bytes)
    _lower(resource.RLIMIT_CPU, allowance.cpu_seconds)
    _lower(resource.RLIMIT_CORE, 0)
    gc.disable()  # It would walk the growing document again and again.
    outcome = _outcome(read, allowance)
    progress.end()
    sender.send(outcome)


def _cause_of_end(status: int | None, allowance: Allowance) -> str:
    if status == -signal.SIGXCPU:
        return f"reading took over {allowance.cpu_seconds} s, the limit for a file of its size"
    if status == -signal.SIGKILL:
        return "the reader was killed, as happens when the machine runs out of memory"
    return "the reader crashed: the file is damaged, or nested too deeply"


def confined(read: Callable[[], Recording], allowance: Allowance) -> Recording:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(read, allowance, receiver, sender))
    child.start()
    sender.close()
    try:
        outcome: Recording | str = receiver.recv()
    except EOFError:
        child.join()
        outcome = _cause_of_end(child.exitcode, allowance)
    child.join()
    if isinstance(outcome, str):
        raise Refusal(outcome)
    return outcome
