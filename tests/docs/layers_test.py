#!/usr/bin/env python3
"""Checks that the core keeps to the layers that docs/architecture.md draws."""

import graphlib
import re
import subprocess
import unittest
from pathlib import Path

LAYERS = ["base", "device", "timeline", "memory", "queue", "api", "diagnostics"]
CORE = Path("megcore")


def folder_includes() -> dict[Path, set[Path]]:
    graph: dict[Path, set[Path]] = {}
    for layer in LAYERS:
        for path in (CORE / layer).rglob("*.[ch]"):
            names = re.findall(r'#include "(megcore/.*)"', path.read_text())
            graph.setdefault(path.parent, set()).update(Path(name).parent for name in names)
    return {folder: included - {folder} for folder, included in graph.items()}


def symbols(layer: str, option: str) -> set[str]:
    archive = next((CORE / layer).glob("*.a"))
    command = ["nm", "--extern-only", "--format=just-symbols", option, str(archive)]
    return set(subprocess.check_output(command, text=True).split())


class Layers(unittest.TestCase):
    def test_no_include_goes_up(self) -> None:
        graph = folder_includes()
        self.assertEqual({folder.parts[1] for folder in graph}, set(LAYERS))
        upward = [
            f"{folder} includes {other}"
            for folder, included in graph.items()
            for other in included
            if LAYERS.index(other.parts[1]) > LAYERS.index(folder.parts[1])
        ]
        self.assertEqual(upward, [])

    def test_subfolders_form_no_cycle(self) -> None:
        try:
            graphlib.TopologicalSorter(folder_includes()).prepare()
        except graphlib.CycleError as error:
            self.fail(" is included by ".join(map(str, error.args[1])))

    def test_no_symbol_comes_from_above(self) -> None:
        known = {"mc_assembly"}
        everything = set().union(*(symbols(layer, "--defined-only") for layer in LAYERS))
        self.assertIn("megcoreMemcpy", everything)
        for layer in LAYERS:
            known |= symbols(layer, "--defined-only")
            self.assertEqual(symbols(layer, "--undefined-only") & everything - known, set(), layer)


if __name__ == "__main__":
    unittest.main()
