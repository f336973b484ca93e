load("//tools/bazel:defs.bzl", "mc_layer")

# The public calls, and what is built from them.
mc_layer(
    name = "api",
    visibility = ["//megcore/diagnostics:__pkg__"],
    deps = [
        "//hal/host:save",
        "//megcore/queue",
    ],
)
