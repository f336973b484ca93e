#!/usr/bin/env python3
"""Compares libmegcore.so's ABI with the committed baseline, or rewrites the baseline.

New functions, new enumerators and fields appended to a size-tagged struct are compatible.
Anything else is a break, which `update` refuses without --break.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
BASELINE = ROOT / "tools/install/libmegcore.abi"
ABIDW = [
    "abidw",
    *("--headers-dir", str(ROOT / "hal/include")),
    *("--headers-dir", str(ROOT / "megcore/include")),
    "--drop-private-types",
    "--drop-undefined-syms",
    "--exported-interfaces-only",
    "--no-architecture",
    "--no-comp-dir-path",
    "--no-corpus-path",
    "--no-elf-needed",
    "--no-parameter-names",
    "--no-show-locs",
    *("--type-id-style", "hash"),
]


def describe_library() -> str:
    """Builds the library with debugging information, and returns libabigail's description."""
    build = ["bazel", "build", "--config=debug", "//tools/install:shared_library"]
    subprocess.run(build, cwd=ROOT, check=True)
    folder = subprocess.check_output(["bazel", "info", "bazel-bin"], cwd=ROOT, text=True).strip()
    return subprocess.check_output([*ABIDW, f"{folder}/tools/install/libmegcore.so"], text=True)


def size_tagged_structs(corpus: ElementTree.Element) -> list[ElementTree.Element]:
    first_field = "data-member[1]/var-decl[@name='structSize']"
    return [struct for struct in corpus.iter("class-decl") if struct.find(first_field) is not None]


def without_appended_fields(current: str, baseline: str) -> str:
    """Cuts each size-tagged struct back to its size in the baseline.

    A field that was put in the old struct's padding stays, and is reported: old callers leave
    garbage there.
    """
    old_sizes = {
        struct.attrib["name"]: int(struct.attrib["size-in-bits"])
        for struct in size_tagged_structs(ElementTree.fromstring(baseline))
    }
    corpus = ElementTree.fromstring(current)
    for struct in size_tagged_structs(corpus):
        old_size = old_sizes.get(struct.attrib["name"])
        if old_size is None or int(struct.attrib["size-in-bits"]) <= old_size:
            continue
        struct.set("size-in-bits", str(old_size))
        for field in struct.findall("data-member"):
            if int(field.attrib["layout-offset-in-bits"]) >= old_size:
                struct.remove(field)
    return ElementTree.tostring(corpus, encoding="unicode")


def as_if_tagged(description: str) -> str:
    """`typedef struct {...} T` and `struct T` are one type to the ABI, but two to abidiff."""
    corpus = ElementTree.fromstring(description)
    for struct in corpus.iter("class-decl"):
        struct.attrib.pop("naming-typedef-id", None)
    return ElementTree.tostring(corpus, encoding="unicode")


def differences(current: str, *options: str) -> str:
    """Returns abidiff's report, or nothing if it finds no change."""
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "old.abi"), Path(folder, "new.abi")
        old.write_text(as_if_tagged(BASELINE.read_text()))
        new.write_text(as_if_tagged(current))
        result = subprocess.run(["abidiff", *options, old, new], capture_output=True, text=True)
    if result.returncode == 0:
        return ""
    return result.stdout + result.stderr or f"abidiff ended with status {result.returncode}\n"


def refuse_a_break(current: str) -> None:
    report = differences(without_appended_fields(current, BASELINE.read_text()), "--no-added-syms")
    if report:
        raise SystemExit(
            f"{report}This breaks programs that were built against the baseline, which stays as it "
            "is. If that is meant, run tools/abi.py update --break."
        )


def check(current: str) -> None:
    refuse_a_break(current)
    print("The ABI is compatible with the baseline.")
    if differences(current):
        print("It has additions, which are unprotected until you run tools/abi.py update.")


def update(current: str, may_break: bool) -> None:
    if not may_break:
        refuse_a_break(current)
    BASELINE.write_text(current)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["check", "update"])
    parser.add_argument(
        "--break", dest="may_break", action="store_true", help="let update accept a break"
    )
    arguments = parser.parse_args()
    if arguments.may_break and arguments.action != "update":
        parser.error("--break goes with update")
    try:
        current = describe_library()
    except FileNotFoundError as error:
        raise SystemExit(f"{error.filename} is missing; run tools/setup.sh --ci") from error
    except subprocess.CalledProcessError as error:
        raise SystemExit(f"{error.cmd[0]} failed") from error
    if arguments.action == "update":
        update(current, arguments.may_break)
    else:
        check(current)


if __name__ == "__main__":
    main()
