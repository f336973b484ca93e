load("//tools/bazel:defs.bzl", "mc_c_library")

exports_files(["megcore/_library.py"])

# pip builds the package without Bazel. These targets give the files warnings and clang-tidy.
mc_c_library(
    name = "glue",
    srcs = [
        "capsules.c",
        "objects.c",
        "python_abi.h",
    ],
    tags = ["native-only"],
)

mc_c_library(
    name = "replay",
    srcs = ["replay.c"],
    tags = ["native-only"],
    deps = ["//tools/megcore:replay"],
)
