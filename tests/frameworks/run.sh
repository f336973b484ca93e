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

bazel build --config=strict --noshow_progress //tests/runtimes/cuda:libcuda_standin.so
export MEGCORE_CUDA_LIBRARY=$root/bazel-bin/tests/runtimes/cuda/libcuda_standin.so

# By way of the source archive, which shows that it is complete.
export PYTHONDONTWRITEBYTECODE=1
PYTHONPATH=integrations/python/backend "$python" -c \
  'import sys, megcore_build; megcore_build.build_sdist(sys.argv[1])' "$work"
"$python" -m pip install --quiet --no-index --no-cache-dir --root-user-action=ignore \
  --target "$work/site" "$work"/megcore-*.tar.gz

export MEGCORE_LOG=off PYTHONPATH=$work/site XDG_CACHE_HOME=$work/cache CXXFLAGS="-Wall -Wextra -Werror"
"$python" -m pytest --quiet -p no:cacheprovider "${@:-tests/frameworks}"
