#!/bin/bash
# Shows that loom's models can fail: each must notice a fault that is put into a copy of crates/os.
set -euo pipefail
cd "$(dirname "$0")/.."
source=$PWD/crates/os/src
work=$(realpath -m "${CARGO_TARGET_DIR:-target}/broken-locks")
export CARGO_TARGET_DIR=$work/target RUSTFLAGS=--cap-lints=allow

rm -rf "$work/tree"
mkdir -p "$work/tree"
cp -r Cargo.toml Cargo.lock abi audit cli compat-tests crates preload src "$work/tree"
cd "$work/tree/crates/os"

# notices MODEL FILE TEXT REPLACEMENT
notices() {
    local text
    text=$(<"$source/$2")
    [[ $text == *"$3"* ]] || { echo "$2 no longer holds: $3" >&2 && exit 1; }
    echo "${text/"$3"/"$4"}" >"src/$2"
    cargo test --quiet --lib --no-run
    if cargo test --quiet --lib "$1" &>"$work/output"; then
        echo "$1 does not notice \"$4\" in $2" >&2 && exit 1
    fi
    echo "$1 notices \"$4\" in $2: $(grep -m1 -A1 'panicked at' "$work/output" | tail -n1 | cut -c1-70)"
    cp "$source/$2" "src/$2"
}

notices misses_no_notification sync/notifier.rs 'fetch_or(HAS_LISTENER' 'fetch_or(0'
notices misses_no_notification sync/notifier.rs 'self.0.wake_all();' ';'
notices does_not_hide sync/notifier.rs 'word.wrapping_add(1)' 'word - 1'
notices outwaits_a_holder sync/mutex.rs 'Instant::now() < deadline' 'Instant::now() > deadline'
notices dropped_once heap/shared.rs 'fence(Ordering::Acquire);' ';'
notices dropped_once heap/shared.rs 'Ordering::Release' 'Ordering::Relaxed'
notices only_owner heap/shared.rs 'load(Ordering::Acquire)' 'load(Ordering::Relaxed)'
notices same_whole_value fork.rs 'Ordering::AcqRel' 'Ordering::Acquire'
notices same_whole_value fork.rs 'swap.is_err()' 'false'
notices job_has_run job.rs 'while !*is_open' 'while false'
notices job_is_dropped job.rs 'self.latch.opened.notify_one();' ';'
notices woken_once wake.rs 'self.0.swap(false, Ordering::AcqRel)' '{ self.disarm(); true }'
notices never_waits wake.rs 'self.is_armed() &&' '!self.is_armed() &&'
