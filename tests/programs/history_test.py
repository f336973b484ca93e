#!/usr/bin/env python3
"""Checks that a snapshot's history leads to its layout, as PyTorch's viewer needs it to."""

import os
import pickle
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

SCENES = os.path.abspath("tests/programs/history_scenes")
WITH_PAGES = ("cpu", "sim:1")
WITHOUT_PAGES = ("sim,pages=off", "sim,opaque")
GROWS = ("segment_map", "segment_alloc")
SHRINKS = ("segment_unmap", "segment_free")

Snapshot = dict[str, Any]


def play(scene: str, spec: str, **settings: str) -> dict[str, Snapshot]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run((SCENES, scene, spec), cwd=folder, env=os.environ | settings, check=True)
        return {path.name: pickle.loads(path.read_bytes()) for path in Path(folder).iterdir()}


def history(snapshot: Snapshot) -> list[dict[str, Any]]:
    return list(snapshot["device_traces"][-1])


def sizes(snapshot: Snapshot, action: str) -> list[int]:
    return [entry["size"] for entry in history(snapshot) if entry["action"] == action]


class State:
    """Starts as a layout, and undoes entries. It refuses any that does not fit."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.segments = {s["address"]: s["total_size"] for s in snapshot["segments"]}
        self.blocks = {
            block["address"]: block["requested_size"]
            for segment in snapshot["segments"]
            for block in segment["blocks"]
            if block["state"] != "inactive"
        }

    def segment_around(self, address: int, size: int) -> int:
        (start,) = (a for a, n in self.segments.items() if a <= address and address + size <= a + n)
        return int(start)

    def undo(self, action: str, address: int, size: int) -> None:
        end = address + size
        if action == "alloc":
            assert self.blocks.pop(address) == size
        elif action == "free_requested":
            assert self.blocks[address] == size
        elif action == "free_completed":
            self.segment_around(address, 1)
            assert not any(a < end and address < a + n for a, n in self.blocks.items())
            self.blocks[address] = size
        elif action in GROWS:
            assert not any(address <= a < end for a in self.blocks)
            start = self.segment_around(address, size)
            rest = {start: address - start, end: start + self.segments.pop(start) - end}
            assert action == "segment_map" or not any(rest.values())
            self.segments |= {a: n for a, n in rest.items() if n > 0}
        else:
            assert action in SHRINKS
            assert not any(a < end and address < a + n for a, n in self.segments.items())
            if action == "segment_unmap":
                end += self.segments.pop(end, 0)
                address = next((a for a, n in self.segments.items() if a + n == address), address)
            self.segments[address] = end - address


def rewind(snapshot: Snapshot) -> State:
    state = State(snapshot)
    for entry in reversed(history(snapshot)):
        if entry["action"] != "oom":
            state.undo(entry["action"], entry["addr"], entry["size"])
    return state


class History(unittest.TestCase):
    def test_known_steps(self) -> None:
        large = (9 << 20) + 2
        for spec in WITH_PAGES + WITHOUT_PAGES:
            for check in ("0", "1"):
                with self.subTest(spec=spec, check=check):
                    snapshot = play("steps", spec, MEGCORE_CHECK=check)["all"]
                    self.assertEqual(len(snapshot["device_traces"]), 2 if spec == "sim:1" else 1)
                    self.assertEqual(sizes(snapshot, "alloc"), [101, large, 103])
                    freed = [11, 20012, 13, large, 101, 103]
                    self.assertEqual(sizes(snapshot, "free_requested"), freed)
                    self.assertEqual(sizes(snapshot, "free_completed"), freed)
                    self.assertEqual(sizes(snapshot, "oom"), [2**63 - 1])
                    older = rewind(snapshot).blocks.values()
                    self.assertCountEqual(older, [11, 20012, 13, 14, 20015, 16])
                    kind = 0 if spec in WITH_PAGES else 1
                    actions = {e["action"] for e in history(snapshot)} & {*GROWS, *SHRINKS}
                    self.assertEqual(actions, {GROWS[kind], SHRINKS[kind]})

    def test_streams_times_and_free_memory(self) -> None:
        began = time.time()
        entries = history(play("steps", "sim,memory=64MiB")["all"])
        slot, block, whole = (e["stream"] for e in entries if e["action"] == "alloc")
        self.assertEqual((len({0, slot, block}), whole), (3, 0))
        freed_on = [e["stream"] for e in entries if e["action"] == "free_requested"]
        self.assertEqual(freed_on, [slot, slot, 0, block, 0, 0])
        times = [e["time_us"] for e in entries]
        self.assertEqual(times, sorted(times))
        self.assertLess(times[0], times[-1])
        self.assertAlmostEqual(times[0] / 1e6, began, delta=24 * 3600)
        (failure,) = (e for e in entries if e["action"] == "oom")
        self.assertIn(failure["device_free"], range(1, 64 << 20))

    def test_a_full_ring_keeps_the_latest(self) -> None:
        for spec in WITHOUT_PAGES:
            snapshots = play("steps", spec)
            kept = {
                name: [
                    (e["action"], e["size"]) for e in history(s) if e["action"] != "free_completed"
                ]
                for name, s in snapshots.items()
            }
            for count in (1, 7):
                self.assertEqual(kept[str(count)], kept["all"][-count:])
                rewind(snapshots[str(count)])

    def test_sleeping_blocks_leave_and_return(self) -> None:
        for spec in (*WITH_PAGES, "sim,opaque"):
            snapshots = play("sleep", spec)
            before, asleep = State(snapshots["before"]), State(snapshots["asleep"])
            self.assertLess(len(asleep.blocks), len(before.blocks))
            for snapshot in snapshots.values():
                start = rewind(snapshot)
                self.assertEqual((start.blocks, start.segments), ({}, {}))

    def test_it_ends_at_the_layout_while_threads_allocate(self) -> None:
        for spec in WITH_PAGES + WITHOUT_PAGES:
            snapshots = play("threads", spec)
            self.assertEqual(len(snapshots), 40)
            for snapshot in snapshots.values():
                self.assertTrue(history(snapshot))
                rewind(snapshot)

    def test_starting_stopping_and_closing(self) -> None:
        seen = {name: sizes(s, "alloc") for name, s in play("switch", "sim").items()}
        self.assertEqual(seen, {"restarted": [2], "refused": [2, 3], "stopped": [], "reopened": []})

    def test_a_child_goes_on_with_its_own_copy(self) -> None:
        seen = {name: sizes(s, "alloc") for name, s in play("fork", "cpu").items()}
        self.assertEqual(seen, {"child": [1, 2], "parent": [1, 3]})


if __name__ == "__main__":
    unittest.main()
