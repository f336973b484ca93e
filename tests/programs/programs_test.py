#!/usr/bin/env python3
"""Runs the megcore command and the pipeline example as a user would."""

import contextlib
import gzip
import json
import os
import pickle
import pickletools
import random
import re
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

MEGCORE = "tools/megcore/megcore"
PIPELINE = "examples/pipeline"
RACE = "examples/race"
ODD = {"MEGCORE_PLUGINS": os.path.abspath("tests/programs/libodd.so")}
ODD_NAME = '"q" \\ \n\x1b \u6607 \ufffd \ufffd\ufffd\ufffd \ufffd\ufffd'
QUICK = ("--time", "1", "--sizes", "4k")
CHUNK = 2 << 20


class ProgramTest(unittest.TestCase):
    def launch(
        self, args: tuple[str, ...], settings: dict[str, str], stdin: str = ""
    ) -> tuple[int, str, str]:
        env = {k: v for k, v in os.environ.items() if not k.startswith("MEGCORE_")}
        # Neither a sanitizer nor a real accelerator must change the results.
        env["MEGCORE_RED_ZONES"] = "off"
        env["MEGCORE_ACL_LIBRARY"] = "/missing/libascendcl.so"
        env["MEGCORE_CUDA_LIBRARY"] = "/missing/libcuda.so"
        done = subprocess.run(
            args, env=env | settings, input=stdin.encode(), capture_output=True, check=False
        )
        out, err = (b.decode(errors="replace") for b in (done.stdout, done.stderr))
        return done.returncode, out, err

    def output(self, *args: str, stdin: str = "", **settings: str) -> str:
        status, out, err = self.launch(args, settings, stdin)
        self.assertEqual((status, err), (0, ""), args)
        return out

    def refused(self, status: int, hint: str, *args: str, **settings: str) -> None:
        """The program prints one line, on stderr alone."""
        got, out, err = self.launch(args, settings)
        self.assertEqual((got, out, err.count("\n")), (status, "", 1), (args, err))
        self.assertIn(hint, err)


class Diagnostics(ProgramTest):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def test_modes(self) -> None:
        for mode, result in (("1", "megcoreErrorHazard"), (" Warn", "megcoreSuccess")):
            _, out, err = self.launch((RACE,), {"MEGCORE_CHECK": mode, "MEGCORE_DEVICE": "sim"})
            self.assertEqual(out.strip(), result)
            race, leak = err.splitlines()
            self.assertIn('reads bytes [0, 4096) of "weights"', race)
            self.assertEqual(len(set(re.findall(r"race\+0x[0-9a-f]+", race))), 3)
            self.assertRegex(leak, "leak: .*4096 bytes on sim:0, from megcoreMalloc at ")
        self.output(RACE, "--fixed", MEGCORE_CHECK="1")
        self.refused(2, "MEGCORE_CHECK", RACE, MEGCORE_CHECK="maybe")

    def test_pipeline_is_clean_and_traced(self) -> None:
        for spec in ("cpu", "sim,seed=3", "sim,timing=off,event_budget=2"):
            self.output(
                *(PIPELINE, spec, "-"),
                stdin="x" * (2 * CHUNK + 1),
                MEGCORE_CHECK="1",
                MEGCORE_TRACE=f"{self.folder}/%p.json",
                MEGCORE_TRACE_ALLOCATIONS=f"{self.folder}/trace.csv",
            )
            (path,) = self.folder.glob("[0-9]*.json")
            events = json.loads(path.read_text())["traceEvents"]
            path.unlink()
            slices = [e for e in events if e["ph"] == "X"]
            self.assertEqual(sum(e["name"] == "megcoreMemcpy" for e in slices), 9)
            ends: dict[int, float] = {}
            for each in slices:
                self.assertGreaterEqual(each["ts"] + 1e-4, ends.get(each["tid"], 0))
                ends[each["tid"]] = each["ts"] + each["dur"]
            starts = {e["id"]: e["ts"] for e in events if e["ph"] == "s"}
            self.assertGreaterEqual(len(starts), 3)
            for end in (e for e in events if e["ph"] == "f"):
                self.assertGreater(end["ts"], starts[end["id"]])
            live = [e["args"]["live"] for e in events if e["ph"] == "C" and e["name"] == "memory"]
            self.assertEqual((max(live), live[-1]), (4 * CHUNK, 0))
            replayed = self.output(MEGCORE, "replay", f"{self.folder}/trace.csv", "--json")
            self.assertEqual(json.loads(replayed)["peakLiveBytes"], 4 * CHUNK)

    def test_a_trace_that_cannot_be_written(self) -> None:
        path = self.folder / "trace.json"
        # ThreadSanitizer would crash on a scratch file of its own under this limit.
        limited = ("sh", "-c", f"export TMPDIR=/missing; ulimit -f 1; exec {RACE} --fixed")
        for args, trace, cause in (
            ((RACE, "--fixed"), "/missing/trace.json", "No such file"),
            (limited, str(path), "too large"),
        ):
            status, out, err = self.launch(args, {"MEGCORE_TRACE": trace})
            self.assertEqual((status, out, err.count("\n")), (0, "megcoreSuccess\n", 1))
            self.assertIn(cause, err)
        self.assertIn("traceEvents", json.loads(path.read_text()))


