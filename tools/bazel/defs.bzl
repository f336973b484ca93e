"""The C and C++ rules with this project's compiler options. Other arguments pass through."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load("//tools/install:recipe.bzl", "CORE_OPTIONS", "C_OPTIONS", "LIBC")

_WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wformat=2", "-Wundef", "-Wvla"]

_C = C_OPTIONS + _WARNINGS + [
    # In every compilation mode, so that `bazel run` and the installed library are fast.
    "-O2",
    "-Wmissing-prototypes",
    "-Wpointer-arith",
    "-Wstrict-prototypes",
    "-Wwrite-strings",
]

# `structSize`-only initializers are how the API is meant to be used.
_CXX = _WARNINGS + ["-D_GNU_SOURCE", "-std=c++17", "-Wno-missing-field-initializers"]

# Optimising a GoogleTest file takes far longer than running it.
_CXX_TEST = _CXX + ["-O0", "-g0", "-U_FORTIFY_SOURCE"]

def _define(kind, name, own_copts, kwargs, own_deps = [], own_linkopts = []):
    # Hidden symbols cannot cross the shared objects that Bazel would make of each library.
    kind(
        name = name,
        copts = own_copts + kwargs.pop("copts", []),
        deps = kwargs.pop("deps", []) + [Label(dep) for dep in own_deps],
        linkopts = own_linkopts + kwargs.pop("linkopts", []) + LIBC,
        linkstatic = True,
        **kwargs
    )

def mc_c_library(name, **kwargs):
    """A C11 library. Symbols are hidden unless marked."""
    _define(cc_library, name, _C, kwargs)

def mc_layer(name, **kwargs):
    """A layer of the core: all C files below this folder, which see only the headers of `deps`."""
    native.filegroup(name = "sources", srcs = native.glob(["**/*.c", "**/*.h"]), visibility = ["//megcore:__pkg__"])
    native.filegroup(name = "archive", srcs = [name], visibility = ["//tests/docs:__pkg__"])
    mc_c_library(name, srcs = native.glob(["**/*.c"]), hdrs = native.glob(["**/*.h"]), copts = CORE_OPTIONS, **kwargs)

def mc_c_binary(name, **kwargs):
    """A C11 program."""
    _define(cc_binary, name, _C, kwargs)

def mc_c_test(name, size = "small", **kwargs):
    """A C11 program that passes by exiting with 0."""
    _define(cc_test, name, _C, dict(kwargs, size = size))

def mc_plugin(name, **kwargs):
    """A C11 shared object for dlopen. `name` is its file name, such as libmegcore_opencl.so."""
    _define(cc_binary, name, _C, dict(kwargs, linkshared = True))

def mc_cc_library(name, **kwargs):
    """An optimised C++17 library."""
    _define(cc_library, name, _CXX + ["-O2"], kwargs)

def mc_cc_binary(name, **kwargs):
    """An optimised C++17 program."""
    _define(cc_binary, name, _CXX + ["-O2"], kwargs)

def mc_cc_test_library(name, **kwargs):
    """Unoptimised C++17 that uses GoogleTest. Its tests are linked in even though nothing names them."""
    _define(cc_library, name, _CXX_TEST, dict(kwargs, alwayslink = True), ["//third_party:gtest"])

def mc_cc_test(name, size = "small", own_main = False, **kwargs):
    """An unoptimised C++17 GoogleTest program. Set `own_main` if it defines main()."""
    gtest = "//third_party:gtest" if own_main else "//third_party:gtest_main"
    _define(cc_test, name, _CXX_TEST, dict(kwargs, size = size), [gtest])

def mc_benchmark(name, tags = [], **kwargs):
    """An optimised Google Benchmark program, which defines main() or uses BENCHMARK_MAIN()."""
    _define(cc_binary, name, _CXX + ["-O2"], dict(kwargs, tags = tags + ["native-only"]), ["//third_party:benchmark"])
