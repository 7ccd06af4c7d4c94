#!/bin/bash
# build-examples.sh PREFIX OUT: builds the example in several ways, each into a directory of OUT.
set -euo pipefail
prefix=$1 out=$2 here=$(dirname "$0")
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
read -ra flags < <(pkg-config --cflags --libs librdmacm)
strict=(-Wall -Wextra -Werror)

mkdir "$out"/{c,cxx,static}
rustc --crate-type staticlib --edition 2024 -o "$out/libneighbour.a" "$here/neighbour.rs"
for program in client server; do
    source=examples/$program.c
    cc "${strict[@]}" -o "$out/c/$program" "$source" "${flags[@]}"
    c++ "${strict[@]}" -o "$out/cxx/$program" -xc++ "$source" "${flags[@]}"
    cc "${strict[@]}" -o "$out/static/$program" "$source" "${flags[@]/#-lrdmacm/-l:librdmacm.a}" \
        -Wl,--require-defined=neighbour,--strip-debug "$out/libneighbour.a"
done
rm "$out/libneighbour.a"
