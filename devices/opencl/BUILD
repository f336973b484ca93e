load("//tools/bazel:defs.bzl", "mc_plugin")
load(":embed.bzl", "embedded_source")

[embedded_source(
    name = shape + "_source",
    # do not sort
    srcs = [
        "kernels/prelude.cl",
        "//hal/layout:job.h",
        "//hal/layout:threads.h",
        "kernels/%s.cl" % shape,
    ],
) for shape in [
    "parallel",
    "serial",
]]

[embedded_source(
    name = work + "_source",
    srcs = ["kernels/%s.cl" % work],
) for work in [
    "fill",
    "reduce",
]]

mc_plugin(
    name = "libmegcore_opencl.so",
    srcs = glob([
        "*.c",
        "*.h",
    ]) + [
        ":fill_source",
        ":parallel_source",
        ":reduce_source",
        ":serial_source",
    ],
    tags = ["no-qemu"],
    visibility = ["//visibility:public"],
    deps = [
        "//hal/include",
        "//hal/layout",
        "//hal/plugin",
        "//third_party:opencl",
    ],
)
