load("@rules_shell//shell:sh_binary.bzl", "sh_binary")
load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/bazel:defs.bzl", "mc_c_binary")

[mc_c_binary(
    name = name,
    srcs = [
        name + ".c",
        "check.h",
    ],
    linkopts = ["-ldl"],
    tags = ["native-only"],
    deps = [
        "//devices/cuda:declarations",
        "//megcore",
    ],
) for name in [
    "capture_check",
    "fault_check",
]]

# run.sh runs every program here whose name ends in _bench.
PROGRAMS = [
    ":capture_check",
    ":fault_check",
    "//devices/opencl:libmegcore_opencl.so",
    "//devices/vulkan:libmegcore_vulkan.so",
    "//examples/network",
    "//tests/bench:cuda_bench",
    "//tests/bench:opencl_bench",
    "//tests/bench:vulkan_bench",
    "//tests/conformance:megcore-conformance",
    "//tools/megcore",
]

FILES = [
    "needs.py",
    "python_check.py",
    "run.sh",
    "steps.sh",
    "torch_check.py",
    "torch_habits.py",
    "torch_layouts.py",
    "//tests/bench:cuda_layouts.inc",
] + PROGRAMS

ARGUMENTS = ["'%s'" % " ".join(["$(rootpath %s)" % file for file in FILES])]

sh_binary(
    name = "pack",
    testonly = True,
    srcs = ["pack.sh"],
    args = ARGUMENTS,
    data = FILES,
    tags = ["native-only"],
)

sh_test(
    name = "run_test",
    size = "medium",
    srcs = ["run_test.sh"],
    args = ARGUMENTS,
    data = FILES + [
        "pack.sh",
        "//tests/runtimes/cuda:libcuda_standin.so",
        "//tests/runtimes/vulkan:drivers",
    ],
    tags = ["native-only"],
)

sh_test(
    name = "ptx_test",
    size = "small",
    srcs = ["make_ptx.sh"],
    args = ["--check"],
    data = [
        "//devices/cuda:kernel_files",
        "//examples/network:sources",
    ],
    tags = ["native-only"],
)
