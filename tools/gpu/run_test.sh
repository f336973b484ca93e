#!/bin/bash
# Packs the programs, and runs them from elsewhere against the stand-in driver. Its timings mean
# nothing, so only the reporting of targets is checked.
set -euo pipefail

folder="$TEST_TMPDIR/a folder"
output=$TEST_TMPDIR/output
report="$TEST_TMPDIR/a report"
tools/gpu/pack.sh "$1" "$folder"
export MEGCORE_CUDA_LIBRARY=$PWD/tests/runtimes/cuda/libcuda_standin.so
export CUDA_STANDIN_TWINS=$PWD/tests/runtimes/cuda/libtest_twins.so
export BENCHMARK_MIN_TIME=0.001 MEGCORE_BENCH_MIB=4
mkdir "$TEST_TMPDIR/no vendors"
export {OCL_ICD_VENDORS,VK_ICD_FILENAMES}="$TEST_TMPDIR/no vendors"
lavapipe=$PWD/tests/runtimes/vulkan/lavapipe.json
unset XML_OUTPUT_FILE
cd /

die() {
  cat "$output" "$report"
  echo "$1"
  exit 1
}

# run STATUS_PATTERN OPTION...
run() {
  local status=0
  "$folder/run.sh" --report="$report" "${@:2}" cuda:1 --quick --gtest_filter='Copy.*' \
    >"$output" 2>&1 || status=$?
  [[ $status =~ ^$1$ ]] || die "expected status $1, got $status"
}

reports() {
  local pattern
  for pattern; do grep -Eq -e "$pattern" "$report" || die "the report lacks '$pattern'"; done
}

omits() {
  ! grep -Eq -e "$1" "$report" || die "the report has '$1'"
}

# fake PROGRAM SCRIPT
fake() {
  printf '#!/bin/bash\n%s\n' "$2" >"$folder/$1"
  chmod +x "$folder/$1"
}

run '[03]' --step-seconds=200
reports '^3 of 3 sequences match' '^(met|missed).Graph.at least 0.95'
reports '^passed +cuda-'{info,quick,network,capture,fault,full} '^skipped +'{python,pytorch,pytorch-layouts,{opencl,vulkan}-quick} \
  '^(met|missed).Bandwidth/within.at least 0.98' 'Stand-in GPU 1'
reports '^(met|missed).'{Layout/geometric_mean,Scattered/down/4096,Pageable/up/beside_pinned,Fill/3} \
  '^(met|missed).'{Reduce/sum_f16,UploadBehindKernel,ShortWait/event/30,LongWait,WaitBetweenDevices}
[[ $(grep -Ec '^(met|missed)' "$report") -eq 52 ]] || die "expected 52 targets"

VK_ICD_FILENAMES=$lavapipe BENCHMARK_FILTER=within/4096/1/ run '[03]' --only=vulkan --vulkan=vulkan
reports '^passed +vulkan'{-info,-quick,-network,_bench} '^(met|missed).CopyAndWait/within'

# Each kind of row notices a kernel that does nothing.
for row in Layout/odd_slice Scattered/up/4096 Fill/3 Reduce/sum_f32; do
  BENCHMARK_FILTER=$row CUDA_STANDIN_DROP_KERNELS=1 run 1 --only=cuda_bench
  reports 'gave wrong bytes'
done

MEGCORE_CUDA_LIBRARY=$TEST_TMPDIR/absent.so run 1
reports '^FAILED +cuda'{-quick,_bench,-full} 'cannot load the NVIDIA driver'

# A leak that no test notices still fails the suite.
CUDA_STANDIN_REFUSE=cuStreamDestroy_v2 MEGCORE_LOG=off run 1 --only=cuda-quick
reports '^FAILED +cuda-quick' 'ends with a leak: a stream'

rm "$folder"/cuda_bench
for verdict in met:0 missed:3; do
  fake fixed_bench "echo 'Row/real_time 1 ns target ${verdict%:*}: a goal'"
  run "${verdict#*:}" --only=fixed
  reports "^${verdict%:*}.Row.a goal"
done

fake fixed_bench 'echo no rows'
run 1 --only=fixed
reports '^FAILED +fixed_bench +it judged no target'

fake slow_bench 'while sleep 0.1; do echo a row; done'
run 4 --step-seconds=6 --only=slow
reports '^unfinished +slow_bench +still at work'

# The suite's arguments, and whether it is asked for managed memory.
fake megcore-conformance 'echo "given $*"'
run 0 --only=cuda-quick
reports '^given --no-managed .*--gtest_filter=Copy.* cuda:1$'
run 0 --only=cuda-quick --managed
omits '^given .*managed'

# The run goes on past a failure, a crash, a driver that hangs, and a step that will not be stopped
# and has a child. The lock is free only once that child is dead too.
fake a_bench 'echo "[  FAILED  ] Some.Test (1 ms)"; exit 1'
fake b_bench 'kill -SEGV $$'
fake c_bench "trap '' TERM; echo last words; flock '$TEST_TMPDIR/lock' sleep 1000"
CUDA_STANDIN_HANG=cuLaunchKernel run 1 --step-seconds=5 --only='^[abc]_bench|cuda-f'
reports '^FAILED +a_bench' '^a_bench.Some.Test$' '^FAILED +b_bench +exit status 139' \
  '^HUNG +c_bench' '^last words' '^HUNG +cuda-fault' '^passed +cuda-full'
flock "$TEST_TMPDIR/lock" true

run 4 --seconds=4 --only='c_bench|cuda-full'
reports '^unfinished +c_bench' '^unfinished +cuda-full +no time was left'

# A run that is told to end leaves its report too.
fake d_bench "echo begun; touch '$TEST_TMPDIR/begun'; sleep 1000"
"$folder/run.sh" --report="$report" --only='cuda-quick|d_bench' >"$output" 2>&1 &
until [[ -e $TEST_TMPDIR/begun ]]; do sleep 0.1; done
kill $!
wait $! && die "an interrupted run succeeded"
reports '^passed +cuda-quick' '^unfinished +d_bench +interrupted' '^begun'

# OpenCL and Python, where they are found. Python must not get the packed libraries.
mkdir -p "$folder/python/megcore"
fake megcore 'echo a device'
# shellcheck disable=SC2016 # The fakes expand these.
{
  fake opencl_bench 'echo "timing $2 with $MEGCORE_PLUGINS, target met: a goal"'
  fake network 'echo "decoding on $1"'
  fake interpreter 'echo "python ${3##*/} $4 [${LD_LIBRARY_PATH:-}]"; [[ $2 == numpy ]] || exit 77'
}
PYTHON=$folder/interpreter LD_LIBRARY_PATH='' run 0 --only='opencl|py' --opencl=opencl:2
reports '^passed +opencl-network' '^decoding on opencl:2$'
reports '^passed +'{opencl-quick,opencl_bench,python} '^given .* opencl:2$' '^skipped +pytorch' \
  '^timing opencl:2 with .*/libmegcore_opencl.so' '^python python_check.py cuda:1 \[\]'

# shellcheck disable=SC2016 # The fake expands it.
fake megcore 'echo "opencl:0: not available"; (($# == 1))'
run 1 --only=opencl-info
reports '^FAILED +opencl-info'

run 4 --only=nothing
run 2 --seconds=soon
run 2 --nonsense
