load("//tools/bazel:defs.bzl", "mc_c_library")

mc_c_library(
    name = "engine",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = [
            "capture.h",
            "engine.h",
        ],
    ),
    hdrs = [
        "capture.h",
        "engine.h",
    ],
    visibility = [
        "//devices/sim:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//hal/host:alloc",
        "//hal/host:descriptor",
        "//hal/host:memory_file",
        "//hal/host:numbers",
        "//hal/host:pages",
        "//hal/host:spawn",
        "//hal/host:thread",
    ],
)
