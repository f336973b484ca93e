"""`python -m megcore replay`, on small files of each kind that it reads."""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch

COMMAND = [sys.executable, "-m", "megcore", "replay"]
MIB = 1 << 20

# Takes the place of the pool, and prints the handle of each call.
SPY = rb"""#include <stdio.h>
int megcoreMallocAsync(void* handle) { return fprintf(stderr, "%p\n", handle) < 0; }
int megcoreFreeAsync(void* handle) { return fprintf(stderr, "%p\n", handle) < 0; }
"""


class ReplayTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def saved(self, content: Any) -> Path:
        """Text and bytes as they are, and anything else as a pickle."""
        if isinstance(content, Path):
            return content
        if not isinstance(content, (str, bytes)):
            content = pickle.dumps(content, 4)
        path = self.folder / "recording"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def launch(self, content: Any, *options: str) -> subprocess.CompletedProcess[str]:
        command = [*COMMAND, str(self.saved(content)), *options]
        return subprocess.run(command, capture_output=True, text=True)

    def text(self, content: Any, *options: str) -> str:
        done = self.launch(content, *options)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return done.stdout

    def report(self, content: Any, *options: str) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(self.text(content, "--json", *options))
        del report["nanoseconds"]
        return report

    def expect(self, content: Any, *options: str, note: str = "", **figures: Any) -> None:
        report = self.report(content, *options)
        self.assertEqual({key: report.get(key) for key in figures}, figures)
        self.assertIn(note, "\n".join(report.get("notes", [])))

    def refused(self, cause: str, content: Any, *options: str, status: int = 2) -> None:
        done = self.launch(content, *options)
        found = (done.returncode, done.stdout, done.stderr.count("\n"))
        self.assertEqual(found, (status, "", 1), done.stderr)
        self.assertIn(cause, done.stderr)


def entry(action: str, address: int, size: int, stream: int = 0) -> dict[str, Any]:
    return {"action": action, "addr": address, "size": size, "stream": stream, "frames": []}


def segment(address: int, size: int, *live: int, device: int = 0) -> dict[str, Any]:
    """Its live blocks are 1 MiB apart from its start."""
    blocks = [{"size": MIB, "requested_size": x, "state": "active_allocated"} for x in live]
    blocks.append({"size": size - len(live) * MIB, "requested_size": 77, "state": "inactive"})
    return {"device": device, "address": address, "total_size": size, "stream": 0, "blocks": blocks}


def snapshot(segments: list[Any], *histories: list[Any]) -> dict[str, Any]:
    return {"segments": segments, "device_traces": list(histories)}