class CommandLine(ProgramTest):
    def test_version_and_help(self) -> None:
        self.assertRegex(self.output(MEGCORE, "--version"), r"^megcore \d+\.\d+\.\d+\n$")
        self.assertRegex(self.output(MEGCORE, "--help"), r"\n  info .*\n  bench ")
        self.assertIn("--sizes LIST", self.output(MEGCORE, "bench", "cpu", "-h"))

    def test_mistakes_list_what_is_valid(self) -> None:
        for hint, *args in [
            ("info, bench",),
            ("info, bench", "inof"),
            ("info, bench", "--frob"),
            ("--json, --help", "info", "--frob"),
            ("--sizes, --time, --json", "bench", "-x"),
            ("--sizes, --time, --json", "bench", "--=1"),
            ("a\\x0ab", "bench", "--a\nb"),
            ("needs a value", "bench", "--sizes"),
            ("takes no value", "bench", "--json=1"),
            ("twice", "bench", "--time=1", "--time=2"),
            ("in quotes", "bench", "cpu", ":0"),
            ("K, M, G", "bench", "--sizes", "4K,64Q"),
            ("such as 4096", "bench", "--sizes", "4K,"),
            ("at least 1", "bench", "--sizes", "0"),
            ("at most 64", "bench", "--sizes", ",".join(["1"] * 65)),
            ("from 1 to", "bench", "--time", "0"),
            ("from 1 to", "bench", "--time", "soon"),
        ]:
            self.refused(2, hint, MEGCORE, *args)

    def test_bad_specs(self) -> None:
        for command in ("info", "bench"):
            self.refused(2, "cpu", MEGCORE, command, "tpu")
            self.refused(2, "colour", MEGCORE, command, "cpu,colour=red")
            self.refused(1, "fell off the bus", MEGCORE, command, "odd:1", **ODD)
        self.refused(2, "MEGCORE_DEVICE", MEGCORE, "bench", MEGCORE_DEVICE="tpu")

    def test_lost_output_is_a_failure(self) -> None:
        self.refused(1, "cannot write", "sh", "-c", f"{MEGCORE} info cpu >/dev/full")


