#!/usr/bin/env bash
# Runs the Vulkan tests and the example decoder under the validation layer, after showing that it
# fails a program with a race between two submissions. Arguments go to Bazel.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../../tools/common.sh"
cd "$root"

here=tests/runtimes/vulkan
bazel build "$@" //$here:hazard //devices/vulkan:libmegcore_vulkan.so
hazard() {
  MEGCORE_PLUGINS=bazel-bin/devices/vulkan/libmegcore_vulkan.so \
    $here/validated.sh bazel-bin/$here/hazard "$1"
}
hazard ordered
if report=$(hazard unordered 2>&1) || [[ $report != *SYNC-HAZARD-WRITE-AFTER-WRITE* ]]; then
  die "the validation layer has missed a race: $report"
fi

# Bazel sees neither the script nor the layer, so it must not reuse a result.
bazel test "$@" --run_under="$root/$here/validated.sh" --nocache_test_results \
  --test_env=VULKAN_PREFIX="$vulkan_prefix" -- //$here:all //examples/network:vulkan_test \
  -//$here:{integrated,spirv}_test
