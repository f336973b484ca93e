load("//tests/conformance:defs.bzl", "conformance_test")
load("//tools/bazel:defs.bzl", "mc_cc_binary", "mc_cc_library")

package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

mc_cc_library(
    name = "api",
    hdrs = ["api.h"],
    deps = [
        "//devices/cuda:declarations",
        "//third_party:cuda_headers",
    ],
)

mc_cc_binary(
    name = "libcuda_standin.so",
    srcs = [
        "context.cc",
        "driver.h",
        "holds.cc",
        "memory.cc",
        "pages.cc",
        "special_memory.cc",
        "stream.cc",
        "stream_operations.cc",
        "strided.cc",
    ],
    linkshared = True,
    deps = [
        ":api",
        "//devices/cuda:kernel",
        "//devices/sim/engine",
        "//hal/host:protection",
    ],
)

[conformance_test(
    name = name,
    args = args,
    data = [":libcuda_standin.so"],
    env = {"MEGCORE_CUDA_LIBRARY": "tests/runtimes/cuda/libcuda_standin.so"},
    spec = spec,
    tags = tags,
) for name, spec, args, tags in [
    (
        "conformance",
        "cuda:1",
        ["--quick"],
        ["no-qemu"],
    ),
    (
        "conformance_full",
        "cuda:0",
        [],
        ["native-only"],
    ),
]]
