#!/bin/bash
# static-archive.sh CARGO_ARCHIVE OUTPUT: makes an archive whose only global symbols are the API's.
# Cargo's also defines Rust's runtime, which would clash with any other Rust library in a program.
set -euo pipefail
input=$1 output=$2
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

sed -n 's/^\s*\(\w\+\);$/\1/p' "$(dirname "$0")/../abi/librdmacm.map" >"$work/exports"
mapfile -t wanted < <(sed 's/^/--require-defined=/' "$work/exports")

# A section group would still be merged by name with another library's, so groups are dissolved.
"${CROSS_COMPILE:-}ld.bfd" --relocatable --force-group-allocation --strip-debug "${wanted[@]}" "$input" -o "$work/librdmacm.o"
"${CROSS_COMPILE:-}objcopy" --keep-global-symbols="$work/exports" --remove-section='.llvm*' "$work/librdmacm.o"
"${CROSS_COMPILE:-}ar" rcsD "$work/librdmacm.a" "$work/librdmacm.o"
install -D -m 644 "$work/librdmacm.a" "$output"
