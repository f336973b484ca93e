load("//tools/bazel:defs.bzl", "mc_c_library", "mc_c_test")

mc_c_library(
    name = "child",
    srcs = ["child.c"],
    hdrs = ["child.h"],
    deps = [
        "//megcore",
        "//tests/stress:harness",
    ],
)

mc_c_test(
    name = "float_mode_test",
    srcs = ["float_mode_test.c"],
    copts = ["-frounding-math"],
    linkopts = ["-lm"],
    deps = [":child"],
)