class Info(ProgramTest):
    def test_specs_are_read_as_typed(self) -> None:
        for spec in ("cpu", "CPU", " Cpu : 0 "):
            self.assertRegex(self.output(MEGCORE, "info", spec), r"(?s)^cpu:0: .*alignment +64 B")
        self.assertRegex(self.output(MEGCORE, "info", "sim"), r"code formats +host\n")

    def test_a_bad_setting_is_a_mistake(self) -> None:
        self.refused(2, "MEGCORE_LOG", "env", "MEGCORE_LOG=loud", MEGCORE, "info")

    def test_text_says_why_things_are_missing(self) -> None:
        plugins = ODD["MEGCORE_PLUGINS"] + ":/missing/libplugin.so"
        out = self.output(MEGCORE, "info", MEGCORE_PLUGINS=plugins, MEGCORE_LOG="off")
        self.assertIn("\ncpu:0: ", out)
        self.assertIn("\nsim:2: like sim:0\n", out)
        self.assertIn('\nodd:0: "q" \\ \\x0a\\x1b \u6607', out)
        self.assertRegex(out, r"\nodd:1: not available\n  .*fell off the bus")
        self.assertRegex(out, r"\ncuda: not available\n  .*/missing/libcuda.so")
        self.assertRegex(out, r"\nrefused plugin: .*/missing/libplugin.so")

    def test_json(self) -> None:
        plugins = ODD["MEGCORE_PLUGINS"] + ':/missing/"x".so'
        out = self.output(MEGCORE, "info", "--json", MEGCORE_PLUGINS=plugins, MEGCORE_LOG="off")
        report = json.loads(out)
        devices = {device["spec"]: device for device in report["devices"]}
        self.assertEqual(devices["cpu:0"]["alignment"], 64)
        self.assertEqual(devices["cpu:0"]["codeFormats"], ["host"])
        self.assertIn("native", devices["cpu:0"]["features"].values())
        self.assertIn("emulated", devices["odd:0"]["features"].values())
        self.assertEqual(devices["odd:0"]["name"], ODD_NAME)
        self.assertIn("fell off the bus", devices["odd:1"]["error"])
        self.assertIn('/missing/"x".so', report["pluginErrors"][0])


class Bench(ProgramTest):
    def test_table(self) -> None:
        out = self.output(MEGCORE, "bench", *QUICK)
        self.assertRegex(out, r"^cpu:0: ")
        self.assertRegex(out, r"\n +4 KiB( +[\d.e-]+){6}\n")
        self.assertRegex(out, r"copy and synchronize +[\d.]+\n")

    def test_json(self) -> None:
        args = ("bench", "--size=1, 1.5 MiB", "CPU", "--time=1", "--json")
        report = json.loads(self.output(MEGCORE, *args))
        self.assertEqual([row["bytes"] for row in report["bandwidth"]], [1, 3 << 19])
        rates = [row["bytesPerSecond"] for row in report["bandwidth"]]
        for figures in [*rates, report["latencyNs"]]:
            self.assertEqual(len(figures), 6)
            self.assertGreater(min(figures.values()), 0)

    def test_default_sizes_shrink_to_fit(self) -> None:
        out = self.output(MEGCORE, "bench", "--time=1", "--json", MEGCORE_DEVICE="odd", **ODD)
        report = json.loads(out)
        self.assertEqual(report["name"], ODD_NAME)
        self.assertEqual(report["bandwidth"][-1]["bytes"], 1 << 20)

    def test_given_sizes_must_fit(self) -> None:
        self.refused(1, "the most is 2 MiB", MEGCORE, "bench", "odd", "--sizes=3M", **ODD)
        self.refused(1, "do not fit", MEGCORE, "bench", "--sizes=15E")

    def test_a_device_that_changes_bytes_gets_no_figures(self) -> None:
        self.refused(1, "changed", MEGCORE, "bench", "odd,corrupt=1", *QUICK, **ODD)


