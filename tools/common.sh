# shellcheck shell=bash
# Sourced by the scripts beside it and by .ci/run.

# shellcheck disable=SC2034 # The scripts that source this file use these.
{
  root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
  # What tools/setup.sh fetches without installing it system-wide.
  tool_cache=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/megcore
  build_prefix=$tool_cache/build
  opencl_prefix=$tool_cache/opencl
  oldest_prefix=$tool_cache/oldest
  linter_prefix=$tool_cache/linters
  frameworks_prefix=$tool_cache/frameworks
  qemu_prefix=$tool_cache/qemu
  vulkan_prefix=$tool_cache/vulkan
  aarch64_prefix=$tool_cache/aarch64
}
PATH=$PATH:$linter_prefix/bin

have() { command -v "$1" >/dev/null; }

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}
