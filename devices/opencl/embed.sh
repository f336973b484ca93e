#!/bin/sh
# Writes a C file in which `mc_cl_NAME` is the text of the files, in order.
# Usage: embed.sh NAME OUTPUT FILE...
set -eu
name=$1 output=$2
shift 2
{
  echo "const char mc_cl_${name}[] ="
  sed -e 's/["\\?]/\\&/g; s/.*/"&\\n"/' "$@"
  echo ';'
} >"$output"
