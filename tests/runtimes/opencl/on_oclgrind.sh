#!/usr/bin/env bash
# Runs a test program with Oclgrind as its only OpenCL runtime, and fails if Oclgrind reports
# anything. Usage: on_oclgrind.sh PROGRAM [ARGUMENT...]
set -euo pipefail

# Debian does not register Oclgrind with the loader.
export OCL_ICD_VENDORS=/usr/lib/oclgrind/liboclgrind-rt-icd.so
export OCLGRIND_CHECK_API=1

errors=$(mktemp)
trap 'rm -f "$errors"' EXIT
status=0
"$@" 2>"$errors" || status=$?

# Oclgrind's reports change no status and share no prefix, so any line but megcore's log is one.
if grep -v '^megcore [a-z]*: ' "$errors" >&2; then
  echo "FAILED: the lines above were written to standard error" >&2
  exit 1
fi
exit "$status"