class Pipeline(ProgramTest):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR"))
        self.addCleanup(folder.cleanup)
        self.folder = folder.name

    def file_of(self, size: int) -> str:
        path = Path(self.folder, f"{size} bytes")
        path.write_bytes(random.Random(size).randbytes(size))
        return str(path)

    def test_files_of_any_size_on_any_device(self) -> None:
        for size in (0, 1, CHUNK, 2 * CHUNK, 4 * CHUNK + 3):
            path = self.file_of(size)
            for spec in ("cpu", "sim", "odd"):
                out = self.output(PIPELINE, spec, path, **ODD)
                self.assertRegex(out, rf"^verified {size} bytes in [\d.]+ s: [\d.]+ MB/s\n$")

    def test_a_pipe(self) -> None:
        for name in ("-", "/dev/stdin"):
            out = self.output(PIPELINE, "cpu", name, stdin="ab" * (CHUNK + 1))
            self.assertIn(f"verified {2 * CHUNK + 2} bytes", out)

    def test_a_path_is_relative_to_where_bazel_was_run(self) -> None:
        self.file_of(5)
        out = self.output(PIPELINE, "cpu", "5 bytes", BUILD_WORKING_DIRECTORY=self.folder)
        self.assertIn("verified 5 bytes", out)

    def test_a_change_in_any_chunk_is_noticed(self) -> None:
        path = self.file_of(2 * CHUNK + 1)
        for chunk in (1, 2, 3):
            self.refused(1, "came back changed", PIPELINE, f"odd,corrupt={chunk}", path, **ODD)

    def test_mistakes(self) -> None:
        self.refused(2, "SPEC FILE", PIPELINE, "cpu")
        self.refused(1, "/missing: No such file", PIPELINE, "cpu", "/missing")
        self.refused(1, "Is a directory", PIPELINE, "cpu", self.folder)
        self.refused(1, "cpu", PIPELINE, "tpu", self.file_of(1))


