load("//tools/bazel:defs.bzl", "mc_plugin")

package(default_visibility = ["//visibility:public"])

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
        "//third_party:vulkan",
    ],
)
