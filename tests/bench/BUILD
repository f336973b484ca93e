load("@rules_shell//shell:sh_binary.bzl", "sh_binary")
load("//tools/bazel:defs.bzl", "mc_benchmark", "mc_c_binary")

exports_files(
    ["cuda_layouts.inc"],
    visibility = ["//tools/gpu:__pkg__"],
)

mc_benchmark(
    name = "cuda_bench",
    srcs = [
        "beside_raw.h",
        "cuda_bench.cc",
        "cuda_layout_rows.cc",
        "cuda_layouts.inc",
        "cuda_setup.h",
        "cuda_transfer_rows.cc",
        "cuda_wait_rows.cc",
    ],
    visibility = ["//tools/gpu:__pkg__"],
    deps = [
        "//devices/cuda:declarations",
        "//megcore",
    ],
)

mc_benchmark(
    name = "opencl_bench",
    srcs = [
        "beside_raw.h",
        "opencl_bench.cc",
    ],
    data = ["//devices/opencl:libmegcore_opencl.so"],
    visibility = ["//tools/gpu:__pkg__"],
    deps = [
        "//megcore",
        "//third_party:opencl",
    ],
)

mc_benchmark(
    name = "vulkan_bench",
    srcs = [
        "beside_raw.h",
        "vulkan_bench.cc",
    ],
    data = ["//devices/vulkan:libmegcore_vulkan.so"],
    visibility = ["//tools/gpu:__pkg__"],
    deps = ["//tests/runtimes/vulkan:raw_commands"],
)

mc_benchmark(
    name = "check_bench",
    srcs = ["check_bench.cc"],
    deps = ["//megcore"],
)

mc_benchmark(
    name = "copy_bench",
    srcs = ["copy_bench.cc"],
    deps = ["//megcore"],
)

mc_c_binary(
    name = "call_instructions_loop",
    srcs = [
        "call_instructions.c",
        "idle_backend.c",
        "idle_backend.h",
    ],
    tags = ["native-only"],
    deps = ["//megcore"],
)

sh_binary(
    name = "call_instructions",
    srcs = ["call_instructions.sh"],
    args = ["$(rootpath :call_instructions_loop)"],
    data = [":call_instructions_loop"],
    tags = ["native-only"],
)

mc_benchmark(
    name = "queue_bench",
    srcs = [
        "beside_raw.h",
        "queue_bench.cc",
    ],
    deps = ["//megcore"],
)

mc_benchmark(
    name = "pool_bench",
    srcs = [
        "beside_raw.h",
        "caching_baseline.h",
        "pool_bench.cc",
    ],
    args = ["$(rootpaths //tests/traces)"],
    data = ["//tests/traces"],
    deps = [
        "//megcore",
        "//tools/megcore:trace",
    ],
)

mc_benchmark(
    name = "strided_bench",
    srcs = [
        "beside_raw.h",
        "strided_bench.cc",
        "strided_cases.h",
    ],
    deps = ["//megcore"],
)

mc_benchmark(
    name = "strided_deep_bench",
    srcs = [
        "beside_raw.h",
        "strided_cases.h",
        "strided_deep_bench.cc",
        "strided_onednn.h",
    ],
    deps = ["//megcore"],
)

mc_benchmark(
    name = "stream_bench",
    srcs = [
        "beside_raw.h",
        "stream_bench.cc",
    ],
    deps = ["//megcore"],
)