class Replay(ProgramTest):
    ROWS = "op,id,bytes\nalloc,0,3145728\nalloc,1,4100\nfree,0,3145728\nalloc,0,1000\n"

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def saved(self, content: str | bytes, name: str = "trace.csv") -> str:
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    def figures(self, *args: str) -> dict[str, int]:
        figures: dict[str, int] = json.loads(self.output(MEGCORE, "replay", "--json", *args))
        return figures

    def test_memory_on_recorded_traces(self) -> None:
        traces = (("encoder_varlen", 1246768840, 1.08), ("decoder_kv_growth", 251861760, 1.16))
        for name, live, most in traces:
            path = f"tests/traces/{name}.csv"
            figures = self.figures(path, "cpu")
            self.assertEqual(figures["peakLiveBytes"], live)
            self.assertLessEqual(figures["peakReservedBytes"], most * live)
            limit = int(1.03 * live) + (8 << 20)
            self.assertLessEqual(
                self.figures(path, "sim", f"--limit={limit}")["peakReservedBytes"], limit
            )
            self.refused(1, "out of device memory", MEGCORE, "replay", path, f"--limit={live - 1}")

    def test_forms_in_which_people_save_a_table(self) -> None:
        rows = self.ROWS
        forms: list[str | bytes] = [
            rows,
            "\ufeff" + rows.replace("\n", "\r\n"),
            rows.replace("\n", "\r").upper(),
            rows.replace(",", "\t").encode("utf-16"),
            'Trace of "run 7", 5" disk\n\n' + rows.replace(",", ";").replace("\n", "\n;;\n"),
            '"' + rows.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
            rows.replace("3145728", '"3,145,728"').replace("4100", "4100.0"),
            "A title\n# op,nbytes,id\n" + rows.split("\n", 1)[1],
            '{"run": 7}\nRun 7, Monday, noon\n' + rows,
            "op,id,bytes,ms\nalloc,0,3145728,\nalloc,1,4100,100\nfree,0\nalloc,0,512,100\n",
            rows.replace("3145728", "3 MiB").split("\n", 1)[1],
            "size,note,addr,op\n3145728,,0xa,alloc\n4100,x,0xb,alloc\n,,0xa,free\n1000,,0xa,alloc",
        ]
        for form in forms:
            figures = self.figures(self.saved(form))
            found = (figures["allocations"], figures["frees"], figures["peakLiveBytes"])
            self.assertEqual(found, (3, 1, 3149828), form)
        self.assertIn("3149828 bytes", self.output(MEGCORE, "replay", "-", stdin=rows))

    def test_a_bad_row_is_named(self) -> None:
        for row, cause in [
            ("aloc,7,1", "the op is 'aloc'"),
            ("alloc,1,8", "id '1' is still allocated, since line 3"),
            ("free,9,8", "id '9' is freed, but is not allocated"),
            ("free,1,8", "id '1' is freed with 8 bytes, but line 3 allocated 4100"),
            ("alloc,,8", "the id is missing"),
            ("alloc,7", "the size is missing"),
            ("alloc,7,-8", "bad size '-8'"),
            ("alloc,7,99999999999999999999", "bad size"),
            ("alloc,7,1,024", "the row has 4 fields"),
            ("alloc,7,4.000", "the size '4.000' could be 4 or 4000"),
            ("alloc,7,1.26E+07", "the size '1.26E+07' may have been rounded"),
            ('alloc,"7,1', "a quote is not closed"),
            ('alloc,7,"1,500 MiB"', "bad size '1,500 MiB'"),
            ("alloc,7,1.048.576", "bad size '1.048.576'"),
            ("alloc,7,\x1b\x9b", "bad size '\\x1b\\xc2\\x9b'"),
            ("\0", "this is not text"),
        ]:
            self.refused(2, f"line 6: {cause}", MEGCORE, "replay", self.saved(self.ROWS + row))
        self.refused(2, "may have been cut short", MEGCORE, "replay", self.saved(self.ROWS + "al"))
        self.refused(2, "op,id,bytes", MEGCORE, "replay", self.saved(""))
        self.refused(2, "cannot read", MEGCORE, "replay", "/missing.csv")
        trace = self.saved(self.ROWS)
        self.refused(2, "--limit 'lots'", MEGCORE, "replay", trace, "--limit", "lots")
        self.refused(2, "names no devices", MEGCORE, "replay", trace, "--device", "sim")
        self.refused(2, "overwrite", MEGCORE, "replay", trace, "--svg", trace)
        self.refused(1, "line 2: megcoreMallocAsync", MEGCORE, "replay", trace, "--limit", "1M")

    def test_no_output_overwrites_the_input_or_the_other(self) -> None:
        trace, new = self.saved(self.ROWS), self.folder / "new"
        with open(trace) as file:
            command = [MEGCORE, "replay", "-", "--snapshot", trace]
            done = subprocess.run(command, stdin=file, capture_output=True)
        self.assertEqual((done.returncode, Path(trace).read_text()), (2, self.ROWS))
        outputs = (f"--svg={new}", f"--snapshot={new}")
        self.refused(2, "overwrite the snapshot", MEGCORE, "replay", trace, *outputs)
        self.figures(trace, "--svg=/dev/null", "--snapshot=/dev/null")

    def test_an_unknown_header_is_not_taken_for_a_title(self) -> None:
        for header in ("op,nbytes,id", "op,id,size (MB)", "op;id;KB", "aloc,0,8"):
            path = self.saved(f"Run 7\n{header}\nalloc,4096,1\nalloc,8192,2\n{self.ROWS}")
            self.refused(2, f"line 2: unknown header '{header}'", MEGCORE, "replay", path)

    def test_a_size_that_spills_into_a_spare_column(self) -> None:
        for rows in (
            "alloc,1,1,024\n",
            "alloc,1,1,536,\n",
            "alloc,1,1,536\nalloc,2,512\n",
            "alloc,1,1,536\nfree,1,1,536\n",
            "alloc,1,1,536\nalloc,2,4096,bias\n",
            "alloc,1,1,536 KiB\n",
            "alloc,1,1,024\nalloc,2,4096,7\n",
            "alloc,1,1,536,\nalloc,2,4096,7\n",
        ):
            path = self.saved("op,id,bytes,note\n" + rows)
            self.refused(2, "line 2: the size and the next field", MEGCORE, "replay", path)

    def test_a_small_size_before_a_number(self) -> None:
        for table in (
            "op,id,bytes,ms\nalloc,1,512,100\nalloc,2,8,1000\n",
            "op,id,bytes,ms\nalloc,1,512,100\nalloc,2,8,99\nalloc,3,0\n",
            'op,id,bytes,ms\nalloc,1,"512",100\nalloc,2,"8",024\n',
            "op;id;bytes;ms\nalloc;1;512;100\nalloc;2;8;024\n",
            "ms,op,bytes,id\n1,alloc,512,001\n2,alloc,8,002\n",
        ):
            self.assertEqual(self.figures(self.saved(table))["peakLiveBytes"], 520, table)

    def test_a_last_row_that_may_be_cut_short(self) -> None:
        self.assertNotIn("cut short", self.output(MEGCORE, "replay", "-", stdin=self.ROWS))
        self.assertIn("cut short", self.output(MEGCORE, "replay", "-", stdin=self.ROWS[:-2]))

    def test_another_tools_file_is_named_with_what_to_run(self) -> None:
        snapshot = {"segments": [{"address": 0}]}
        trace = {"traceEvents": [{"ph": "i", "name": "[memory]"}] * 500}
        files: list[tuple[str, str | bytes]] = [
            *(("a pickle", pickle.dumps(snapshot, protocol)) for protocol in range(6)),
            ("JSON", json.dumps(trace)),
            ("JSON", ("\n " + json.dumps(trace, indent=2)).encode("utf-16")),
            ("compressed with gzip", gzip.compress(b"{}")),
            ("the Ascend profiler's", "Name,Size(KB),Allocation Time(us),Duration(us)\n"),
            ("a table of lifetimes", "\ufeffid;lower;upper;size\r\n0;1;2;3\r\n"),
        ]
        for kind, content in files:
            path = self.saved(content, "my file")
            self.refused(2, f"this is {kind}", MEGCORE, "replay", path)
            self.refused(2, f"python -m megcore replay '{path}'", MEGCORE, "replay", path)

    def test_progress_is_shown_on_a_terminal_and_erased(self) -> None:
        path = self.saved("alloc,1,4096\nfree,1,4096\n" * 50000)
        terminal, device = os.openpty()
        with subprocess.Popen((MEGCORE, "replay", path, "cpu"), stdout=device, stderr=device):
            os.close(device)
            screen = b""
            with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO.
                while piece := os.read(terminal, 4096):
                    screen += piece
        os.close(terminal)
        self.assertRegex(screen, rb"(?s)\rreading 1 MiB.*\rreplaying 50%.*\r +\rallocations")

    def test_plot(self) -> None:
        svg = self.folder / "plot.svg"
        self.figures(self.saved(self.ROWS, "<a>&\u6607.csv"), "--svg", str(svg))
        texts = list(ElementTree.parse(svg).getroot().itertext())
        self.assertIn("<a>&\u6607.csv", texts)
        self.assertIn("reserved, peak 6 MiB", texts)

    def test_snapshot_at_the_peak(self) -> None:
        path = self.folder / "snapshot.pickle"
        known_to_the_viewer = "PROTO EMPTY_DICT EMPTY_LIST MARK SHORT_BINUNICODE LONG1 TUPLE2"
        for spec in ("sim:1", "sim:1,pages=off"):
            figures = self.figures("tests/traces/encoder_varlen.csv", spec, f"--snapshot={path}")
            data = path.read_bytes()
            used = {opcode.name for opcode, _, _ in pickletools.genops(data)}
            self.assertEqual(used, {*known_to_the_viewer.split(), "SETITEMS", "APPEND", "STOP"})
            snapshot = pickle.loads(data)
            other, history = snapshot["device_traces"]
            self.assertEqual(other, [])
            sign = {"alloc": 1, "free_completed": -1}
            recorded = sum(sign.get(entry["action"], 0) * entry["size"] for entry in history)
            live = 0
            for segment in snapshot["segments"]:
                address = segment["address"]
                for block in segment["blocks"]:
                    self.assertEqual(block["address"], address)
                    address += block["size"]
                    live += block["requested_size"] * (block["state"] == "active_allocated")
                self.assertEqual(address, segment["address"] + segment["total_size"])
            self.assertEqual(live, figures["peakLiveBytes"])
            self.assertEqual(recorded, live)


if __name__ == "__main__":
    unittest.main()
