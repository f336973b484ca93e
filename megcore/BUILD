load("//tools/bazel:defs.bzl", "mc_c_library")

mc_c_library(
    name = "megcore",
    # A module that holds a copy of megcore must stay loaded for its threads and exit hook.
    linkopts = ["-Wl,-z,nodelete"],
    visibility = ["//visibility:public"],
    deps = [
        ":core",
        "//megcore/include",
    ],
)

filegroup(
    name = "headers",
    srcs = glob(["*/**/*.h"]),
    visibility = ["//tests/docs:__pkg__"],
)

# The only target that may name a backend.
mc_c_library(
    name = "builtin",
    srcs = ["builtin.c"],
    hdrs = ["builtin.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//devices/atlas",
        "//devices/cpu",
        "//devices/cuda",
        "//devices/sim",
        "//hal/include",
    ],
)

mc_c_library(
    name = "core",
    srcs = glob(["*/**/*.c"]),
    hdrs = glob(["*/**/*.h"]),
    # One jump less on the way to memcpy.
    copts = ["-fno-plt"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":builtin",
        "//hal/host:alloc",
        "//hal/host:cache",
        "//hal/host:copy",
        "//hal/host:layout",
        "//hal/host:protection",
        "//hal/host:reduce",
        "//hal/host:strided",
        "//hal/host:text",
        "//hal/host:thread",
        "//hal/host:topology",
        "//megcore/include",
    ],
)
