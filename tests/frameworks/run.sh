#!/usr/bin/env bash
# Installs the Python package in a scratch folder, and tests it with PyTorch, NumPy and MPI.
# Usage: [PYTHON=PROGRAM] tests/frameworks/run.sh [PYTEST-ARGUMENT...]
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"
cd "$root"

python=${PYTHON:-$frameworks_prefix/bin/python}
for program in "$python" mpicc.mpich; do
  have "$program" || die "$program is missing; run tools/setup.sh --ci"
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

bazel build --config=strict --noshow_progress //tests/runtimes/cuda:libcuda_standin.so \
  //tests/runtimes/acl:libacl_cann91_a2.so \
  //devices/{minimal:libmegcore_minimal,opencl:libmegcore_opencl,vulkan:libmegcore_vulkan}.so
export ACL_STANDIN=$root/bazel-bin/tests/runtimes/acl/libacl_cann91_a2.so
export OPENCL_PLUGIN=$root/bazel-bin/devices/opencl/libmegcore_opencl.so
export MEGCORE_CUDA_LIBRARY=$root/bazel-bin/tests/runtimes/cuda/libcuda_standin.so

# One build tries every route: the source archive becomes a repository, whose URL gives the wheel.
export PYTHONDONTWRITEBYTECODE=1
PYTHONPATH=integrations/python/backend "$python" -c \
  'import sys, megcore_build; megcore_build.build_sdist(sys.argv[1])' "$work"
git init --quiet "$work/source"
tar -xf "$work"/megcore-*.tar.gz -C "$work/source" --strip-components=1
cp .gitignore "$work/source"
git -C "$work/source" add --all
git -C "$work/source" -c user.name=test -c user.email=test@localhost commit --quiet -m Source
pip=("$python" -m pip --quiet --no-cache-dir)
"${pip[@]}" wheel --no-index --wheel-dir "$work" "git+file://$work/source"
MEGCORE_WHEEL=$(echo "$work"/megcore-*.whl)
export MEGCORE_WHEEL
"${pip[@]}" install --no-index --root-user-action=ignore --target "$work/site" "$MEGCORE_WHEEL"

export MEGCORE_LOG=off PYTHONPATH=$work/site XDG_CACHE_HOME=$work/cache CXXFLAGS="-Wall -Wextra -Werror"
plugins=$root/bazel-bin/devices/minimal/libmegcore_minimal.so
plugins+=:$OPENCL_PLUGIN
plugins+=:$root/bazel-bin/devices/vulkan/libmegcore_vulkan.so
pytest=("$python" -m pytest --quiet -p no:cacheprovider)
validated=(env "MEGCORE_PLUGINS=$plugins" "VULKAN_PREFIX=$vulkan_prefix" tests/runtimes/vulkan/validated.sh)
if (($#)); then
  "${validated[@]}" "${pytest[@]}" "$@"
  exit
fi

# PyTorch cannot give a device back, so those tests have a process of their own.
OMP_NUM_THREADS=1 "${validated[@]}" "${pytest[@]}" tests/frameworks/device >"$work/log" 2>&1 &
status=0
"${pytest[@]}" tests/frameworks --ignore tests/frameworks/device || status=1
wait $! || status=1
cat "$work/log"
exit "$status"
