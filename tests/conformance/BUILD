load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/bazel:defs.bzl", "mc_c_library", "mc_cc_binary", "mc_cc_test_library", "mc_plugin")
load(":defs.bzl", "conformance_test")

exports_files([
    "affine.comp",
    "affine_spirv.inc",
])

# GoogleTest runs tests in the order in which they are linked, and the slots come first.
mc_cc_test_library(
    name = "suite",
    visibility = ["//visibility:public"],
    deps = [
        # do not sort
        ":slot_tests",
        ":api_tests",
    ],
)

# Each rests on those before it. The CMake build reads this list too.
SLOT_TESTS = [
    "slots/device_test.cc",
    "slots/copy_test.cc",
    "slots/queue_test.cc",
    "slots/event_test.cc",
    "slots/data_test.cc",
    "slots/value_wait_test.cc",
    "slots/memory_test.cc",
    "slots/threads_test.cc",
    "slots/graph_test.cc",
]

mc_cc_test_library(
    name = "slot_tests",
    srcs = SLOT_TESTS,
    deps = [":rig"],
)

mc_cc_test_library(
    name = "rig",
    srcs = glob(
        ["slots/*.cc"],
        exclude = ["slots/*_test.cc"],
    ),
    hdrs = glob(["slots/*.h"]),
    deps = [
        ":harness",
        "//hal/host:reduce",
    ],
)

mc_cc_test_library(
    name = "api_tests",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":harness",
        ":layouts",
    ],
)

mc_cc_test_library(
    name = "harness",
    srcs = glob(
        [
            "*.cc",
            "*.inc",
        ],
        exclude = [
            "*_test.cc",
            "layouts.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "core_access.h",
            "layouts.h",
        ],
    ),
    deps = [
        ":core_access",
        ":host_affine",
        "//integrations/glog",
        "//megcore",
    ],
)

mc_c_library(
    name = "core_access",
    srcs = ["core_access.c"],
    hdrs = ["core_access.h"],
    visibility = ["//tests/stress:__pkg__"],
    deps = ["//megcore:core"],
)

mc_c_library(
    name = "host_affine",
    srcs = ["host_affine.c"],
    deps = ["//megcore/include"],
)

mc_plugin(
    name = "libaffine.so",
    srcs = ["host_affine.c"],
    deps = ["//megcore/include"],
)

mc_cc_test_library(
    name = "layouts",
    srcs = ["layouts.cc"],
    hdrs = ["layouts.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//megcore"],
)

mc_cc_binary(
    name = "megcore-conformance",
    visibility = ["//visibility:public"],
    deps = [":suite"],
)

# The two runs that touch gigabytes.
[conformance_test(
    name = spec + "_full",
    spec = spec,
    tags = ["native-only"],
) for spec in [
    "cpu",
    "sim",
]]

conformance_test(
    name = "cpu",
    args = [
        "--quick",
        "--programs=2",
    ],
    spec = "cpu",
)

conformance_test(
    name = "minimal",
    args = ["--quick"],
    data = ["//devices/minimal:libmegcore_minimal.so"],
    env = {"MEGCORE_PLUGINS": "devices/minimal/libmegcore_minimal.so"},
    spec = "minimal",
)

# The suite itself has no hazard.
[conformance_test(
    name = spec + "_checked",
    args = [
        "--quick",
        "--programs=2",
    ],
    env = {"MEGCORE_CHECK": "1"},
    spec = spec,
    tags = ["no-qemu"],
) for spec in [
    "cpu",
    "sim",
]]

_ALL_LIMITS = ("opaque,pinned_only,blocking_free,concurrent=off,copy_granularity=4,queued_alignment=64," +
               "max_copy=64KiB,event_budget=8,fill_patterns=5,tail_padding=32,memory=64MiB," +
               "max_width=1KiB,max_height=1000,max_pitch=8KiB,max_batch=100,slow_pageable")

_FLAT_ONLY = ",copy_2d=off,batch=off,strided_kernel=off"

# These run under the sanitizers and on aarch64 too.
_EVERYWHERE = {
    "all_limits": _ALL_LIMITS,
    "no_groups": _ALL_LIMITS.replace("pinned_only,", "") + ",queues=off,pinned=off,fill=off,peers=off,pages=off" + _FLAT_ONLY,
    "plain": "peers=on,any_rank,spinning_waits,slow_pageable,peer_waits",
    "queues_alone": "pinned=off,fill=off,queued_fill=off,host_functions=off,timing=off,peers=off,values=off,reduce=off,cache_hints=off,priorities=off",
}

# Of those, qemu is spared these, to save time.
_NOT_EMULATED = [
    "plain",
    "queues_alone",
]

# One limit, or one missing group, at a time.
_NATIVE_ONLY = {
    "alignment": "alignment=4,tail_padding=32",
    "blocking_copies": "blocking_upload,blocking_download,blocking_device_copy",
    "blocking_free": "blocking_free",
    "copy_granularity": "copy_granularity=64,slow_pageable",
    "event_budget": "event_budget=4,spinning_waits,peer_waits",
    "fill_patterns": "fill_patterns=4,any_rank",
    "host_memory": "host_memory",
    "max_copy": "max_copy=4000,slow_pageable",
    "no_device_copy": "device_copy=off",
    "no_fill": "fill=off,queued_fill=off",
    "no_graphs": "graphs=off",
    "no_host_functions": "host_functions=off,spinning_waits",
    "no_native_queues": "native_queues=off",
    "no_pinned": "pinned=off,slow_pageable",
    "no_queued_fill": "queued_fill=off,timing=off",
    "no_queues": "queues=off",
    "opaque": "opaque,any_rank",
    "pinned_only": "pinned_only,concurrent=off",
    "queued_alignment": "queued_alignment=64",
    "small": "memory=8MiB,max_allocation=6MiB,max_queues=4,peer_waits",
    "small_pages": "page_size=64KiB",
    "unwatched_captures": "watch_captures=off",
}

# Each has a seed of its own, for the simulator and for the random programs.
[conformance_test(
    name = "sim_" + name,
    args = [
        "--quick",
        "--seed=%d" % (100 * seed),
    ],
    spec = "sim,seed=%d,%s" % (seed, options),
    tags = ["native-only"] if name in _NATIVE_ONLY else ["no-qemu"] if name in _NOT_EMULATED else [],
) for seed, (name, options) in enumerate(
    _EVERYWHERE.items() + _NATIVE_ONLY.items(),
    1,
)]

mc_plugin(
    name = "libbroken.so",
    srcs = ["broken.c"],
    tags = ["native-only"],
    deps = [
        "//devices/sim",
        "//hal/include",
    ],
)

sh_test(
    name = "broken_test",
    srcs = ["broken_test.sh"],
    args = [
        "$(rootpath :megcore-conformance)",
        "$(rootpath :libbroken.so)",
        "$(rootpath broken.c)",
    ],
    data = [
        "broken.c",
        ":libbroken.so",
        ":megcore-conformance",
    ],
    tags = ["native-only"],
)

conformance_test(
    name = "unbroken",
    args = ["--quick"],
    data = [":libbroken.so"],
    env = {"MEGCORE_PLUGINS": "tests/conformance/libbroken.so"},
    spec = "broken",
    tags = ["native-only"],
)

sh_test(
    name = "command_test",
    size = "small",
    srcs = ["command_test.sh"],
    args = [
        "$(rootpath :megcore-conformance)",
        "$(rootpath :libbroken.so)",
        "$(rootpath :libaffine.so)",
    ],
    data = [
        ":libaffine.so",
        ":libbroken.so",
        ":megcore-conformance",
    ],
    tags = ["native-only"],
)
