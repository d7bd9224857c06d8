#!/bin/sh
# Gives the Python package what hlolink-opt gave for the same options and input when the bundle was built.
# With RECORD_FROM, which names hlolink-opt, it records that first.
set -eu
input=$(cat)
key=$(printf '%s\n' "$@" "$input" | sha256sum | cut -c-16)
answer=$(dirname "$0")/$key.mlir
if [ -n "${RECORD_FROM:-}" ]; then
  printf '%s\n' "$input" | "$RECORD_FROM" "$@" >"$answer"
fi
if [ ! -f "$answer" ]; then
  printf 'the bundle has no hlolink-opt, and was not built with this kernel call:\n%s\n' "$input" >&2
  exit 1
fi
cat "$answer"
