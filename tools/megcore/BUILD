load("//tools/bazel:defs.bzl", "mc_c_binary", "mc_c_library")

_TRACE_FILES = [
    "foreign.c",
    "foreign.h",
    "rows.c",
    "rows.h",
    "trace.c",
    "trace.h",
]

# The Python package has all the other files too, as its backend says.
_PROGRAM_FILES = [
    "bench.c",
    "info.c",
    "main.c",
    "measure.c",
    "measure.h",
]

mc_c_library(
    name = "trace",
    srcs = _TRACE_FILES,
    hdrs = ["trace.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//hal/host:text"],
)

mc_c_library(
    name = "replay",
    srcs = glob(
        ["*.c"],
        exclude = _TRACE_FILES + _PROGRAM_FILES,
    ),
    hdrs = glob(
        ["*.h"],
        exclude = _TRACE_FILES + _PROGRAM_FILES,
    ),
    visibility = ["//integrations/python:__pkg__"],
    deps = [
        ":trace",
        "//hal/host:text",
        "//megcore",
    ],
)

mc_c_binary(
    name = "megcore",
    srcs = _PROGRAM_FILES,
    visibility = ["//visibility:public"],
    deps = [
        ":replay",
        "//hal/host:text",
        "//hal/host:thread",
        "//hal/host:topology",
        "//megcore",
    ],
)
