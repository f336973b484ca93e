"""Compiles the C++ adapters against the installed PyTorch, once, and loads them."""

from __future__ import annotations

import ctypes
import fcntl
import functools
import hashlib
import os
import platform
import shlex
import subprocess
from pathlib import Path

import torch

from .._library import PACKAGE, Error, include_dir, library_path

_SOURCES = PACKAGE / "shims"
_TORCH = Path(torch.__file__).parent
_FIRST_WITH_CXX20 = (2, 11)


def release() -> tuple[int, ...]:
    return tuple(int(part) for part in torch.__version__.split(".")[:2])


def require_release(major: int, minor: int, what: str) -> None:
    if release() < (major, minor):
        raise Error(f"{what} needs PyTorch {major}.{minor} or later, not {torch.__version__}")


def _library(name: str) -> Path:
    path = (_TORCH / f"lib/lib{name}.so").resolve()
    if not path.exists():
        raise Error(f"cannot find PyTorch's lib{name}.so in {_TORCH}")
    return path


def _compile_options() -> list[str]:
    # Wheels and conda both keep the headers beside the folder that really holds the library.
    folders = [_TORCH / "include", _library("c10").parent.parent / "include"]
    headers = next((x for x in folders if (x / "c10/core/Allocator.h").exists()), None)
    if headers is None:
        raise Error(f"cannot find PyTorch's C++ headers in {_TORCH}")
    return [
        "-std=c++20" if release() >= _FIRST_WITH_CXX20 else "-std=c++17",
        *("-O2", "-fPIC", "-fvisibility=hidden", "-DMEGCORE_WITH_C10"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-I", str(include_dir()), "-isystem", str(headers)),
        *shlex.split(os.environ.get("CXXFLAGS", "")),
    ]


def _build(sources: list[Path], options: list[str], libraries: list[Path], output: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    partial = output.with_suffix(".partial")
    # Reading PyTorch's headers takes most of the time, so the sources are compiled as one.
    text = "".join(f'#include "{x.relative_to(_SOURCES)}"\n' for x in sources)
    inputs = ["-iquote", str(_SOURCES), "-x", "c++", "-", "-x", "none"]
    # The libraries are loaded already, and are found again by their sonames.
    link = ["-shared", "-Wl,-z,nodelete", *map(str, libraries), "-ldl", "-o", str(partial)]
    command = [*compiler, *options, *inputs, *link]
    try:
        result = subprocess.run(
            command, input=text, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise Error(f"no C++ compiler '{compiler[0]}': install g++ or clang, or set CXX") from None
    if result.returncode != 0:
        raise Error(f"cannot build the PyTorch adapter:\n{shlex.join(command)}\n{result.stderr}")
    partial.replace(output)


def _cache_file(name: str, sources: list[Path], options: list[str]) -> Path:
    build = [torch.__version__, torch.version.git_version, platform.machine(), options]
    key = hashlib.sha256(repr([*build, str(library_path())]).encode())
    for path in sorted([*sources, *_SOURCES.rglob("*.h"), *include_dir().iterdir()]):
        key.update(path.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "megcore/torch" / f"{name}-{key.hexdigest()[:16]}.so"


@functools.cache
def load(
    *patterns: str, libraries: tuple[str, ...] = (), options: tuple[str, ...] = ()
) -> ctypes.CDLL:
    """Builds the files of integrations/torch that match, with PyTorch's named libraries."""
    require_release(2, 3, "megcore")
    sources = [path for pattern in patterns for path in sorted(_SOURCES.glob(pattern))]
    every_option = [*_compile_options(), *options]
    linked = [*map(_library, ("c10", *libraries)), library_path()]
    library = _cache_file(Path(Path(patterns[0]).parts[0]).stem, sources, every_option)
    try:
        if not library.exists():
            library.parent.mkdir(parents=True, exist_ok=True)
            # The ranks of a job start together; one compiles and the others wait.
            with library.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not library.exists():
                    _build(sources, every_option, linked, library)
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise Error(f"cannot keep the PyTorch adapter: {error}; check XDG_CACHE_HOME") from None
