load("//tools/bazel:defs.bzl", "mc_plugin")

# The CMake build reads these three lists too.
PRELUDE = [
    "kernels/prelude.cl",
    "//hal/layout:job.h",
    "//hal/layout:threads.h",
]

WITH_PRELUDE = [
    "parallel",
    "serial",
]

WITHOUT_PRELUDE = [
    "fill",
    "reduce",
]

KERNELS = WITH_PRELUDE + WITHOUT_PRELUDE

[genrule(
    name = name + "_source",
    srcs = (PRELUDE if name in WITH_PRELUDE else []) + ["kernels/%s.cl" % name],
    outs = [name + "_source.c"],
    cmd = "$(location embed.sh) %s_source $@ $(SRCS)" % name,
    tools = ["embed.sh"],
) for name in KERNELS]

mc_plugin(
    name = "libmegcore_opencl.so",
    srcs = glob([
        "*.c",
        "*.h",
    ]) + [":%s_source" % name for name in KERNELS],
    tags = ["no-qemu"],
    visibility = ["//visibility:public"],
    deps = [
        "//hal/include",
        "//hal/layout",
        "//hal/plugin",
        "//third_party:opencl",
    ],
)
