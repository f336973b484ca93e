#!/usr/bin/env bash
# The contract starts with all that a backend of six functions needs, and that part is short.
set -euo pipefail

most_lines=120
contract=$TEST_TMPDIR/megcore_backend.h

sed '/==== Optional from here on/,$d' hal/include/megcore_backend.h >"$contract"
lines=$(wc -l <"$contract")
if ((lines > most_lines)); then
  echo "FAILED: the required part of megcore_backend.h has $lines lines, over $most_lines" >&2
  exit 1
fi

# Ends the table there, and leaves only the names of the two optional types that it points to.
printf '};\n#endif\n' >>"$contract"
printf 'typedef struct %s %s;\n' megcoreBackendOption_t{,} megcoreParallel_t{,} \
  >"$TEST_TMPDIR/megcore_backend_types.h"
cp hal/include/megcore_cdefs.h "$TEST_TMPDIR"
cc -std=c11 -Wall -Wmissing-prototypes -Werror -fsyntax-only -I "$TEST_TMPDIR" \
  devices/minimal/minimal.c
