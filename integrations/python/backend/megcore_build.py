"""Builds the wheel for pip (PEP 517) with a C compiler alone: no Bazel, and nothing to download."""

from __future__ import annotations

import base64
import hashlib
import io
import os
import re
import runpy
import shlex
import subprocess
import sysconfig
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
RECIPE_FILE = "tools/install/recipe.bzl"
RECIPE: dict[str, list[str]] = runpy.run_path(str(ROOT / RECIPE_FILE))
CORE_FOLDERS = RECIPE["CORE_FOLDERS"]
INCLUDE_FOLDERS = RECIPE["PUBLIC_HEADER_FOLDERS"]
COMMAND_FOLDER = "tools/megcore"
NOT_FOR_REPLAY = {"bench.c", "info.c", "main.c", "measure.c"}
GLUE = ["capsules.c", "objects.c"]
VERSION_SCRIPT = "tools/install/libmegcore.lds"

COMPILE = [*RECIPE["C_OPTIONS"], *RECIPE["CORE_OPTIONS"], "-O2", "-pthread"]
COMPILE += [f"-I{ROOT}", *(f"-I{ROOT / x}" for x in INCLUDE_FOLDERS)]
COMPILE_ALSO = {ROOT / x: RECIPE["VECTORIZED_OPTIONS"] for x in RECIPE["VECTORIZED_FILES"]}
LINK = ["-shared", *RECIPE["SHARED_LIBRARY_OPTIONS"]]
LINK_CORE = ["-Wl,-z,defs", *RECIPE["LIBC"]]


def _version() -> str:
    header = (ROOT / "hal/include/megcore_cdefs.h").read_text(encoding="utf-8")
    return ".".join(re.findall(r"#define MEGCORE_VERSION_\w+ (\d+)", header))


def _metadata() -> bytes:
    return (
        "Metadata-Version: 2.1\n"
        "Name: megcore\n"
        f"Version: {_version()}\n"
        "Summary: Devices, queues and buffers for any accelerator, with NumPy and PyTorch\n"
        "License: Apache-2.0\n"
        "Requires-Python: >=3.9\n"
    ).encode()


def _find(folders: list[str], pattern: str) -> list[Path]:
    found = {path for folder in folders for path in (ROOT / folder).rglob(pattern)}
    return sorted(path for path in found if path.is_file() and "__pycache__" not in path.parts)


def _cc(*arguments: str | Path) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    try:
        result = subprocess.run([*compiler, *shlex.split(os.environ.get("CFLAGS", "")), *arguments])
    except FileNotFoundError:
        raise SystemExit(
            f"no C compiler '{compiler[0]}': install gcc or clang, or set CC"
        ) from None
    if result.returncode != 0:
        raise SystemExit("megcore did not build; the compiler's messages are above")


def _build_replay(core: Path) -> Path:
    sources = [x for x in _find([COMMAND_FOLDER], "*.c") if x.name not in NOT_FOR_REPLAY]
    sources += [ROOT / "hal/host/text.c", ROOT / "integrations/python/replay.c"]
    library = core.with_name("libmegcore_replay.so")
    # The core is loaded before it, and is found again by its soname.
    _cc(*COMPILE, *LINK, *sources, core, *LINK_CORE, "-o", library)
    return library


def _build_libraries(work: Path) -> list[Path]:
    def compile_one(source: Path) -> Path:
        output = work / ("-".join(source.relative_to(ROOT).parts) + ".o")
        _cc(*COMPILE, *COMPILE_ALSO.get(source, []), "-c", source, "-o", output)
        return output

    glue = work / "libmegcore_python.so"
    _cc(*COMPILE, *LINK, *(ROOT / "integrations/python" / x for x in GLUE), "-o", glue)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_one, _find(CORE_FOLDERS, "*.c")))
    core = work / f"libmegcore.so.{_version().partition('.')[0]}"
    names = [f"-Wl,-soname,{core.name}", "-Xlinker", f"--version-script={ROOT / VERSION_SCRIPT}"]
    _cc(*LINK, *names, *objects, *LINK_CORE, "-o", core)
    return [core, glue, _build_replay(core)]


def _record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    release = f"megcore-{_version()}"
    tag = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
    with tempfile.TemporaryDirectory() as work:
        folders = {
            "megcore/lib": _build_libraries(Path(work)),
            "megcore/include": _find(INCLUDE_FOLDERS, "*.h"),
            f"{release}.dist-info": [ROOT / "LICENSE"],
        }
        files = {f"{to}/{x.name}": x.read_bytes() for to, paths in folders.items() for x in paths}
    for source in _find(["integrations/python/megcore"], "*"):
        files[str(source.relative_to(ROOT / "integrations/python"))] = source.read_bytes()
    for source in _find(["integrations/torch"], "*.cc") + _find(["integrations/torch"], "*.h"):
        shim = source.relative_to(ROOT / "integrations/torch")
        files[f"megcore/shims/{shim}"] = source.read_bytes()
    files["megcore_pytest.py"] = (ROOT / "integrations/python/megcore_pytest.py").read_bytes()
    files[f"{release}.dist-info/entry_points.txt"] = b"[pytest11]\nmegcore = megcore_pytest\n"
    files[f"{release}.dist-info/METADATA"] = _metadata()
    files[f"{release}.dist-info/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: megcore_build\nRoot-Is-Purelib: false\nTag: {tag}\n"
    ).encode()
    record = f"{release}.dist-info/RECORD"
    files[record] = ("".join(_record(*item) for item in files.items()) + f"{record},,\n").encode()

    name = f"{release}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    release = f"megcore-{_version()}"
    adapters = ["integrations/python", "integrations/torch"]
    paths = _find([*CORE_FOLDERS, *INCLUDE_FOLDERS, COMMAND_FOLDER, *adapters], "*")
    paths += [ROOT / name for name in ("LICENSE", "pyproject.toml", RECIPE_FILE, VERSION_SCRIPT)]
    with tarfile.open(Path(sdist_directory, f"{release}.tar.gz"), "w:gz") as archive:
        for path in paths:
            archive.add(path, f"{release}/{path.relative_to(ROOT)}")
        entry = tarfile.TarInfo(f"{release}/PKG-INFO")
        entry.size = len(_metadata())
        archive.addfile(entry, io.BytesIO(_metadata()))
    return f"{release}.tar.gz"
