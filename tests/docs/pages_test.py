#!/usr/bin/env python3
"""Checks the README and every page of docs/ against the tree.

It sees only its target's data, so add a source there before quoting it or linking to it.
"""

import re
import subprocess
import unittest
from pathlib import Path

PAGES = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(\S*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
CODE = {"c", "cpp", "glsl", "python"}
NOT_CODE = {"sh", "text", "json", "cmake", "starlark", "mermaid"}
# MegEngine's headers that are not provided, and the CMake targets.
NOT_DECLARED = {"megcore_rocm.h", "megcore_cambricon.h", "headers", "static", "MEGCORE_BENCH_MIB"}
# CMake's options.
NOT_DECLARED |= {f"MEGCORE_{name}" for name in ("CONFORMANCE", "INSTALL", "OPENCL", "VULKAN")}


def files(*suffixes: str) -> list[Path]:
    return [path for path in Path().rglob("*") if path.suffix in suffixes]


def unindented(text: str) -> str:
    return "\n" + "".join(line.strip() + "\n" for line in text.splitlines())


def prose(page: Path) -> str:
    return FENCE.sub("", page.read_text())


def links(page: Path) -> list[str]:
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def declared_names() -> set[str]:
    """The headers and their words outside comments, and the settings that code reads."""
    headers = files(".h")
    code = re.sub(
        r"/\*.*?\*/|//[^\n]*", "", "".join(h.read_text() for h in headers), flags=re.DOTALL
    )
    readers = [Path("tools/megcore/megcore"), *files(".c", ".cc", ".py")]
    settings = {name for path in readers for name in re.findall(rb"MEGCORE_\w+", path.read_bytes())}
    return (
        {h.name for h in headers} | set(re.findall(r"\w+", code)) | {s.decode() for s in settings}
    )


class Pages(unittest.TestCase):
    maxDiff = None

    def test_code_is_a_run_of_lines_from_a_tested_source(self) -> None:
        sources = "".join(
            unindented(path.read_text()) for path in files(".c", ".cc", ".py", ".comp")
        )
        blocks = [(page, *block) for page in PAGES for block in FENCE.findall(page.read_text())]
        self.assertLessEqual({language for _, language, _ in blocks}, CODE | NOT_CODE)
        code = [(page, text) for page, language, text in blocks if language in CODE]
        self.assertGreater(len(code), 10)
        self.assertEqual(
            [f"{page}: {text[:60]}" for page, text in code if unindented(text) not in sources], []
        )

    def test_links_lead_somewhere(self) -> None:
        broken = []
        for page in PAGES:
            for link in links(page):
                name, _, anchor = link.partition("#")
                target = page.parent / name if name else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page}: {link}")
        self.assertEqual(broken, [])

    def test_the_readme_lists_every_page(self) -> None:
        self.assertEqual({str(page) for page in PAGES[1:]} - set(links(PAGES[0])), set())

    def test_names_exist(self) -> None:
        known = declared_names() | NOT_DECLARED
        pattern = r"\b(?:megcore[A-Z]\w*|MEGCORE_\w+|megcore\w*\.h|mc_\w+|(?<=megcore::)\w+)\b"
        unknown = {
            f"{page}: {name}"
            for page in PAGES
            for name in re.findall(pattern, prose(page))
            if name not in known
        }
        self.assertEqual(unknown, set())

    def test_the_readme_program_prints_what_it_is_said_to(self) -> None:
        for spec in ("cpu", "sim", "sim,opaque,reduce=off"):
            run = subprocess.run(
                ["examples/hello"], env={"MEGCORE_DEVICE": spec}, capture_output=True, check=True
            )
            self.assertEqual(run.stderr, b"")
            self.assertIn(f"prints `{run.stdout.decode().strip()}`", PAGES[0].read_text())

    def test_the_first_operator_is_quoted_whole_and_prints_what_it_is_said_to(self) -> None:
        page = Path("docs/operators.md").read_text()
        self.assertIn(unindented(Path("examples/scale.c").read_text()), unindented(page))
        for spec in ("cpu", "sim", "sim,opaque"):
            settings = {"MEGCORE_DEVICE": spec, "MEGCORE_CHECK": "1"}
            run = subprocess.run(["examples/scale"], env=settings, capture_output=True, check=True)
            self.assertEqual(run.stderr, b"")
            self.assertIn(f"prints `{run.stdout.decode().strip()}`", page)


if __name__ == "__main__":
    unittest.main()
