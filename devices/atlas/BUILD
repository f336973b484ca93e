load("//tools/bazel:defs.bzl", "mc_c_library")

mc_c_library(
    name = "atlas",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["backend.h"],
    ),
    hdrs = ["backend.h"],
    visibility = [
        "//megcore:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//hal/host:alloc",
        "//hal/host:copy",
        "//hal/host:elf_file",
        "//hal/host:library",
        "//hal/host:numbers",
        "//hal/host:protection",
        "//hal/host:reduce",
        "//hal/host:spawn",
        "//hal/host:thread",
        "//hal/include",
    ],
)
