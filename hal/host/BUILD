load("//tools/bazel:defs.bzl", "mc_c_library")
load("//tools/install:recipe.bzl", "VECTORIZED_OPTIONS")

package(default_visibility = [
    "//devices/atlas:__subpackages__",
    "//devices/cpu:__subpackages__",
    "//devices/cuda:__subpackages__",
    "//devices/sim:__subpackages__",
    "//megcore:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

mc_c_library(
    name = "alloc",
    srcs = ["alloc.c"],
    hdrs = ["alloc.h"],
)

mc_c_library(
    name = "numbers",
    hdrs = ["numbers.h"],
)

mc_c_library(
    name = "elf_file",
    srcs = ["elf_file.c"],
    hdrs = ["elf_file.h"],
)

mc_c_library(
    name = "follow",
    hdrs = ["follow.h"],
    deps = ["//hal/include"],
)

mc_c_library(
    name = "library",
    srcs = ["library.c"],
    hdrs = ["library.h"],
)

mc_c_library(
    name = "thread",
    srcs = ["thread.c"],
    hdrs = ["thread.h"],
)

mc_c_library(
    name = "spawn",
    srcs = ["spawn.c"],
    hdrs = ["spawn.h"],
    deps = [
        ":affinity",
        ":float_mode",
        ":numbers",
        ":pages",
    ],
)

mc_c_library(
    name = "affinity",
    srcs = [
        "affinity.c",
        "openmp.c",
        "openmp.h",
    ],
    hdrs = [
        "affinity.h",
        "cpus.h",
    ],
    deps = [
        ":alloc",
        ":library",
    ],
)

mc_c_library(
    name = "pages",
    srcs = [
        "huge_pages.c",
        "pages.c",
    ],
    hdrs = [
        "huge_pages.h",
        "pages.h",
    ],
    deps = [
        ":numbers",
        ":sysfile",
        ":text",
    ],
)

mc_c_library(
    name = "poison",
    srcs = ["poison.c"],
    hdrs = ["poison.h"],
    deps = [":text"],
)

mc_c_library(
    name = "descriptor",
    srcs = ["descriptor.c"],
    hdrs = ["descriptor.h"],
    deps = [":thread"],
)

mc_c_library(
    name = "save",
    srcs = ["save.c"],
    hdrs = ["save.h"],
    deps = [":descriptor"],
)

mc_c_library(
    name = "text",
    srcs = ["text.c"],
    hdrs = ["text.h"],
)

mc_c_library(
    name = "topology",
    srcs = [
        "cgroup.c",
        "topology.c",
    ],
    hdrs = [
        "cgroup.h",
        "topology.h",
    ],
    deps = [
        ":affinity",
        ":pages",
        ":sysfile",
        ":text",
    ],
)

mc_c_library(
    name = "sysfile",
    srcs = ["sysfile.c"],
    hdrs = ["sysfile.h"],
    visibility = ["//megcore/diagnostics:__pkg__"],
    deps = [
        ":descriptor",
        ":text",
    ],
)

mc_c_library(
    name = "protection",
    srcs = ["protection.c"],
    hdrs = ["protection.h"],
    deps = [
        ":descriptor",
        ":sysfile",
    ],
)

mc_c_library(
    name = "memory_file",
    srcs = ["memory_file.c"],
    hdrs = ["memory_file.h"],
    deps = [":descriptor"],
)

mc_c_library(
    name = "float_mode",
    hdrs = ["float_mode.h"],
)

mc_c_library(
    name = "copy",
    srcs = [
        "copy.c",
        "copy_plan.c",
        "lines.c",
    ],
    hdrs = [
        "copy.h",
        "copy_plan.h",
        "lines.h",
    ],
    deps = [
        ":numbers",
        ":topology",
        "//hal/include",
    ],
)

mc_c_library(
    name = "layout",
    srcs = ["layout.c"],
    hdrs = ["layout.h"],
)

mc_c_library(
    name = "strided",
    srcs = [
        "strided.c",
        "strided_avx2.c",
        "strided_avx512.c",
        "strided_blocks.c",
        "strided_blocks.h",
        "strided_boxes.c",
        "strided_boxes.h",
        "strided_job.c",
        "strided_job.h",
        "strided_lines.c",
        "strided_neon.c",
        "strided_portable.c",
        "strided_rows.c",
        "strided_shuffles.c",
        "strided_tables.c",
        "strided_tiles.c",
        "strided_traffic.c",
        "strided_traffic.h",
        "strided_vector.h",
    ],
    hdrs = [
        "strided.h",
        "strided_kernels.h",
        "strided_plan.h",
    ],
    deps = [
        ":copy",
        ":layout",
        ":numbers",
        ":topology",
        "//hal/include",
    ],
)

mc_c_library(
    name = "cache",
    srcs = ["cache.c"],
    hdrs = ["cache.h"],
    deps = ["//hal/include"],
)

mc_c_library(
    name = "reduce",
    srcs = ["reduce.c"],
    hdrs = ["reduce.h"],
    copts = VECTORIZED_OPTIONS,
    deps = [
        ":float_mode",
        ":short_floats",
        "//hal/include",
    ],
)

mc_c_library(
    name = "short_floats",
    hdrs = ["short_floats.h"],
)

exports_files(
    ["short_floats.h"],
    visibility = ["//devices/cuda:__pkg__"],
)
