load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/bazel:defs.bzl", "mc_c_binary", "mc_c_library", "mc_c_test")

mc_c_library(
    name = "scene",
    testonly = True,
    srcs = ["scene.c"],
    hdrs = ["scene.h"],
    deps = ["//tests/stress:harness"],
)

mc_c_test(
    name = "quarantine_test",
    srcs = ["quarantine_test.c"],
    args = [
        "cpu",
        "sim",
        "sim,opaque,blocking_free",
        "sim,pages=off,queues=off",
    ],
    deps = [":scene"],
)

mc_c_test(
    name = "seed_test",
    srcs = ["seed_test.c"],
    deps = [":scene"],
)

mc_c_test(
    name = "leaks_test",
    srcs = ["leaks_test.c"],
    # Its children start threads.
    tags = ["no-qemu"],
    deps = [":scene"],
)

# Only the program is instrumented, unless the whole build is.
mc_c_test(
    name = "asan_test",
    srcs = ["red_zones.c"],
    copts = ["-fsanitize=address"],
    linkopts = ["-fsanitize=address"],
    tags = [
        "no-qemu",
        "no-tsan",
    ],
    deps = [":scene"],
)

mc_c_test(
    name = "workload_test",
    srcs = ["workload_test.c"],
    args = ["cpu"],
    copts = ["-fsanitize=address"],
    linkopts = ["-fsanitize=address"],
    tags = [
        "no-qemu",
        "no-tsan",
    ],
    deps = [":scene"],
)

mc_c_binary(
    name = "red_zones",
    testonly = True,
    srcs = ["red_zones.c"],
    tags = ["native-only"],
    deps = [":scene"],
)

sh_test(
    name = "valgrind_test",
    size = "small",
    srcs = ["valgrind_test.sh"],
    args = ["$(rootpath :red_zones)"],
    data = [":red_zones"],
    tags = ["native-only"],
)
