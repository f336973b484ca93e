load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tests/runtimes/acl:defs.bzl", "acl_env", "acl_library")
load("//tools/bazel:defs.bzl", "mc_c_library", "mc_c_test", "mc_plugin")

mc_c_library(
    name = "sample",
    hdrs = ["sample.h"],
    deps = ["//megcore"],
)

[mc_c_test(
    name = name + "_test",
    srcs = [name + ".c"],
    deps = [":sample"],
) for name in [
    "copies",
    "faults",
    "graphs",
    "sharing",
    "stream_operations",
]]

mc_c_test(
    name = "atlas_test",
    srcs = [
        "atlas.c",
        acl_library("cann91_a2"),
    ],
    data = [acl_library("cann91_a2")],
    env = acl_env("cann91_a2"),
    tags = ["native-only"],
    deps = [
        ":sample",
        "//tests/runtimes/acl:vendor_header",
    ],
)

mc_plugin(
    name = "libhost_kernels.so",
    srcs = ["host_kernels.c"],
    deps = ["//megcore/include"],
)

mc_c_test(
    name = "operators_test",
    srcs = ["operators.c"],
    data = [":libhost_kernels.so"],
    deps = [":sample"],
)

# What a page may quote. Some test must compile and run each of these.
_SOURCES = glob(["*.c"]) + [
    "//devices/minimal:minimal.c",
    "//examples:sources",
    "//examples/network:sources",
    "//tests/conformance:affine.comp",
    "//tests/frameworks:device/first_sample.py",
    "//tests/frameworks:device/relu_sample.py",
    "//tests/frameworks:dlpack_sample.py",
    "//tests/frameworks:manual_test.py",
    "//tests/frameworks:readme_sample.py",
    "//tests/frameworks:training.py",
    "//tests/runtimes/vulkan:interop_test.cc",
    "//tests/unit:cxx_test.cc",
    "//tests/unit:sim_framework_test.cc",
    "//tests/unit:sim_sample_test.cc",
]

# Where the names in a page may be declared.
_HEADERS = [
    "//hal/include:files",
    "//integrations/glog:megcore_glog.h",
    "//integrations/python:megcore/_library.py",
    "//integrations/torch:megcore_pluggable.h",
    "//megcore:sources",
    "//megcore/include:files",
]

sh_test(
    name = "pages_test",
    size = "small",
    srcs = ["pages_test.py"],
    data = _SOURCES + _HEADERS + [
        "//:LICENSE",
        "//:manual",
        "//examples:hello",
        "//examples:scale",
        "//tools/megcore",
    ],
    tags = ["native-only"],
)

sh_test(
    name = "layers_test",
    size = "small",
    srcs = ["layers_test.py"],
    data = ["//megcore:sources"] + ["//megcore/%s:archive" % layer for layer in [
        "api",
        "base",
        "device",
        "diagnostics",
        "memory",
        "queue",
        "timeline",
    ]],
    tags = ["native-only"],
)
