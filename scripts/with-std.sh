#!/bin/bash
# with-std.sh TRIPLE COMMAND...: runs a command whose cargo has a standard library for the target.
# If none is installed, cargo builds one from source.
set -euo pipefail
triple=$1
shift
rustlib=$(rustc --print sysroot)/lib/rustlib

if [ ! -d "$rustlib/$triple/lib" ]; then
    export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_abort
    if [ ! -d "$rustlib/src/rust/library" ]; then
        prefix=$("$(dirname "$0")/conda-package.sh" "rust-src=$(rustc --version | cut -d' ' -f2)")
        export __CARGO_TESTS_ONLY_SRC_ROOT=$prefix/lib/rustlib/src/rust/library
    fi
fi
exec "$@"