class Snapshots(ReplayTest):
    # The block at 0 is never touched, and the history starts between two steps of a free.
    HISTORY = [
        entry("alloc", MIB, 200),
        entry("free_completed", 2 * MIB, 30),
        entry("alloc", 2 * MIB, 5, stream=7),
        entry("free_requested", 2 * MIB, 5, stream=7),
        entry("alloc", 3 * MIB, 40),
        entry("free_completed", 2 * MIB, 5, stream=7),
        entry("free_requested", 3 * MIB, 40),
        entry("free_completed", 3 * MIB, 40),
    ]
    WHOLE = snapshot([segment(0, 20 * MIB, 1000, 200)], HISTORY)

    def test_blocks_from_before_the_history_and_frees_at_their_completion(self) -> None:
        for protocol in (0, 2, 5):
            self.expect(
                pickle.dumps(self.WHOLE, protocol),
                allocations=5,
                earlierAllocations=2,
                frees=3,
                streams=2,
                peakLiveBytes=1245,
                recordedPeakReservedBytes=20 * MIB,
                note="starts at its peak",
            )

    def test_a_history_without_completions(self) -> None:
        history = [entry("alloc", 0, 8), entry("free_requested", 0, 8), entry("alloc", 512, 9)]
        self.expect(snapshot([], history), peakLiveBytes=9)

    def test_the_reserve_at_its_peak(self) -> None:
        for grow, shrink in (("segment_alloc", "segment_free"), ("segment_map", "segment_unmap")):
            history = [entry(grow, 0, 40 * MIB), *self.HISTORY, entry(shrink, 0, 22 * MIB)]
            content = snapshot([segment(0, 20 * MIB, 1000, 200)], history)
            self.expect(content, recordedPeakReservedBytes=42 * MIB, notes=None)
        self.assertRegex(self.text(content), r"peak reserved .*\nrecorded +44040192 bytes")

    def test_segments_that_contradict_the_history_give_no_reserve(self) -> None:
        history = [entry("segment_alloc", 0, 2 * MIB), entry("alloc", 0, 8)]
        self.expect(snapshot([], history), recordedPeakReservedBytes=None, note="do not fit")

    def test_what_is_left_out_is_said(self) -> None:
        alloc, free = entry("alloc", 0, 8), entry("free_completed", 0, 8)
        for history, note in (
            ([alloc, alloc], "no recorded free, kept until their address is reused: 1"),
            ([alloc, free, free], "no recorded allocation, left out: 1"),
            ([alloc, {"action": "oom", "size": 1 << 50}], "ran out of memory"),
        ):
            self.expect(snapshot([], history), peakLiveBytes=8, note=note)

    def test_segments_alone(self) -> None:
        segments = [segment(0, 4 * MIB, 10, 20)]
        for content in (segments, snapshot(segments, [])):
            self.expect(content, peakLiveBytes=30, note="no history")

    def test_our_own_snapshot(self) -> None:
        path = self.folder / "peak.pickle"
        self.report(self.WHOLE, "sim", f"--snapshot={path}")
        self.expect(path, peakLiveBytes=1245)

    def test_each_stream_has_a_handle(self) -> None:
        spy = self.folder / "spy.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", spy], input=SPY, check=True)
        history = [entry("alloc", i, 8, stream) for i, stream in enumerate([-5, 0, -5, 1 << 47])]
        history.append(entry("free_completed", 1, 8))
        command = [*COMMAND, str(self.saved(snapshot([], history))), "sim"]
        settings = os.environ | {"LD_PRELOAD": str(spy)}
        handles = subprocess.run(command, env=settings, capture_output=True).stderr.split()
        self.assertEqual([handles.index(handle) for handle in handles], [0, 1, 0, 3, 1])
        self.refused(
            "megcoreCreateComputingHandle", snapshot([], history), "sim,max_queues=2", status=1
        )

    def test_choosing_a_device(self) -> None:
        segments = [segment(0, 2 * MIB, 10), segment(0, 4 * MIB, 20, device=2)]
        content = snapshot(segments, [entry("alloc", MIB, 1)], [], [entry("alloc", MIB, 2)])
        self.expect(content, recordedDevice="2", peakLiveBytes=22, note="0 (peak live 11 bytes)")
        for name in ("0", "cuda:0", " NPU : 0"):
            self.expect(content, "--device", name, recordedPeakReservedBytes=2 * MIB)
        self.refused("'1' is not among the recorded devices: 0 (", content, "--device=1")

    def test_where_memory_runs_out(self) -> None:
        content = snapshot([segment(0, 2 * MIB, 10)], [entry("alloc", MIB, 8 * MIB)])
        self.refused("entry 1: megcoreMallocAsync", content, "--limit=4M", status=1)
        self.refused("before the recording: megcoreMallocAsync", content, "--limit=1", status=1)

    def test_the_plot_has_the_recorded_reserve(self) -> None:
        path = self.folder / "plot.svg"
        self.report(self.WHOLE, f"--svg={path}")
        texts = ElementTree.parse(path).getroot().itertext()
        self.assertIn("recorded reserve, peak 20 MiB", list(texts))

    def test_no_code_runs(self) -> None:
        witness = self.folder / "witness"

        class Trap:
            def __reduce__(self) -> tuple[Any, ...]:
                return os.mkdir, (str(witness),)

        for protocol in (0, 2, 4):
            self.refused("'posix.mkdir', which could", pickle.dumps({"segments": Trap()}, protocol))
        self.assertFalse(witness.exists())

    def test_pickles_that_attack_the_loader(self) -> None:
        as_key = b"\x80\x02})%bNs."
        self.refused("out of memory; the limit", b"\x80\x02Nr\xff\xff\xff\x7f.")
        self.refused("the limit for a file of its size", as_key % (b"2\x86" * 80))
        self.refused("nested too deeply", as_key % (b"\x85" * 2_000_000))

    def test_wrong_contents(self) -> None:
        data = pickle.dumps(self.WHOLE)
        for cause, content in (
            ("cut short", data[:-1]),
            ("cut short", data[:40]),
            ("damaged", data[:-1] + b"\xff"),
            ("more data follows", data + data),
            ("not a memory snapshot", {"weights": [1.0]}),
            ("records no allocation", snapshot([], [])),
            ("'segments' is missing, or is not a list", {"segments": 3}),
            ("has no action", snapshot([], [None])),
            ("entry 1: 'addr' is missing", snapshot([], [{"action": "alloc", "size": 1}])),
            ("entry 1: a size is negative", snapshot([], [entry("alloc", 0, -1)])),
            ("over 1024 streams", snapshot([], [entry("alloc", i, 1, i) for i in range(1025)])),
        ):
            self.refused(cause, content)


