#!/bin/bash
# Compiles the GLSL kernels that programs carry into a _spirv.inc for each .comp, so that building
# needs no shader compiler. Needs glslangValidator. With --check it needs nothing, and only tells
# whether they are from today's sources.
set -euo pipefail

[[ -n ${TEST_SRCDIR:-} ]] || cd "$(dirname "$0")/../.."
mode=${1:-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# make_spirv SOURCE 'ENTRY...' HEADER...: compiles `main` once for each entry, with ENTRY_name defined.
make_spirv() {
  local source=$1 output=${1%.comp}_spirv.inc stamp entry
  stamp="Sources: $(cat "$source" "${@:3}" | sha256sum | cut -d ' ' -f 1)"
  if [[ $mode == --check ]]; then
    grep -qF "$stamp" "$output" && return
    echo "$output is out of date; run devices/vulkan/make_spirv.sh" >&2
    exit 1
  fi

  : >"$work/all.spv"
  for entry in $2; do
    glslangValidator --quiet --target-env vulkan1.2 -g0 -I. "-DENTRY_$entry" -e "$entry" \
      --source-entrypoint main "$source" -o "$work/one.spv"
    cat "$work/one.spv" >>"$work/all.spv"
  done
  {
    echo "/* Made by devices/vulkan/make_spirv.sh. Do not edit."
    echo " * $stamp */"
    od -An -v -tu4 -w64 "$work/all.spv" | sed -E 's/ +([0-9]+)/\1,/g'
  } >"$output"
}

make_spirv devices/vulkan/strided.comp 'units tiles'
make_spirv tests/conformance/affine.comp affine
make_spirv examples/network/kernels.comp 'embed rms_norm matmul store_kv attend advance' \
  examples/network/{kernels,sizes}.h
make_spirv tests/runtimes/vulkan/kernels.comp \
  'values nothing many_arguments matrix wide_block much_shared'
