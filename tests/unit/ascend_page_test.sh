#!/bin/bash
# The page lists each of ACL's memory functions once, and names only what megcore declares.
# Arguments: the page, the list of functions, and the public headers.
set -euo pipefail
export LC_ALL=C
page=$1
functions=$2
shift 2

fail() {
  echo "$page: $*" >&2
  exit 1
}

[[ $(sort -u "$functions" | wc -l) == 109 ]] || fail "the list does not have 109 functions"
rows=$(grep -E '^\| .aclrt' "$page")
diff <(sort "$functions") <(cut -d '|' -f 2 <<<"$rows" | grep -oE 'aclrt\w+' | sort) ||
  fail "functions are missing (<) or extra (>)"
if grep -vE 'megcore[A-Z]|\]\(#native-(calls|memory|work)\)' <<<"$rows"; then
  fail "these rows lead neither to megcore nor to ACL"
fi

# A name in a comment is not a declaration.
declared=$(sed -zE 's,/\*([^*]|\*+[^*/])*\*+/|//[^\n]*,,g' "$@" | grep -aoE '\bmegcore[A-Z]\w*' | sort -u)
unknown=$(grep -oE '\bmegcore[A-Z]\w*' "$page" | sort -u | comm -23 - <(echo "$declared"))
[[ -z $unknown ]] || fail "no header declares $unknown"
