#!/usr/bin/env bash
# Runs a program on lavapipe under Khronos's validation layer, with its synchronization checks, and
# fails if the layer says anything in any of the program's processes.
# Usage: validated.sh PROGRAM [ARGUMENT...]
#
# Both come from `tools/setup.sh --ci`. Debian 12's layer is too old to follow timeline semaphores.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=tools/common.sh
source "$here/../../../tools/common.sh"

# A caller that has moved the cache folder says where they are.
vulkan_prefix=${VULKAN_PREFIX:-$vulkan_prefix}
layers=$vulkan_prefix/share/vulkan/explicit_layer.d
[[ -d $layers ]] || die "the validation layer is missing; run tools/setup.sh --ci"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Each process opens the log anew, which would empty a file.
mkfifo "$work/pipe"
cat "$work/pipe" >"$work/messages" &
exec 3>"$work/pipe"

# Without its cache, lavapipe compiles the same code of its own for each device that is opened.
export MESA_SHADER_CACHE_DISABLE=false MESA_SHADER_CACHE_DIR=$work/cache

status=0
LD_LIBRARY_PATH=$vulkan_prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
  VK_ICD_FILENAMES=${VK_ICD_FILENAMES:-$here/lavapipe.json} \
  VK_LAYER_PATH=$layers \
  VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation \
  VK_KHRONOS_VALIDATION_VALIDATE_SYNC=1 \
  VK_KHRONOS_VALIDATION_SYNCVAL_SUBMIT_TIME_VALIDATION=1 \
  VK_KHRONOS_VALIDATION_REPORT_FLAGS=error,warn,perf \
  VK_KHRONOS_VALIDATION_CHECK_SHADERS_CACHING=0 \
  VK_KHRONOS_VALIDATION_LOG_FILENAME=$work/pipe \
  "$@" 3>&- || status=$?
exec 3>&-
wait

if [[ -s $work/messages ]]; then
  head -c 20000 "$work/messages" >&2
  die "the validation layer has objected"
fi
exit "$status"
