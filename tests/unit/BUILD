load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tests/runtimes/acl:defs.bzl", "ACL_PROFILES", "acl_env", "acl_library")
load("//tests/runtimes/opencl:defs.bzl", "POCL_ENV")
load("//tools/bazel:defs.bzl", "mc_c_library", "mc_c_test", "mc_cc_test", "mc_plugin")

exports_files(
    [
        "cxx_test.cc",
        "sim_framework_test.cc",
        "sim_sample_test.cc",
    ],
    visibility = ["//tests/docs:__pkg__"],
)

exports_files(
    ["core_fixture.h"],
    visibility = ["//tests:__subpackages__"],
)

mc_cc_test(
    name = "cxx_test",
    srcs = ["cxx_test.cc"],
    copts = ["-std=c++14"],
    deps = ["//megcore"],
)

[mc_cc_test(
    name = name,
    srcs = [
        "core_fixture.h",
        name + ".cc",
    ],
    deps = ["//megcore"],
) for name in [
    "dispatcher_test",
    "traced_outcome_test",
]]

mc_cc_test(
    name = "host_copy_test",
    srcs = ["host_copy_test.cc"],
    deps = [
        "//devices/cpu",
        "//hal/host:alloc",
        "//hal/host:copy",
    ],
)

mc_c_test(
    name = "host_strided_test",
    srcs = ["host_strided_test.c"],
    tags = ["no-tsan"],  # It runs every piece on one thread.
    deps = [
        "//hal/host:layout",
        "//hal/host:strided",
    ],
)

[mc_c_test(
    name = name,
    srcs = ["check_model_test.c"],
    args = [programs],
    tags = tags,
    deps = ["//megcore"],
) for name, programs, tags in [
    (
        "check_model_test",
        "10000",
        ["native-only"],
    ),
    (
        "check_model_short_test",
        "300",
        [],
    ),
]]

mc_cc_test(
    name = "host_facts_test",
    srcs = ["host_facts_test.cc"],
    deps = [
        "//hal/host:text",
        "//hal/host:topology",
    ],
)

[mc_c_test(
    name = name,
    srcs = [
        "sim_check.h",
        "sim_rig.h",
        name + ".c",
    ],
    deps = [
        "//devices/sim",
        "//hal/host:thread",
        "//hal/include",
    ],
) for name in [
    "sim_contract_test",
    "sim_graph_slots_test",
]]

[mc_c_test(
    name = name,
    srcs = [
        "sim_check.h",
        name + ".c",
    ],
    deps = [
        "//devices/sim/engine",
        "//hal/host:thread",
    ],
) for name in [
    "sim_engine_capture_test",
    "sim_engine_test",
]]

mc_cc_test(
    name = "sim_test",
    srcs = [
        "sim_framework_test.cc",
        "sim_sample_test.cc",
        "sim_test.cc",
    ],
    deps = ["//megcore"],
)

exports_files(["atlas_fixture.h"])

mc_cc_test(
    name = "atlas_test",
    srcs = [
        "atlas_fixture.h",
        "atlas_runtime_test.cc",
        "atlas_test.cc",
    ],
    data = [acl_library(profile) for profile in ACL_PROFILES],
    deps = [
        "//megcore",
        "//tests/runtimes/acl:headers",
        "//tests/runtimes/acl:prompt_exit",
    ],
)

[
    mc_c_test(
        name = "atlas_slots_%s_test" % profile,
        srcs = ["atlas_slots_test.c"],
        data = [acl_library(profile)],
        env = acl_env(profile),
        deps = [
            "//devices/atlas",
            "//tests/runtimes/acl:headers",
        ],
    )
    for profile in [
        "cann70_910",
        "cann80_310p",
        "cann91_950",
    ]
]

mc_c_test(
    name = "atlas_header_test",
    srcs = ["atlas_header_test.c"],
    data = [acl_library("cann91_a2")],
    env = acl_env("cann91_a2"),
    deps = ["//megcore"],
)

