#!/usr/bin/env bash
# Cross-compiles the C and C++ tests for aarch64 and runs them under qemu.
# Usage: tools/test_aarch64.sh [BAZEL-ARGUMENT...], by default //...
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

qemu=$qemu_prefix/bin/qemu-execve-aarch64
[[ -d $aarch64_prefix/usr && -x $qemu ]] || die "qemu or the arm64 libraries are missing; run tools/setup.sh --ci"
libraries=$aarch64_prefix/usr/lib/aarch64-linux-gnu
search_path=/usr/aarch64-linux-gnu/lib:$libraries:$aarch64_prefix/lib/aarch64-linux-gnu

exec bazel test --config=aarch64 --linkopt="-L$libraries" \
  --run_under="'$qemu' -L /usr/aarch64-linux-gnu -E 'LD_LIBRARY_PATH=$search_path'" "${@:-//...}"
