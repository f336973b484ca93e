load("//tools/bazel:defs.bzl", "mc_c_library")

mc_c_library(
    name = "cpu",
    srcs = [
        "backend.c",
        "memory.c",
        "memory.h",
        "special_memory.c",
        "special_memory.h",
    ],
    hdrs = ["backend.h"],
    visibility = [
        "//megcore:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//hal/host:alloc",
        "//hal/host:cache",
        "//hal/host:copy",
        "//hal/host:memory_file",
        "//hal/host:numbers",
        "//hal/host:pages",
        "//hal/host:poison",
        "//hal/host:text",
        "//hal/host:topology",
        "//hal/include",
    ],
)
