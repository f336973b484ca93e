load("//tools/bazel:defs.bzl", "mc_layer")

# How far a queue's work has come, and what has failed.
mc_layer(
    name = "timeline",
    visibility = ["//megcore/memory:__pkg__"],
    deps = ["//megcore/device"],
)
