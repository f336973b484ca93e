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
    name = "sources",
    srcs = [
        "assembly.c",
        "//megcore/api:sources",
        "//megcore/base:sources",
        "//megcore/device:sources",
        "//megcore/diagnostics:sources",
        "//megcore/memory:sources",
        "//megcore/queue:sources",
        "//megcore/timeline:sources",
    ],
    visibility = ["//tests:__subpackages__"],
)

# The only target that may name a backend. Every layer refers to it by one symbol, mc_assembly.
mc_c_library(
    name = "core",
    srcs = ["assembly.c"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//devices/atlas",
        "//devices/cpu",
        "//devices/cuda",
        "//devices/sim",
        "//megcore/diagnostics",
    ],
    alwayslink = True,
)
