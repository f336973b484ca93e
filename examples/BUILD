load("//tools/bazel:defs.bzl", "mc_c_binary", "mc_cc_binary")

package(default_visibility = ["//tests:__subpackages__"])

filegroup(
    name = "sources",
    srcs = glob([
        "*.c",
        "*.cc",
    ]),
)

mc_c_binary(
    name = "hello",
    srcs = ["hello.c"],
    deps = ["//megcore"],
)

mc_c_binary(
    name = "scale",
    srcs = ["scale.c"],
    deps = ["//megcore"],
)

mc_c_binary(
    name = "race",
    srcs = ["race.c"],
    deps = ["//megcore"],
)

mc_c_binary(
    name = "pipeline",
    srcs = ["pipeline.c"],
    deps = ["//megcore"],
)

mc_cc_binary(
    name = "coroutines",
    srcs = ["coroutines.cc"],
    copts = ["-std=c++20"],
    deps = ["//megcore"],
)