mc_c_test(
    name = "atlas_vendor_header_test",
    srcs = ["atlas_header_test.c"],
    data = [acl_library("cann91_a2")],
    env = acl_env("cann91_a2"),
    local_defines = ["EXPECT_VENDOR_HEADER"],
    deps = [
        "//megcore",
        "//tests/runtimes/acl:vendor_header",
    ],
)

mc_cc_test(
    name = "cuda_declarations_test",
    srcs = ["cuda_declarations_test.cc"],
    own_main = True,
    tags = ["native-only"],
    deps = [
        "//devices/cuda:declarations",
        "//third_party:cuda_headers",
    ],
)

[mc_cc_test(
    name = name,
    srcs = [
        name + ".cc",
        "cuda_capture.h",
        "cuda_fixture.h",
        "cuda_slots_fixture.h",
        "//tests/runtimes/cuda:libcuda_standin.so",
    ],
    data = ["//tests/runtimes/cuda:libcuda_standin.so"],
    env = {"MEGCORE_CUDA_LIBRARY": "tests/runtimes/cuda/libcuda_standin.so"},
    deps = [
        "//devices/cuda",
        "//megcore",
        "//tests/runtimes/cuda:api",
    ],
) for name in [
    "cuda_batch_test",
    "cuda_callback_test",
    "cuda_capture_test",
    "cuda_driver_test",
    "cuda_failure_test",
    "cuda_graph_test",
    "cuda_module_test",
    "cuda_stall_test",
    "cuda_standin_capture_test",
    "cuda_test",
    "cuda_wait_test",
]]

mc_cc_test(
    name = "cuda_kernel_test",
    srcs = ["cuda_kernel_test.cc"],
    deps = [
        "//devices/cuda:kernel",
        "//hal/host:reduce",
    ],
)

mc_cc_test(
    name = "opencl_test",
    srcs = ["opencl_test.cc"],
    data = ["//devices/opencl:libmegcore_opencl.so"],
    env = POCL_ENV,
    tags = ["no-qemu"],
    visibility = ["//tests/runtimes/opencl:__pkg__"],
    deps = [
        "//megcore",
        "//third_party:opencl",
    ],
)

mc_cc_test(
    name = "core_test",
    srcs = [
        "core_fixture.h",
        "core_test.cc",
    ],
    deps = [
        "//hal/host:alloc",
        "//megcore",
    ],
)

mc_plugin(
    name = "libno_entry.so",
    srcs = ["odd_plugin.c"],
    linkopts = ["-Wl,-soname,libno_entry_is_not_installed.so"],
    deps = ["//hal/include"],
)

mc_plugin(
    name = "libmissing_dependency.so",
    srcs = [
        "odd_plugin.c",
        ":libno_entry.so",
    ],
    local_defines = ["NEEDS_ABSENT_LIBRARY"],
    deps = ["//hal/include"],
)

sh_test(
    name = "contract_header_test",
    size = "small",
    srcs = ["contract_header_test.sh"],
    data = [
        "//devices/minimal:minimal.c",
        "//hal/include:files",
    ],
    tags = ["native-only"],
)

mc_cc_test(
    name = "plugin_test",
    srcs = [
        "core_fixture.h",
        "plugin_test.cc",
    ],
    data = [
        ":libmissing_dependency.so",
        ":libno_entry.so",
        "//devices/minimal:libmegcore_minimal.so",
    ],
    own_main = True,
    deps = [
        "//devices/sim",
        "//megcore",
        "//megcore:core",
    ],
)

mc_cc_test(
    name = "strided_test",
    srcs = ["strided_test.cc"],
    deps = [
        "//megcore",
        "//tests/conformance:layouts",
    ],
)

mc_cc_test(
    name = "transfer_test",
    srcs = [
        "core_fixture.h",
        "transfer_test.cc",
    ],
    deps = [
        "//megcore",
        "//tests/conformance:layouts",
    ],
)

