# shellcheck shell=bash
# Sourced by each test, which then stands in an empty folder outside the checkout.
set -euo pipefail

runfiles=$PWD
# shellcheck disable=SC2034 # The tests use these.
{
  sources=$runfiles/tests/packaging
  strict=(-Wall -Wextra -Wshadow -Wundef -pedantic -Werror)
}
unset LD_LIBRARY_PATH "${!MEGCORE_@}"
cd "$TEST_TMPDIR"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# expect_equal WHAT EXPECTED ACTUAL
expect_equal() { [[ $2 == "$3" ]] || fail "$1: expected '$2', got '$3'"; }

# expect_contains WHAT PART WHOLE
expect_contains() { [[ $3 == *"$2"* ]] || fail "$1: no '$2' in '$3'"; }

# Runs the installer as `bazel run` does.
run_installer() {
  local here=$PWD
  (cd "$runfiles" && BUILD_WORKING_DIRECTORY=$here tools/install/install.run "$@")
}

# Sets $prefix to an installation that has been moved, and has a space in its path.
install_megcore() {
  prefix="$PWD/moved prefix"
  run_installer first
  mv first "$prefix"
  export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
}

# commit_snapshot CHECKOUT FOLDER: a repository of the working tree, uncommitted changes included.
commit_snapshot() {
  mkdir "$2"
  tar -C "$1" --exclude=./{.git,build,'bazel-*','.*_cache'} -c . | tar -C "$2" --no-same-owner -x
  git -C "$2" init --quiet
  git -C "$2" add --all
  git -C "$2" -c user.name=test -c user.email=test@example.invalid commit --quiet -m Snapshot
}

# Lists the shared libraries that a file loads, apart from the parts of glibc.
needed_beyond_libc() {
  readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' |
    sed -E '/^(libc|libdl|libpthread|librt|ld-linux.*)\.so/d'
}

is_cxx_only() { [[ $1 == */megcore_cxx*.h || $1 == */megcore_glog.h ]]; }
