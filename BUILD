package(default_visibility = ["//visibility:public"])

exports_files([
    "LICENSE",
    "MODULE.bazel",
    "docs/ascend-memory-api.md",
    "tools/abi.py",
])

filegroup(
    name = "manual",
    srcs = [
        "CHANGELOG.md",
        "README.md",
    ] + glob(["docs/*"]),
)

# The library, for other workspaces.
alias(
    name = "megcore",
    actual = "//megcore",
)

alias(
    name = "install",
    actual = "//tools/install",
    tags = ["native-only"],
)

alias(
    name = "install_core",
    actual = "//tools/install:install_core",
    tags = ["native-only"],
)
