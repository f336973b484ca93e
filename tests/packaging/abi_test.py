#!/usr/bin/env python3
"""Runs tools/abi.py on a library of one function, which changes in each way that it tells apart."""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from tools import abi

FIELDS = "unsigned long structSize; int flags;"


@unittest.skipUnless(shutil.which("abidiff"), "needs libabigail; run tools/setup.sh --ci")
class Baseline(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.baseline = self.folder / "baseline.abi"
        self.released = self.describe(FIELDS)
        self.baseline.write_text(self.released)

    def describe(self, fields: str, functions: tuple[str, ...] = ("use",), tag: str = "") -> str:
        (self.folder / "library.c").write_text(
            f"typedef struct {tag} {{ {fields} }} options;\n"
            + "".join(f"int {name}(options* o) {{ return o->flags; }}\n" for name in functions)
        )
        compiler = ["cc", "-g", "-shared", "-fPIC", "-o", "library.so", "library.c"]
        subprocess.run(compiler, cwd=self.folder, check=True)
        return subprocess.check_output(["abidw", "library.so"], cwd=self.folder, text=True)

    def run_tool(self, current: str, *arguments: str) -> None:
        with (
            mock.patch.multiple(abi, BASELINE=self.baseline, describe_library=lambda: current),
            mock.patch("sys.argv", ["abi.py", *arguments]),
        ):
            abi.main()

    def test_an_addition_is_written(self) -> None:
        current = self.describe(FIELDS + " void* appended;", ("use", "added"))
        self.run_tool(current, "check")
        self.assertEqual(self.baseline.read_text(), self.released)
        self.run_tool(current, "update")
        self.assertEqual(self.baseline.read_text(), current)

    def test_a_struct_may_gain_its_own_name_as_a_tag(self) -> None:
        self.run_tool(self.describe(FIELDS, tag="options"), "check")

    def test_a_break_is_written_only_if_it_is_meant(self) -> None:
        for change, current in {
            "a moved field": self.describe("unsigned long structSize; void* first; int flags;"),
            "a field in the padding": self.describe(FIELDS + " int padding;"),
            "a removed function": self.describe(FIELDS, ("renamed",)),
        }.items():
            with self.subTest(change):
                self.baseline.write_text(self.released)
                for action in ("check", "update"):
                    with self.assertRaisesRegex(SystemExit, "update --break"):
                        self.run_tool(current, action)
                self.assertEqual(self.baseline.read_text(), self.released)
                self.run_tool(current, "update", "--break")
                self.assertEqual(self.baseline.read_text(), current)


if __name__ == "__main__":
    unittest.main()
