#!/usr/bin/env bash
# CMake installs what Bazel does, and megcore builds inside another project with the oldest tools.
# Usage: tests/packaging/cmake_build.sh [BAZEL-OPTION...]
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"
cd "$root"

[[ -d $oldest_prefix/bin ]] || die "the oldest tools are missing; run tools/setup.sh --ci"
TEST_TMPDIR=$(mktemp -d)
trap 'rm -rf "$TEST_TMPDIR"' EXIT
bazel run "$@" //:install -- "$TEST_TMPDIR/by bazel"

# shellcheck source=tests/packaging/common.sh
source tests/packaging/common.sh
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
commit_snapshot "$root" "the source"
version=$("by bazel/bin/megcore" --version)

quietly() {
  "$@" >log 2>&1 || fail "$*: $(cat log)"
}

list_files() { (cd "$1" && find . -printf '%p %y %m %l\n' | sort); }

# What a library defines, needs and tells the loader.
describe_library() {
  if [[ $1 == *.a ]]; then
    nm --extern-only --defined-only "$1" | awk 'NF == 3 { print $2, $3 }'
  else
    nm --dynamic --defined-only "$1" | awk '$3 !~ /^(__bss_start|_edata|_end)$/ { print $2, $3 }'
    needed_beyond_libc "$1" | sed /^libgcc_s/d # which only unoptimised code needs
    readelf --dynamic "$1" | grep -oE 'NODELETE|soname: \[libmegcore\.so.*' || true
  fi
}

# same_library BAZEL'S OTHER
same_library() {
  describe_library "$1" >expected
  grep -q ' megcore' expected || fail "$1 seems to export nothing"
  describe_library "$2" | diff expected - || fail "$2 (>) differs from Bazel's (<)"
}

list_tests() { "$1/bin/megcore-conformance" cpu --gtest_list_tests | grep -E '^\S+\.$'; }

installs_what_bazel_does() {
  local file prefix="by cmake"
  # Unoptimised only to save time.
  quietly cmake -S "the source" -B whole -DCMAKE_BUILD_TYPE=Debug -DCMAKE_{C,CXX}_FLAGS_DEBUG= \
    -DMEGCORE_{OPENCL,VULKAN,CONFORMANCE}=ON
  quietly cmake --build whole
  expect_contains "the plugins in the build folder" opencl "$(whole/bin/megcore info)"
  quietly cmake --install whole --prefix "$PWD/first"
  mv first "$prefix"
  rm -r whole

  diff <(list_files "by bazel") <(list_files "$prefix") || fail "CMake's files (>) differ from Bazel's (<)"
  diff -r -x 'libmegcore*' -x bin "by bazel" "$prefix" || fail "the files above differ"
  for file in "$prefix"/lib/libmegcore.{so,a} "$prefix"/lib/megcore/*; do
    same_library "by bazel/${file#*/}" "$file"
  done

  diff <(list_tests "by bazel" | sort) <(list_tests "$prefix" | sort) || fail "the suites have other tests"
  diff <(list_tests "by bazel" | sed '/^Slot/!Q') <(list_tests "$prefix" | sed '/^Slot/!Q') ||
    fail "the slots' tests do not come first, in order"
  # These use the kernels that the plugins carry.
  quietly "$prefix/bin/megcore-conformance" opencl --quick --gtest_filter='Strided.*:Fill.*:Reduce.*'
  quietly "$prefix/bin/megcore-conformance" vulkan --quick --gtest_filter='Strided.*'
}

# The next check builds it, since FetchContent too ends in add_subdirectory.
leaves_its_parent_alone() {
  quietly env CXX=/bin/false cmake -S "$sources/parent" -B added -DFOLDER="$PWD/the source"
  grep -q ^CMAKE_C_STANDARD= added/before || fail "the parent's settings were not recorded"
  diff added/{before,after} || fail "megcore has changed its parent's settings"
}

builds_with_the_oldest_tools() {
  local cmake=$oldest_prefix/bin/cmake library=fetched/_deps/megcore-build/lib/libmegcore.so program
  quietly env CC="$oldest_prefix/bin/x86_64-conda-linux-gnu-gcc" CXX=/bin/false \
    "$cmake" -S "$sources/parent" -B fetched -DCMAKE_INSTALL_PREFIX="$PWD/parent" \
    -DURL="file://$PWD/the source" -DCOMMIT="$(git -C "the source" rev-parse HEAD)"
  quietly "$cmake" --build fetched --target install
  for program in fetched/with_{megcore,static}; do
    expect_equal "$program's output" "${version#* }" "$("$program")"
  done
  expect_equal "what the static program loads" "" "$(needed_beyond_libc fetched/with_static)"
  expect_equal "what the parent has installed" parent/bin/with_static "$(find parent -type f)"
  expect_equal "programs that nobody asked for" "" "$(find fetched/_deps -path '*-build/bin/*')"
  same_library "by bazel/lib/libmegcore.so" "$library"
  expect_equal "what libmegcore.so loads" "" "$(needed_beyond_libc "$library")"
}

for check in leaves_its_parent_alone builds_with_the_oldest_tools installs_what_bazel_does; do
  "$check"
  echo "ok: $check"
done
