load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/bazel:defs.bzl", "mc_c_binary", "mc_cc_test", "mc_plugin")

mc_plugin(
    name = "libodd.so",
    srcs = ["odd_plugin.c"],
    deps = ["//hal/include"],
)

sh_test(
    name = "programs_test",
    size = "small",
    srcs = ["programs_test.py"],
    data = [
        ":libodd.so",
        "//examples:pipeline",
        "//examples:race",
        "//tests/traces",
        "//tools/megcore",
    ],
    tags = ["no-qemu"],
)

mc_cc_test(
    name = "glog_test",
    srcs = ["glog_test.cc"],
    tags = ["native-only"],
    deps = [
        "//integrations/glog",
        "//megcore",
    ],
)

mc_c_binary(
    name = "history_scenes",
    testonly = True,
    srcs = ["history_scenes.c"],
    deps = [
        "//hal/host:alloc",
        "//megcore",
    ],
)

sh_test(
    name = "history_test",
    size = "small",
    srcs = ["history_test.py"],
    data = [":history_scenes"],
    tags = ["no-qemu"],
)
