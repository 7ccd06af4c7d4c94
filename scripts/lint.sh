#!/bin/bash
# Every linter, over every file of its language that git does not ignore.
set -euo pipefail
cd "$(dirname "$0")/.."

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

cargo fmt --all --check
cargo clippy --workspace --all-targets --all-features -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc -p rdmacm --all-features --no-deps
cargo fmt --manifest-path fuzz/Cargo.toml --check
# Nothing is linked, so libFuzzer itself need not be compiled.
CUSTOM_LIBFUZZER_PATH=/unused/libfuzzer.a \
    cargo clippy --manifest-path fuzz/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}" --locked -- -D warnings

files '*.sh' .ci/run compat-tests/guest/init | xargs -0 shellcheck

files '*.c' | xargs -0 cppcheck --quiet --error-exitcode=1 --enable=warning,portability --inline-suppr \
    --std=c11 --library=posix --library=gnu -j "$(nproc)" -D_GNU_SOURCE -Icompat-tests/c/support

# Debian 12 does not package ruff.
version=0.17.8
venv=${XDG_CACHE_HOME:-$HOME/.cache}/librdmacm-rs/ruff-$version
if [ ! -x "$venv/bin/ruff" ]; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "ruff==$version"
fi
"$venv/bin/ruff" check --no-cache
"$venv/bin/ruff" format --no-cache --check
