#!/usr/bin/env bash
# Another Bazel workspace builds a C program, naming this repository by a git URL.
# shellcheck source=tests/packaging/common.sh
source tests/packaging/common.sh

export HOME=$PWD
commit_snapshot "$(dirname "$(realpath "$runfiles/MODULE.bazel")")" repository
mkdir user
source="remote = \"file://$PWD/repository\", commit = \"$(git -C repository rev-parse HEAD)\""

cd user
cp "$sources/consumer.c" .
cat >WORKSPACE <<END
load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")
git_repository(name = "megcore", $source)
load("@megcore//third_party:offline_rules.bzl", "megcore_offline_rules")
megcore_offline_rules()
END
cat >MODULE.bazel <<END
$(grep rules_cc ../repository/MODULE.bazel)
bazel_dep(name = "megcore")
git_override(module_name = "megcore", $source)
END
cat >BUILD <<END
load("@rules_cc//cc:defs.bzl", "cc_binary")
cc_binary(name = "consumer", srcs = ["consumer.c"], deps = ["@megcore"])
END

# Unoptimised and unsandboxed only to save time.
bazel --batch --nohome_rc --output_user_root="$TEST_TMPDIR/bazel" \
  run --per_file_copt='.*@-O0' --spawn_strategy=local //:consumer
