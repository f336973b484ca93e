load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/bazel:defs.bzl", "mc_c_binary")

# The tests compile these themselves. The targets give the linter their options.
[mc_c_binary(
    name = name,
    srcs = [name + ".c"],
    tags = ["native-only"],
    deps = [library],
) for name, library in {
    "consumer": "//megcore",
    "unload": "//megcore/include",
}.items()]

[sh_test(
    name = name + "_test",
    size = "small",
    srcs = [name + "_test.sh"],
    data = data + [
        "common.sh",
        "//tools/install",
    ],
    tags = ["native-only"],
) for name, data in {
    "cmake": [
        "cmake/CMakeLists.txt",
        "consumer.c",
    ],
    "headers": [],
    "installer": ["//:MODULE.bazel"],
    "library": ["unload.c"],
    "pkg_config": [
        "consumer.c",
        "unload.c",
    ],
    "plugin": [
        "consumer.c",
        "//devices/minimal:minimal.c",
    ],
}.items()]

sh_test(
    name = "bazel_test",
    size = "small",
    srcs = ["bazel_test.sh"],
    data = [
        "common.sh",
        "consumer.c",
        "//:MODULE.bazel",
    ],
    # It reads the whole checkout, so it can be neither sandboxed nor cached.
    tags = [
        "external",
        "local",
        "native-only",
    ],
)

sh_test(
    name = "abi_test",
    size = "small",
    srcs = ["abi_test.py"],
    data = ["//:tools/abi.py"],
    env = {"PYTHONPATH": "."},
    tags = ["native-only"],
)
