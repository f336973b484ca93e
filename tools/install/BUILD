load("@rules_cc//cc:defs.bzl", "cc_binary")
load(":recipe.bzl", "LIBC", "SHARED_LIBRARY_OPTIONS")
load(":rules.bzl", "installer", "sealed_library", "versioned_file")

package(default_visibility = [
    "//:__pkg__",
    "//tests/packaging:__pkg__",
])

# A packaging test compares this with megcore_cdefs.h and MODULE.bazel.
VERSION = "0.1.0"

MAJOR = VERSION.partition(".")[0]

SONAME = "libmegcore.so." + MAJOR

SHARED_LIBRARY = "libmegcore.so." + VERSION

sealed_library(
    name = "sealed",
    archive = "libmegcore.a",
    library = "//megcore",
    object = "megcore.pic.o",
    tags = ["native-only"],
)

cc_binary(
    name = SHARED_LIBRARY,
    srcs = ["megcore.pic.o"],
    linkopts = [
        # gold lists local thread-local variables among the dynamic symbols.
        "-fuse-ld=bfd",
        "-Wl,-soname," + SONAME,
        "-Wl,--version-script=$(location libmegcore.lds)",
        "-Wl,-z,defs",
    ] + SHARED_LIBRARY_OPTIONS + LIBC,
    linkshared = True,
    tags = ["native-only"],
    deps = ["libmegcore.lds"],
)

# Under a name with no version, for tools/abi.py.
genrule(
    name = "shared_library",
    srcs = [SHARED_LIBRARY],
    outs = ["libmegcore.so"],
    cmd = "cp $< $@",
    tags = ["native-only"],
)

PACKAGE_FILES = {
    "megcore-static.pc": "lib/pkgconfig",
    "megcore.pc": "lib/pkgconfig",
    "megcoreConfig.cmake": "lib/cmake/megcore",
    "megcoreConfigVersion.cmake": "lib/cmake/megcore",
}

[versioned_file(
    name = "fill_" + file,
    out = file,
    substitutions = {
        "@MAJOR@": MAJOR,
        "@VERSION@": VERSION,
    },
    template = file + ".in",
) for file in PACKAGE_FILES]

FILES = dict(PACKAGE_FILES.items() + {
    "libmegcore.a": "lib",
    "//:LICENSE": "share/doc/megcore",
    "//hal/include:files": "include",
    "//integrations/glog:megcore_glog.h": "include",
    "//megcore/include:files": "include",
}.items())

LINKS = {
    "lib/" + SONAME: SHARED_LIBRARY,
    "lib/libmegcore.so": SONAME,
}

CORE_PROGRAMS = {
    SHARED_LIBRARY: "lib",
    "//tools/megcore": "bin",
}

# Needs only a C compiler.
installer(
    name = "install_core",
    files = FILES,
    links = LINKS,
    programs = CORE_PROGRAMS,
    tags = ["native-only"],
)

installer(
    name = "install",
    files = FILES,
    links = LINKS,
    programs = dict(CORE_PROGRAMS.items() + {
        "//devices/opencl:libmegcore_opencl.so": "lib/megcore",
        "//devices/vulkan:libmegcore_vulkan.so": "lib/megcore",
        "//tests/conformance:megcore-conformance": "bin",
    }.items()),
    tags = ["native-only"],
)
