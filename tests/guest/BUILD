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

mc_c_test(
    name = "streams_test",
    srcs = ["streams_test.c"],
    data = ["//tests/runtimes/cuda:libcuda_standin.so"],
    env = {"MEGCORE_CUDA_LIBRARY": "tests/runtimes/cuda/libcuda_standin.so"},
    linkopts = ["-Wl,--wrap=open,--wrap=memfd_create,--wrap=socket,--wrap=pipe2,--wrap=recvmsg"],
    tags = ["native-only"],
    deps = [
        ":child",
        "//devices/cpu",
        "//hal/host:descriptor",
        "//hal/host:protection",
    ],
)
