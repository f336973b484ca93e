#!/bin/bash
# Checks megcore on a machine with a GPU, the most valuable checks first, and leaves one report.
set -uo pipefail

usage() {
  cat <<'END'
Usage: run.sh [OPTION]... [DEVICE [CONFORMANCE_FLAG]...]
DEVICE is cuda:0 by default. PYTHON names the interpreter, if that is not python3.

The run goes on past a step that fails or hangs, and skips a step whose needs are missing. The
Python steps need NumPy. The PyTorch steps need a CUDA build of PyTorch 2.10 or later, and a C++
compiler. The step cuda-fault makes a kernel trap on purpose, and the driver logs that fault.
The report has each step's verdict and output, and says which speed targets were met.

  --report=FILE     where the report goes (default megcore-gpu-report.txt)
  --seconds=N       for the whole run (default 570)
  --step-seconds=N  for each step, in place of its own limit
  --only=REGEX      run only the steps whose names match
  --opencl=SPEC     the OpenCL device (default opencl:0)
  --vulkan=SPEC     the Vulkan device (default vulkan:0)
  --managed         test managed memory too, which can hang a GPU that others share

The CUDA benchmarks take 1.25 GiB each of device, pinned and pageable memory. To use less, set
MEGCORE_BENCH_MIB to a power of two from 4 to 128.

Exit status: 1 if a step failed or hung, else 4 if one is unfinished or none ran, else 3 if a
target was missed, else 0. A mistake in the options gives 2.
END
}

refuse() {
  echo "run.sh: $1" >&2
  exit 2
}

report=megcore-gpu-report.txt seconds=570 step_seconds='' only=. managed=false
opencl=opencl:0 vulkan=vulkan:0
while (($# > 0)); do
  case $1 in
    --report=?*) report=${1#*=} ;;
    --seconds=?*) seconds=${1#*=} ;;
    --step-seconds=?*) step_seconds=${1#*=} ;;
    --only=?*) only=${1#*=} ;;
    --opencl=?*) opencl=${1#*=} ;;
    --vulkan=?*) vulkan=${1#*=} ;;
    --managed) managed=true ;;
    --help) usage && exit ;;
    -*) refuse "unknown option $1; --help lists the options" ;;
    *) break ;;
  esac
  shift
done
device=${1:-cuda:0}
for number in "$seconds" "${step_seconds:-1}"; do
  [[ $number =~ ^[1-9][0-9]{0,5}$ ]] || refuse "$number is not a number of seconds from 1 to 999999"
done
: >"$report" || refuse "cannot write the report; choose another place with --report"

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=tools/gpu/steps.sh
source "$here/steps.sh"

# Only our programs get the packed libraries: PyTorch may need a newer libstdc++.
ours=(env "LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")
python=${PYTHON:-python3}

suite=("$here/megcore-conformance")
$managed || suite+=(--no-managed)
# A test that hangs must leave time for the others.
quick_suite=("${suite[@]}" --quick --timeout=20 "${@:2}")
full_suite=("${suite[@]}" --timeout=60 "${@:2}")

# python_step NAME SECONDS MODULES ARGUMENT...
python_step() {
  if [[ ! -d $here/python/megcore ]]; then
    skip "$1" "the Python package was not packed"
  elif ! command -v "$python" >/dev/null; then
    skip "$1" "there is no $python"
  else
    step "$1" "$2" env "PYTHONPATH=$here/python${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1 \
      PYTHONDONTWRITEBYTECODE=1 "$python" "$here/needs.py" "${@:3}"
  fi
}

# plugin_steps BACKEND SPEC
plugin_steps() {
  local name with_plugin=("${ours[@]}" "MEGCORE_PLUGINS=$here/libmegcore_$1.so")
  # A runtime with no device is skipped, but a device that does not open has failed.
  # shellcheck disable=SC2016 # The inner shell expands these.
  step "$1-info" 15 "${with_plugin[@]}" bash -c \
    '"$1" info "$3" && exit; "$1" info | grep -q "^$2: *not available" && exit "$4"' \
    - "$here/megcore" "$1" "$2" "$SKIPPED"
  if [[ ${verdicts["$1-info"]:-} == skipped ]]; then
    for name in "$1"{-quick,-network,_bench}; do skip "$name" "there is no $2"; done
    return
  fi
  step "$1-quick" 60 "${with_plugin[@]}" "${quick_suite[@]}" "$2"
  step "$1-network" 20 "${with_plugin[@]}" "$here/network" "$2"
  step "$1_bench" 35 "${with_plugin[@]}" "$here/$1_bench" --benchmark_color=false "$2"
}

# Containers often have NVIDIA's OpenCL library without the file that announces it.
if [[ ! -v OCL_ICD_VENDORS ]] && ! grep -qs nvidia /etc/OpenCL/vendors/*.icd &&
  [[ $(PATH=$PATH:/sbin ldconfig -p 2>&1) == *libnvidia-opencl.so.1* ]]; then
  export OCL_ICD_VENDORS=libnvidia-opencl.so.1
fi

step machine 10 bash -c 'date -u; uname -srm; env | grep -E "^(MEGCORE|CUDA)_"; nvidia-smi; true'
step cuda-info 20 "${ours[@]}" "$here/megcore" info "$device"
# Most tests start the primary context anew, which takes a real driver some tenths of a second.
step cuda-quick 200 "${ours[@]}" "${quick_suite[@]}" "$device"
step cuda-network 20 "${ours[@]}" "$here/network" "$device"
step cuda-capture 20 "${ours[@]}" "$here/capture_check" "$device"
for benchmark in "$here"/*_bench; do
  [[ $benchmark == */opencl_bench || $benchmark == */vulkan_bench ]] && continue
  step "${benchmark##*/}" 90 "${ours[@]}" "$benchmark" --benchmark_color=false "$device"
done
python_step pytorch-layouts 45 torch "$here/torch_layouts.py" "$device"
python_step python 20 numpy "$here/python_check.py" "$device"
python_step pytorch 150 torch "$here/torch_check.py" "$device"
step cuda-fault 20 "${ours[@]}" "$here/fault_check" "$device"
plugin_steps opencl "$opencl"
plugin_steps vulkan "$vulkan"
step cuda-full 180 "${ours[@]}" "${full_suite[@]}" "$device"
MEGCORE_LOG=off python_step frameworks 150 numpy,torch -m unittest -v package_test torch_test
finish
