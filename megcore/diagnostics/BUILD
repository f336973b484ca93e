load("//tools/bazel:defs.bzl", "mc_layer")

# The checker, the tracer and fault injection, which fill in the hooks.
mc_layer(
    name = "diagnostics",
    visibility = ["//megcore:__pkg__"],
    deps = ["//megcore/api"],
)
