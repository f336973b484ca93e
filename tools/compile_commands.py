#!/usr/bin/env python3
"""Writes compile_commands.json, for clang-tidy and editors, from Bazel's own compiler options."""

import argparse
import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GCC_ONLY = {"-fno-canonical-system-headers", "-Wno-free-nonheap-object"}
# On C++20, clang-tidy reports these although Bazel turns the warning off.
REDACTIONS = ("-D__DATE__=", "-D__TIME__=", "-D__TIMESTAMP__=")


def bazel(*arguments: str) -> str:
    result = subprocess.run(["bazel", *arguments], cwd=ROOT, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    return result.stdout


def for_clang(arguments: list[str], output_base: str) -> list[str]:
    """Makes a command from Bazel's sandbox work in the checkout."""
    result: list[str] = []
    for argument in arguments:
        if argument.startswith("external/"):
            argument = f"{output_base}/{argument}"
        elif result and result[-1] == "-isystem":
            # Our public headers must not be exempt from warnings, as system headers are.
            result[-1] = "-I"
        if argument not in GCC_ONLY and not argument.startswith(REDACTIONS):
            result.append(argument)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "compile_commands.json")
    options = parser.parse_args()

    # A header that is included under another name exists only once Bazel has linked to it.
    renamed = bazel("query", 'attr(include_prefix, ".", //...)').split()
    bazel("build", "--output_groups=compilation_prerequisites_INTERNAL_", *renamed)
    graph = json.loads(bazel("aquery", "--output=jsonproto", 'mnemonic("CppCompile", //...)'))
    output_base = bazel("info", "output_base").strip()
    commands = {}  # One command a file, however many targets build it.
    for action in graph.get("actions", []):
        arguments = for_clang(action["arguments"], output_base)
        source = arguments[arguments.index("-c") + 1]
        commands[source] = {"directory": str(ROOT), "file": source, "arguments": arguments}
    options.output.write_text(json.dumps(list(commands.values()), indent=1))


if __name__ == "__main__":
    main()
