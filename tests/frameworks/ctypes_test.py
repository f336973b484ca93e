"""Compares what the package tells ctypes with the C headers, by way of the compiler."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, no-check-untyped-defs

import ctypes
import enum
import re
import subprocess
import sysconfig
from pathlib import Path

from megcore._library import PACKAGE

import megcore
from megcore import _abi, _host

# How a value is passed: its size, and whether it is an address.
PRELUDE = """
#include <megcore.h>
#include <Python.h>
#include <type_traits>
template <class T> constexpr int kind = 2 * sizeof(T) + std::is_pointer_v<T>;
template <int...> struct Kinds {};
template <class R, class... A> Kinds<kind<R>, kind<A>...> kinds(R (*)(A...));
"""


def kind(type):
    is_address = type in (ctypes.c_void_p, ctypes.c_char_p) or issubclass(type, ctypes._Pointer)
    return 2 * ctypes.sizeof(type) + is_address


def about_struct(name, struct):
    yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
    for field, type in _abi.fields(struct):
        yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
        yield f"kind<decltype({name}::{field})> == {kind(type)}"


def claims():
    for name, value in vars(_abi).items():
        if isinstance(value, int):
            yield f"{name} == {value}"
        elif isinstance(value, enum.EnumMeta):
            yield from (f"{name}{x.name} == {x.value}" for x in value)
        elif type(value) is type(ctypes.Structure) and value is not _abi.Sized:
            yield from about_struct(f"megcore{name}_t", value)
    yield from about_struct("Py_buffer", _host.View)
    for name, parameters in _abi.PARAMETERS.items():
        listed = ", ".join(
            str(kind(x)) for x in [_abi.RESULTS.get(name, ctypes.c_int), *parameters]
        )
        scope = "megcore::c::" if name == "megcoreSynchronize" else ""
        yield f"std::is_same_v<decltype(kinds({scope}{name})), Kinds<{listed}>>"


def test_structs_constants_and_calls_match_the_headers():
    source = PRELUDE + "".join(f"static_assert({claim});\n" for claim in claims())
    assert "megcoreLaunch_t::grid" in source and "megcoreCheckWarn" in source
    folders = [f"-I{x}" for x in (megcore.include_dir(), sysconfig.get_path("include"))]
    command = ["c++", "-std=c++17", "-fsyntax-only", "-xc++", "-", *folders]
    subprocess.run(command, input=source, text=True, check=True)


def test_the_package_makes_the_calls_that_it_declares_and_no_others():
    source = "".join(path.read_text() for path in Path(PACKAGE).glob("*.py"))
    assert set(re.findall(r"\bcore\.(megcore\w+)", source)) == set(_abi.PARAMETERS)


def test_tuples_have_their_structs_fields_in_order():
    for name in ("CommandListInfo", "DeviceInfo", "FunctionInfo", "MemoryStats"):
        ours = [field.replace("_", "") for field in getattr(megcore, name)._fields]
        assert ours == [field.lower() for field, _ in getattr(_abi, name)._fields_]