def event(time: float, address: int, change: int, gpu: int = 0, **more: Any) -> dict[str, Any]:
    args = {"Device Type": int(gpu >= 0), "Device Id": gpu, "Addr": address, "Bytes": change}
    args |= {"Total Allocated": more.pop("live", 0), "Total Reserved": more.pop("reserved", 0)}
    return {"ph": "i", "name": "[memory]", "pid": 1, "ts": time, "args": args} | more


def chrome(*events: Any) -> str:
    other = {"ph": "X", "name": "aten::add", "ts": 0, "dur": 1, "args": {"Bytes": 99}}
    return json.dumps({"schemaVersion": 1, "traceEvents": [other, *events]}, indent=1)


class ChromeTraces(ReplayTest):
    # Another thread's event comes last. 5000 bytes are live throughout, and 512 at the start.
    TRACE = chrome(
        event(1, 16, 1024, live=6536, reserved=2 * MIB),
        event(3, 32, 2048, live=7560, reserved=4 * MIB),
        event(4, 48, -512, live=7048, reserved=4 * MIB),
        event(2.5, 16, -1024, live=5512, reserved=2 * MIB),
    )

    def test_a_trace_that_starts_late(self) -> None:
        self.expect(self.TRACE, peakLiveBytes=2560, earlierAllocations=1, recordedDevice="cuda:0")
        self.expect(self.TRACE, recordedPeakReservedBytes=4 * MIB, recordedPeakLiveBytes=7560)
        self.assertRegex(self.text(self.TRACE), r"\nnot listed +5000 bytes")

    def test_forms_of_the_file(self) -> None:
        expected = self.report(self.TRACE)
        for form in (
            gzip.compress(self.TRACE.encode()),
            "\ufeff" + self.TRACE.replace("\n", "\r\n"),
            self.TRACE.encode("utf-16"),
            self.TRACE.encode().replace(b"aten::add", b"\t\xff"),
            json.dumps(json.loads(self.TRACE)["traceEvents"]),
        ):
            self.assertEqual(self.report(form), expected)

    def test_times_that_differ_past_a_floats_precision(self) -> None:
        trace = chrome(event(1, 1, 8), event(7, 2, 8), event(6, 1, -8))
        trace = trace.replace('"ts": 7', '"ts": 1700000000000000.02')
        self.expect(trace.replace('"ts": 6', '"ts": 1700000000000000.01'), peakLiveBytes=8)

    def test_events_without_addresses(self) -> None:
        trace = chrome(event(1, 0, 8), event(2, 0, 8), event(3, 0, -8), event(4, 0, -3))
        self.expect(trace.replace("Addr", "Other"), peakLiveBytes=19, frees=2, note="no addresses")

    def test_choosing_a_device_or_a_process(self) -> None:
        events = [event(1, 1, 10, -1), event(1, 1, 20), event(1, 1, 30, 1)]
        trace = chrome(*events, event(1, 1, 40, 1, pid="\x1b<Rank>"))
        self.expect(trace, recordedDevice="cuda:1@\x1b<rank>", peakLiveBytes=40)
        self.assertIn("cuda:1@\\x1b<rank>", self.text(trace))
        for name, peak in (("CPU", 10), ("0", 20), ("cuda:1@1", 30)):
            self.expect(trace, "--device", name, peakLiveBytes=peak)
        self.refused("could be any of cuda:0", trace, "--device=cuda")

    def test_what_pytorchs_profiler_writes(self) -> None:
        with torch.profiler.profile(profile_memory=True):
            kept = [torch.empty(700, dtype=torch.uint8)]
        for name in ("trace.json", "trace.json.gz"):
            with torch.profiler.profile(profile_memory=True) as profiler:
                kept += [torch.empty(n, dtype=torch.uint8) for n in (3000, 50000)]
                kept.clear()
                kept.append(torch.empty(700, dtype=torch.uint8))
            profiler.export_chrome_trace(str(self.folder / name))
            self.expect(self.folder / name, peakLiveBytes=53700, allocations=4, frees=3)

    def test_wrong_contents(self) -> None:
        for end in (10, 120, len(self.TRACE) // 2, -1):
            self.refused("cut short", self.TRACE[:end])
        self.refused("line 5: the JSON is damaged", self.TRACE.replace('"X"', "X"))
        self.refused("profile_memory=True", chrome())
        self.refused("event 2: 'Bytes'", chrome(event(1, 1, 1 << 70)))
        self.refused("event 2: 'ts'", chrome(event(1, 1, 1, ts=None)))
        self.refused("nested too deeply", '{"a":' * 1_000_000)


class AscendTables(ReplayTest):
    # The first block is released at 20, but another stream has it until 35.
    TABLE = (
        "Name,Size(KB),Allocation Time(us),Release Time(us),Active Release Time(us),Duration(us),"
        "Allocation Total Allocated(MB),Allocation Total Reserved(MB),Allocation Total Active(MB),"
        "Stream Ptr,Device Type\n"
        "aten::a,1024.5,1764246877074310.300\t,1764246877074320.300\t,1764246877074335.001\t,10.0\t,"
        "3.0,20.0,3.0,2,NPU:3\n"
        "aten::b,2048.0,1764246877074335.000\t,,,,4.0,40.0,5.0,9,NPU:3\n"
        "cann::c,0.5,1764246877074340.000\t,1764246877074341.000\t,,1.0,1.0,2.0,,,NPU:3\n"
    )

    def test_torch_npus_table(self) -> None:
        self.expect(self.TABLE, peakLiveBytes=3 * MIB + 512, streams=3, recordedDevice="npu:3")
        self.expect(self.TABLE, recordedPeakReservedBytes=42 * MIB, recordedPeakLiveBytes=6 * MIB)

    def test_forms_in_which_spreadsheets_save_it(self) -> None:
        expected = self.report(self.TABLE)
        plain = self.TABLE.replace("\t", "")
        for form in (
            "\ufeff" + self.TABLE.replace("\n", "\r\n"),
            "sep=;\r" + plain.replace(",", ";").replace(".", ",").replace("\n", "\r;;\r"),
            plain.replace(",", "\t").encode("utf-16"),
            b"\xfe\xff" + plain.upper().replace("CANN", "cann").encode("utf-16-be"),
            plain.replace("aten::a", '"\u7b97\u5b50, ""a"""').encode("gbk"),
        ):
            self.assertEqual(self.report(form), expected)

    def test_an_older_table_with_a_release_alone(self) -> None:
        table = (
            "Name,Size(KB),Allocation Time(us),Release Time(us),Duration(us),Device Type\n"
            "a,1,5,6,1,NPU:0\n,-4,,7,,NPU:0\nb,2,7,7,0,NPU:0\nc,1,1,2,1,NPU:1\n"
        )
        self.expect(table, peakLiveBytes=5120, earlierAllocations=1, frees=3, note="npu:1")

    def test_msprofs_table(self) -> None:
        table = (
            "Device_id,Name,Size(KB),Allocation Time(us),Duration(us),"
            "Allocation Total Reserved(KB),Device\n"
            "0,a,1,10,5,64,NPU:0\n0,b,2,15,N/A,96,NPU:0\n0,,-8,,,,NPU:0\n"
        )
        self.expect(table, peakLiveBytes=2048, recordedPeakReservedBytes=96 << 10, note="no time")

    def test_wrong_contents(self) -> None:
        rounded = self.TABLE.replace("310.300", "310").replace("320.300", "330")
        for cause, content in (
            ("line 4: the row has 3 fields, and the header 11: the file was", self.TABLE[:-50]),
            ("line 2: the row has 12 fields", self.TABLE.replace("1024.5", "1,024.5")),
            ("line 2: the size is '1,024'", self.TABLE.replace("1024.5", '"1,024"')),
            ("could separate thousands", self.TABLE.replace(",", ";").replace("2048.0", "2.048")),
            ("line 3: the size is missing", self.TABLE.replace("2048.0", "")),
            ("has been rounded", self.TABLE.replace("1764246877074310.300", "1.76425E+15")),
            ("has been rounded", self.TABLE.replace(",9,", ",9.45723E+13,")),
            ("the times have been rounded", rounded),
            ("released before", self.TABLE.replace("335.001", "305.001")),
            ("'Size(pages)' has no known unit", self.TABLE.replace("(KB)", "(pages)")),
            ("is there twice", self.TABLE.replace("Name", "Size(MB)")),
            ("damaged or cut short", self.TABLE.replace(",2,NPU", ',2,"NPU')),
            ("the header needs", "Name,Size(KB),Allocation Time(us)\na,1,1\n"),
        ):
            self.refused(cause, content)


class Lifetimes(ReplayTest):
    ROWS = "#a,0,3,100\nb,3,9,20\nc,0,9,3\n"

    def test_upper_is_past_the_end(self) -> None:
        self.expect("id,lower,upper,size\n" + self.ROWS, peakLiveBytes=103, recordedDevice=None)
        for header in ("buffer_id,begin,end,size\n", "Buffer, Start, End, Size\n"):
            self.expect(header + self.ROWS, peakLiveBytes=123, note="still live at its 'end'")

    def test_gaps_and_a_solution(self) -> None:
        table = "id,lower,upper,size,gaps,offset\na,0,9,100,%s,0\nb,3,5,70,,130\n"
        for gaps, peak in (("", 170), ("1-2 3-5", 100), ("3-5@10:50", 110)):
            self.expect(table % gaps, peakLiveBytes=peak, recordedPeakReservedBytes=200)
        self.refused("line 2: the gap '3'", table % "3")
        self.refused("gaps do not fit", table % "3-10")

    def test_offsets_that_are_no_solution(self) -> None:
        table = "id,lower,upper,size,offset\na,0,1,8,0\nb,0,1,8,%d\n"
        self.expect(table % 0, recordedPeakReservedBytes=None, note="overlap")
        self.refused("line 3: the offset is negative", table % -1)

    def test_comments_as_a_spreadsheet_saves_them(self) -> None:
        self.expect("id,lower,upper,size\n# one\n# two,,,\n" + self.ROWS, peakLiveBytes=103)

    def test_doubts_are_noted(self) -> None:
        self.expect("id,lower,upper,size\na,0,1,8\nb,0,0,9\n", peakLiveBytes=8, note="empty")
        self.expect("id,lower,upper,size\na,0,1,8", note="cut short")

    def test_wrong_contents(self) -> None:
        for cause, content in (
            ("unknown column 'size (mb)'", "id,lower,upper,size (MB)\n" + self.ROWS),
            ("no column 'lower'", "id,upper,size\na,1,1\n"),
            ("line 2: the size is '1.024'", "id;lower;upper;size\na;0;1;1.024\n"),
            ("line 2: the row has 5 fields", "id,lower,upper,size\na,0,1,1,024\n"),
            ("line 2: '536' is in a column with no name", "id,lower,upper,size,\na,0,1,1,536\n"),
            ("line 2: the size could be 1,024", "id,lower,upper,size,hint\na,0,1,1,024\n"),
            ("line 2: the lifetime ends before", "id,lower,upper,size\na,2,1,1\n"),
            ("line 2: the row has 3 fields", "id,lower,upper,size\na,0,1"),
            ("records no allocation", "id,lower,upper,size\n"),
        ):
            self.refused(cause, content)
        self.refused("names no devices", "id,lower,upper,size\n" + self.ROWS, "--device=0")


class AnyFile(ReplayTest):
    TABLE = b"op,id,bytes\nalloc,0,4096\nalloc,1,5\nfree,0,4096\n"

    def test_the_c_commands_table_and_options(self) -> None:
        for form in (self.TABLE, gzip.compress(self.TABLE)):
            self.expect(form, "sim", "--limit=2M", peakLiveBytes=4101)
        self.refused("line 1: unknown header", self.TABLE.replace(b"bytes", b"MB"))
        self.refused("unknown option", self.TABLE, "--frob")
        self.assertIn("Usage: python -m megcore replay", self.text("", "--help"))

    def test_a_pipe(self) -> None:
        data = gzip.compress(ChromeTraces.TRACE.encode())
        done = subprocess.run([*COMMAND, "-"], input=data, capture_output=True, check=True)
        self.assertIn(b"2560 bytes", done.stdout)

    def test_files_that_cannot_be_read(self) -> None:
        packed = gzip.compress(self.TABLE)
        for cause, content in (
            ("No such file", self.folder / "missing"),
            ("Is a directory", self.folder),
            ("is empty", ""),
            ("save a workbook as CSV", b"PK\3\4\0"),
            ("cut short", packed[:-9]),
            ("damaged", packed[:-8] + bytes(8)),
            ("compressed twice", gzip.compress(packed)),
            ("4 MiB of comments", "# a comment\n" * 400_000 + "id,lower,upper,size\n"),
        ):
            self.refused(cause, content)

    def test_size_limits(self) -> None:
        path = self.saved(b"\x80\x04")
        os.truncate(path, (4 << 30) + 1)
        self.refused("limit of 4 GiB", path)
        self.refused("200 times its size", gzip.compress(b"{") + gzip.compress(b" " * MIB) * 4000)

    def test_the_reader_does_not_outlive_a_killed_command(self) -> None:
        command = [*COMMAND, str(self.saved("id,lower,upper,size\n" + "a,1,2,64\n" * 100_000))]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            while not (reader := children.read_text()):
                self.assertIsNone(process.poll())
                time.sleep(0.001)
            process.kill()
            try:
                process.communicate(timeout=20)  # The reader has the pipe too.
            except subprocess.TimeoutExpired:
                os.kill(int(reader), signal.SIGKILL)
                raise

    def test_progress_is_shown_on_a_terminal_and_erased(self) -> None:
        path = self.saved("id,lower,upper,size\n" + "a block,100000,200000,64\n" * 50000)
        terminal, device = os.openpty()
        with subprocess.Popen([*COMMAND, str(path)], stdout=device, stderr=device):
            os.close(device)
            screen = b""
            with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO.
                while piece := os.read(terminal, 4096):
                    screen += piece
        os.close(terminal)
        self.assertRegex(screen, rb"(?s)reading 1 MiB.*parsing .*replaying 50%.*\r +\rallocations")
