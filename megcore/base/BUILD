load("//tools/bazel:defs.bzl", "mc_layer")

# Errors, the log, handle tables, containers and the hooks.
mc_layer(
    name = "base",
    visibility = ["//megcore/device:__pkg__"],
    deps = [
        "//hal/host:alloc",
        "//hal/host:descriptor",
        "//hal/host:float_mode",
        "//hal/host:numbers",
        "//hal/host:spawn",
        "//hal/host:text",
        "//hal/host:thread",
        "//hal/include",
        "//megcore/include",
    ],
)