mc_c_test(
    name = "composing_test",
    srcs = [
        "composing_test.c",
        "sim_check.h",
    ],
    deps = [
        "//hal/host:alloc",
        "//megcore",
        "//megcore:core",
    ],
)

mc_c_test(
    name = "dlpack_test",
    srcs = [
        "dlpack_test.c",
        "sim_check.h",
    ],
    deps = [
        "//megcore",
        "//megcore:core",
        "//third_party:dlpack",
    ],
)

mc_cc_test(
    name = "cxx20_test",
    srcs = [
        "cxx20_test.cc",
        "sim_check.h",
    ],
    copts = ["-std=c++20"],
    own_main = True,
    deps = ["//megcore"],
)

# The example checks its own output.
[sh_test(
    name = "coroutines_%s_test" % spec,
    size = "small",
    srcs = ["//examples:coroutines"],
    args = [spec],
    tags = ["no-qemu"],
) for spec in [
    "cpu",
    "sim",
]]

mc_cc_test(
    name = "pool_test",
    srcs = [
        "core_fixture.h",
        "pool_fixture.h",
        "pool_test.cc",
    ],
    deps = [
        "//hal/host:alloc",
        "//megcore",
    ],
)

[mc_cc_test(
    name = name,
    srcs = [
        name + ".cc",
        "pool_fixture.h",
    ],
    data = [
        acl_library("cann91_a2"),
        "//tests/runtimes/cuda:libcuda_standin.so",
        "//tests/traces",
    ],
    env = dict(
        acl_env("cann91_a2"),
        MEGCORE_CUDA_LIBRARY = "tests/runtimes/cuda/libcuda_standin.so",
    ),
    tags = ["no-qemu"],
    deps = [
        "//megcore",
        "//tools/megcore:trace",
    ],
) for name in [
    "pool_policy_test",
    "pool_waits_test",
]]

mc_cc_test(
    name = "graph_test",
    srcs = [
        "graph_test.cc",
        "pool_fixture.h",
    ],
    deps = ["//megcore"],
)

mc_cc_test(
    name = "trace_file_test",
    srcs = [
        "core_fixture.h",
        "trace_file_test.cc",
    ],
    own_main = True,
    # It executes itself, and starts threads after a fork.
    tags = ["no-qemu"],
    deps = [
        "//hal/host:alloc",
        "//megcore",
    ],
)

_ASCEND_PAGE_FILES = [
    "//:docs/ascend-memory-api.md",
    "ascend_memory_functions.txt",
    "//hal/include:files",
    "//megcore/include:files",
]

sh_test(
    name = "ascend_page_test",
    size = "small",
    srcs = ["ascend_page_test.sh"],
    args = ["$(rootpaths %s)" % file for file in _ASCEND_PAGE_FILES],
    data = _ASCEND_PAGE_FILES,
    tags = ["native-only"],
)

mc_c_library(
    name = "special_memory_checks",
    testonly = True,
    srcs = ["special_memory_test.c"],
    deps = [
        "//hal/host:alloc",
        "//hal/host:protection",
        "//megcore",
        "//megcore:core",
        "//tests/runtimes/acl:headers",
    ],
    alwayslink = True,
)

[
    mc_c_test(
        name = "special_memory_%s_test" % backend,
        args = [backend],
        data = data,
        env = env,
        deps = [":special_memory_checks"],
    )
    for backend, data, env in [
        ("cpu", [], {}),
        ("sim", [], {}),
        (
            "atlas",
            [acl_library("cann91_a2")],
            acl_env("cann91_a2"),
        ),
        (
            "cuda",
            ["//tests/runtimes/cuda:libcuda_standin.so"],
            {"MEGCORE_CUDA_LIBRARY": "tests/runtimes/cuda/libcuda_standin.so"},
        ),
    ]
]

mc_cc_test(
    name = "sim_order_test",
    srcs = ["sim_order_test.cc"],
    deps = ["//megcore"],
)
