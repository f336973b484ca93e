load("//tests/runtimes/acl:defs.bzl", "acl_env", "acl_library")
load("//tools/bazel:defs.bzl", "mc_c_library", "mc_cc_test")

# The other tests of this folder need PyTorch or MPI, and run.sh runs them.
exports_files([
    "device/first_sample.py",
    "device/relu_sample.py",
    "dlpack_sample.py",
    "manual_test.py",
    "readme_sample.py",
    "training.py",
])

_RUNTIMES = [
    acl_library("cann91_a2"),
    "//tests/runtimes/cuda:libcuda_standin.so",
]

mc_cc_test(
    name = "pluggable_test",
    srcs = [
        "allocator_main.cc",
        "allocator_support.h",
        "pluggable_test.cc",
    ] + _RUNTIMES,
    data = _RUNTIMES,
    env = dict(
        acl_env("cann91_a2"),
        MEGCORE_CUDA_LIBRARY = "tests/runtimes/cuda/libcuda_standin.so",
    ),
    own_main = True,
    deps = [
        "//integrations/torch:pluggable",
        "//megcore",
        "//tests/runtimes/acl:headers",
        "//tests/runtimes/cuda:api",
    ],
)

mc_cc_test(
    name = "allocator_test",
    srcs = [
        "allocator_main.cc",
        "allocator_support.h",
        "allocator_test.cc",
        "//tests/runtimes/cuda:libcuda_standin.so",
    ],
    data = ["//tests/runtimes/cuda:libcuda_standin.so"],
    env = {"MEGCORE_CUDA_LIBRARY": "tests/runtimes/cuda/libcuda_standin.so"},
    own_main = True,
    deps = [
        "//integrations/torch:allocator",
        "//tests/runtimes/cuda:api",
    ],
)

# device/bench.py compiles this itself. The target gives it warnings and clang-tidy.
mc_c_library(
    name = "device_bench",
    srcs = ["device/bench.c"],
    tags = ["native-only"],
    deps = ["//megcore/include"],
)
