load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tests/conformance:defs.bzl", "conformance_test")
load("//tools/bazel:defs.bzl", "mc_c_library", "mc_cc_binary", "mc_cc_test", "mc_cc_test_library", "mc_plugin")
load(":defs.bzl", "VULKAN_DATA", "vulkan_env")

# lavapipe is a real driver. validate.sh runs these tests again, under the validation layer.

exports_files(["interop_test.cc"])

mc_c_library(
    name = "shim_headers",
    hdrs = [
        "shim.h",
        "shim_gpus.h",
    ],
    tags = ["no-qemu"],
    deps = ["//third_party:vulkan"],
)

mc_plugin(
    name = "libshim.so",
    srcs = ["shim.c"],
    tags = ["no-qemu"],
    deps = [":shim_headers"],
)

filegroup(
    name = "drivers",
    srcs = glob(["*.json"]) + [":libshim.so"],
    tags = ["no-qemu"],
    visibility = ["//visibility:public"],
)

mc_c_library(
    name = "raw_commands",
    hdrs = ["raw_commands.h"],
    tags = ["no-qemu"],
    visibility = ["//tests/bench:__pkg__"],
    deps = [
        "//megcore",
        "//third_party:vulkan",
    ],
)

mc_cc_binary(
    name = "hazard",
    srcs = ["hazard.cc"],
    tags = ["native-only"],
    deps = [":raw_commands"],
)

conformance_test(
    name = "conformance",
    args = ["--quick"],
    data = VULKAN_DATA,
    env = vulkan_env("lavapipe"),
    spec = "vulkan",
    tags = ["native-only"],
)

# The suites whose way through the plugin depends on the kind of memory.
[conformance_test(
    name = "conformance_" + gpu,
    args = [
        "--quick",
        "--gtest_filter=SlotAllocate.*:SlotCopy.*:Copy.*:Upload.*",
    ],
    data = VULKAN_DATA,
    env = vulkan_env(gpu),
    spec = "vulkan",
    tags = ["native-only"],
) for gpu in [
    "discrete",
    "noncoherent",
]]

mc_cc_test_library(
    name = "tests",
    srcs = glob(["*_test.cc"]) + [
        "fixture.h",
        "kernels_spirv.inc",
    ],
    tags = ["no-qemu"],
    deps = [
        ":raw_commands",
        ":shim_headers",
    ],
)

[mc_cc_test(
    name = gpu + "_test",
    data = VULKAN_DATA,
    env = vulkan_env(gpu),
    tags = [tag],
    deps = [":tests"],
) for gpu, tag in [
    ("discrete", "native-only"),
    ("integrated", "native-only"),
    ("noncoherent", "no-qemu"),
]]

sh_test(
    name = "spirv_test",
    size = "small",
    srcs = ["//devices/vulkan:make_spirv.sh"],
    args = ["--check"],
    data = [
        "kernels.comp",
        "kernels_spirv.inc",
        "//devices/vulkan:kernel_files",
        "//examples/network:sources",
        "//tests/conformance:affine.comp",
        "//tests/conformance:affine_spirv.inc",
    ],
    tags = ["native-only"],
)
