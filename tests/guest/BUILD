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

mc_c_test(
    name = "memory_limits_test",
    srcs = ["memory_limits_test.c"],
    linkopts = ["-Wl,--wrap=mc_sysfile_number"],
    tags = ["native-only"],
    deps = [":child"],
)

mc_c_test(
    name = "huge_pages_test",
    srcs = ["huge_pages_test.c"],
    tags = ["native-only"],
    deps = [
        ":child",
        "//megcore:core",
    ],
)

mc_c_test(
    name = "threads_test",
    srcs = ["threads_test.c"],
    linkopts = ["-Wl,--wrap=pthread_create"],
    tags = ["native-only"],
    deps = [
        ":child",
        "//megcore:core",
    ],
)

mc_c_test(
    name = "files_test",
    srcs = ["files_test.c"],
    tags = ["native-only"],
    deps = [":child"],
)

# The runtime is opened by the test, or loaded with the program and so started before megcore.
[mc_c_test(
    name = name,
    srcs = ["openmp_test.c"],
    linkopts = linkopts,
    tags = ["native-only"],
    deps = [
        ":child",
        "//hal/host:topology",
    ],
) for name, linkopts in [
    ("openmp_test", []),
    (
        "openmp_linked_test",
        ["-Wl,--push-state,--no-as-needed,-lgomp,--pop-state"],
    ),
]]
