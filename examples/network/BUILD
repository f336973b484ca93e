load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tests/runtimes/opencl:defs.bzl", "POCL_ENV")
load("//tests/runtimes/vulkan:defs.bzl", "VULKAN_DATA", "vulkan_env")
load("//tools/bazel:defs.bzl", "mc_c_binary", "mc_c_library", "mc_c_test")

filegroup(
    name = "sources",
    srcs = glob([
        "*.c",
        "*.comp",
        "*.cu",
        "*.h",
        "*.inc",
    ]),
    visibility = [
        "//tests:__subpackages__",
        "//tools/gpu:__pkg__",
    ],
)

# What one thread does, for whoever runs the kernels without their entry points.
mc_c_library(
    name = "kernels",
    hdrs = [
        "kernels.h",
        "sizes.h",
    ],
    linkopts = ["-lm"],
    visibility = ["//tests:__subpackages__"],
)

mc_c_library(
    name = "operators",
    srcs = [
        "code.c",
        "kernels_ptx.inc",
        "kernels_spirv.inc",
        "operators.c",
    ],
    hdrs = [
        "code.h",
        "operators.h",
    ],
    textual_hdrs = ["kernels.cl"],
    deps = [
        ":kernels",
        "//megcore",
    ],
)

mc_c_library(
    name = "main",
    srcs = [
        "decoder.c",
        "decoder.h",
        "model.c",
        "model.h",
        "network.c",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [":operators"],
    alwayslink = True,
)

mc_c_binary(
    name = "network",
    visibility = [
        "//tests:__subpackages__",
        "//tools/gpu:__pkg__",
    ],
    deps = [":main"],
)

# The program checks its own output, and the checker its use of memory.
_MODES = {
    "_checked_test": {"MEGCORE_CHECK": "1"},
    "_test": {},
}

[mc_c_test(
    name = name + suffix,
    args = [spec],
    env = env,
    deps = [":main"],
) for suffix, env in _MODES.items() for name, spec in {
    "cpu": "cpu",
    "sim_1": "sim,seed=1",
    "sim_2": "sim,seed=2",
    "sim_opaque_3": "sim,seed=3,opaque",
    "sim_opaque_4": "sim,seed=4,opaque,event_budget=4",
}.items()]

[mc_c_test(
    name = "opencl" + suffix,
    args = ["opencl"],
    data = ["//devices/opencl:libmegcore_opencl.so"],
    env = dict(POCL_ENV.items() + env.items()),
    tags = ["no-qemu"],
    deps = [":main"],
) for suffix, env in _MODES.items()]

[mc_c_test(
    name = "vulkan" + suffix,
    args = ["vulkan"],
    data = VULKAN_DATA,
    env = dict(vulkan_env("lavapipe").items() + env.items()),
    tags = ["native-only"],
    deps = [":main"],
) for suffix, env in _MODES.items()]

sh_test(
    name = "no_format_test",
    size = "small",
    srcs = ["no_format_test.sh"],
    data = [
        ":network",
        "//devices/minimal:libmegcore_minimal.so",
    ],
    tags = ["native-only"],
)
