#!/usr/bin/env bash
# The libraries define exactly what the headers declare, need only libc, and survive dlclose.
# shellcheck source=tests/packaging/common.sh
source tests/packaging/common.sh

install_megcore
shared=$prefix/lib/libmegcore.so

# The entry point is declared for plugins to define.
for header in "$prefix"/include/*.h; do
  is_cxx_only "$header" || echo "#include <${header##*/}>"
done >all.c
gcc -DCL_TARGET_OPENCL_VERSION=120 -I "$prefix/include" -fsyntax-only -aux-info prototypes all.c
sed -nE 's/^\/\* .*\/megcore[^/]*\.h:.* \*\/ extern [^(]*\b(megcore\w+) \(.*/\1/p' prototypes |
  grep -vx megcorePluginEntry | sort -u >declared
grep -qx megcoreMemcpy declared || fail "the headers' functions were not found"

nm --dynamic --defined-only "$shared" | awk '$2 != "A" { print $3 }' >versioned
expect_equal "symbols with no version" "" "$(sed '/@@MEGCORE_/d' versioned)"
sed 's/@.*//' versioned | sort | diff declared - ||
  fail "libmegcore.so's symbols (>) differ from the headers' (<)"

nm --extern-only --defined-only "$prefix/lib/libmegcore.a" | awk 'NF == 3 { print $3 }' | sort |
  diff declared - || fail "libmegcore.a's symbols (>) differ from the headers' (<)"

expect_equal "what libmegcore.so loads" "" "$(needed_beyond_libc "$shared")"

# conda-forge's compiler adds its own folder to whatever it links.
search_paths() { readelf --dynamic "$1" | sed -n 's/.*PATH).*\[//p'; }
cc -shared -o empty.so -x c /dev/null
expect_equal "search paths in libmegcore.so" "$(search_paths empty.so)" "$(search_paths "$shared")"

cc -I "$prefix/include" -o unload "$sources/unload.c" -ldl
timeout 60 ./unload "$shared"
