load("//tools/bazel:defs.bzl", "mc_c_library", "mc_c_test")

config_setting(
    name = "with_libfuzzer",
    define_values = {"libfuzzer": "1"},
)

mc_c_library(
    name = "driver",
    srcs = select({
        ":with_libfuzzer": [],
        "//conditions:default": ["blind_main.c"],
    }),
    hdrs = ["fuzz.h"],
    linkopts = select({
        ":with_libfuzzer": ["-fsanitize=fuzzer"],
        "//conditions:default": [],
    }),
    deps = ["//tests/stress:harness"],
)

[mc_c_test(
    name = name,
    srcs = [name + ".c"],
    args = [
        "-seed=1",
        "-runs=%d" % runs,
        "-verbosity=0",
        "-timeout=120",
    ] + ["-dict=$(rootpath %s)" % words for words in glob(
        [name + ".dict"],
        allow_empty = True,
    )] + more,
    data = glob(
        [name + ".dict"],
        allow_empty = True,
    ),
    tags = [
        "no-qemu",
        "no-tsan",
    ],
    deps = [
        ":driver",
        library,
    ],
) for name, library, runs, more in [
    (
        "calls",
        "//megcore:core",
        500,
        [
            "-len_control=0",
            "-max_len=400",
        ],
    ),
    ("machine", "//hal/host:topology", 3000, []),
    ("numbers", "//hal/host:text", 100000, []),
    ("settings", "//megcore:core", 30000, []),
    ("spec", "//megcore:core", 10000, []),
    (
        "token",
        "//megcore:core",
        30000,
        [
            "-len_control=0",
            "-max_len=140",
        ],
    ),
    ("trace", "//tools/megcore:trace", 30000, []),
]]
