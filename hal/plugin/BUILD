load("//tools/bazel:defs.bzl", "mc_c_library")

mc_c_library(
    name = "plugin",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//devices:__subpackages__"],
    deps = ["//hal/include"],
)
