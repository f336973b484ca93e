load("//tools/bazel:defs.bzl", "mc_plugin")

package(default_visibility = ["//visibility:public"])

exports_files(["make_spirv.sh"])

filegroup(
    name = "kernel_files",
    srcs = glob([
        "*.comp",
        "*.inc",
    ]),
)

mc_plugin(
    name = "libmegcore_vulkan.so",
    srcs = glob([
        "*.c",
        "*.h",
        "*.inc",
    ]),
    tags = ["no-qemu"],
    deps = [
        "//hal/include",
        "//hal/plugin",
        "//third_party:vulkan",
    ],
)
