load("//tools/bazel:defs.bzl", "mc_c_library")

mc_c_library(
    name = "sim",
    srcs = [
        "backend.c",
        "copy.c",
        "device.h",
        "framework.c",
        "graphs.c",
        "memory.c",
        "options.c",
        "pages.c",
        "queue.c",
        "special_memory.c",
        "stream_operations.c",
        "streams.c",
        "strided.c",
    ],
    hdrs = ["backend.h"],
    visibility = [
        "//megcore:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":reduce_task",
        "//devices/sim/engine",
        "//hal/host:alloc",
        "//hal/host:follow",
        "//hal/host:reduce",
        "//hal/host:strided",
        "//hal/host:text",
        "//hal/include",
    ],
)

mc_c_library(
    name = "reduce_task",
    srcs = ["reduce_task.c"],
    hdrs = ["reduce_task.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//devices/sim/engine",
        "//hal/host:alloc",
        "//hal/host:reduce",
        "//hal/include",
    ],
)
