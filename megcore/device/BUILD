load("//tools/bazel:defs.bzl", "mc_layer")

# Backends, plugins, the contract, specs and open devices.
mc_layer(
    name = "device",
    visibility = ["//megcore/timeline:__pkg__"],
    deps = ["//megcore/base"],
)
