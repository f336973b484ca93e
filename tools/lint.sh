#!/usr/bin/env bash
# Checks the format of the named files, or of all files, and runs the linter for each language.
# Usage: tools/lint.sh [FILE...]
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

files=()
for file; do
  [[ -e $file ]] || die "no such file: $file (usage: tools/lint.sh [FILE...])"
  files+=("$(realpath --relative-to="$root" -- "$file")")
done
cd "$root"

headers=() sources=() adapters=() starlark=() shell=() python=() typed=()
while IFS= read -r -d '' file; do
  [[ -f $file ]] || continue
  case /$file in
    # This needs MPI's headers, so tests/frameworks/run.sh checks all but its format.
    /examples/allreduce.c) headers+=("$file") ;;
    /integrations/torch/*_allocator.cc | /integrations/torch/device/*.cc) adapters+=("$file") ;;
    *.h | *.hpp) headers+=("$file") ;;
    *.c | *.cc) sources+=("$file") ;;
    */BUILD | */WORKSPACE | *.bazel | *.bzl) starlark+=("$file") ;;
    *.sh | /.ci/run) shell+=("$file") ;;
    /tests/frameworks/device/bench.py) python+=("$file") typed+=("$file") ;;
    /tests/frameworks/device/*.py) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
  esac
done < <(git ls-files -z --cached --others --exclude-standard -- "${files[@]}")
wait $! || die "cannot list the files; this needs a git checkout"

failed=()

# check COUNT COMMAND...: runs the command unless COUNT, the number of files for it, is 0.
check() {
  (($1)) || return 0
  shift
  have "$1" || die "$1 is missing; run tools/setup.sh --ci"
  "$@" || failed+=("$1")
}

tidy_one() {
  local options output
  if [[ $2 == *.c ]]; then
    # A fifth of the static analyzer's usual search of each function.
    options=(--extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=45000})
  else
    # Each check walks all of GoogleTest and the standard library, so C++ gets the best few.
    options=("--checks=-clang-analyzer-*,-bugprone-*,-readability-*,-performance-*,$(
      printf 'bugprone-%s,' dangling-handle integer-division misplaced-widening-cast \
        suspicious-memset-usage swapped-arguments unused-raii use-after-move
    )performance-for-range-copy")
  fi
  output=$(clang-tidy --quiet -p "$1" "${options[@]}" "$2" 2>&1) && return
  grep -v 'warnings\? generated' <<<"$output"
  return 1
}

# Headers are checked through the sources that include them.
clang_tidy() {
  have clang-tidy || die "clang-tidy is missing; run tools/setup.sh --ci"
  database=$(mktemp -d)
  trap 'rm -rf "$database"' EXIT
  python3 tools/compile_commands.py -o "$database/compile_commands.json" || return
  export -f tidy_one
  printf '%s\0' "$@" | xargs -0 -n 1 -P "$(nproc)" bash -c 'tidy_one "$@"' - "$database"
}

# Reading PyTorch's headers takes most of the time, so its adapters are checked as one source.
tidy_adapters() (
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  printf '#include "%s"\n' "$@" >"$work/all.cc"
  cp .clang-tidy "$work"
  printf '%s\n' -std=c++20 -DMEGCORE_WITH_C10 -I"$root"{,/hal/include,/megcore/include} \
    -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE -isystem"$frameworks_prefix"{,/targets/x86_64-linux}/include \
    >"$work/compile_flags.txt"
  tidy_one "$work" "$work/all.cc"
)

formatted=("${headers[@]}" "${sources[@]}" "${adapters[@]}")
check ${#formatted[@]} clang-format --dry-run --Werror "${formatted[@]}"
check ${#starlark[@]} buildifier -mode=check -lint=warn "${starlark[@]}"
check ${#shell[@]} shellcheck --external-sources "${shell[@]}"
check ${#python[@]} ruff format --quiet --diff "${python[@]}"
check ${#python[@]} ruff check --quiet "${python[@]}"
check ${#typed[@]} mypy --no-error-summary "${typed[@]}"
check ${#adapters[@]} tidy_adapters "${adapters[@]}"
check ${#sources[@]} clang_tidy "${sources[@]}"

((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
