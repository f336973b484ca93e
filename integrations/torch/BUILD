load("//tools/bazel:defs.bzl", "mc_cc_library")

exports_files(["megcore_pluggable.h"])

# cpu_allocator.cc and cuda_allocator.cc need PyTorch's headers. The Python package compiles them,
# and these files, on first use.
mc_cc_library(
    name = "allocator",
    srcs = glob(["allocator/*.cc"]),
    hdrs = glob(["allocator/*.h"]) + ["checked.h"],
    visibility = ["//tests/frameworks:__pkg__"],
    deps = ["//megcore"],
)

mc_cc_library(
    name = "pluggable",
    srcs = ["pluggable.cc"],
    hdrs = ["megcore_pluggable.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":allocator",
        "//megcore",
    ],
)
