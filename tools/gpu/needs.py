"""Runs Python if it has the modules that a step of run.sh needs, and otherwise skips the step.

Usage: needs.py MODULE[,MODULE...] ARGUMENT...
"""

import importlib.util
import os
import sys

SKIPPED = 77
OLDEST_PYTHON = (3, 9)


def main() -> None:
    missing = [name for name in sys.argv[1].split(",") if importlib.util.find_spec(name) is None]
    if sys.version_info[:2] < OLDEST_PYTHON:
        missing = ["version 3.9"]
    if missing:
        print(f"{sys.executable} lacks {' and '.join(missing)}")
        sys.exit(SKIPPED)
    os.execv(sys.executable, [sys.executable, *sys.argv[2:]])


if __name__ == "__main__":
    main()
