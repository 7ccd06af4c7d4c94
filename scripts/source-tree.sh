#!/bin/bash
# source-tree.sh DIRECTORY: makes a copy of the source that has its crates, and so builds with no network.
set -euo pipefail
tree=$(realpath -m "$1")
cd "$(dirname "$0")/.."
umask 022

rm -rf "$tree"
mkdir -p "$tree/.cargo"
git ls-files -z --cached --others --exclude-standard |
    tar -c --null --files-from=- --ignore-failed-read | tar -x --no-same-owner --no-same-permissions -C "$tree"
cd "$tree"
cargo vendor --locked --versioned-dirs >.cargo/config.toml
scripts/crates.sh >cargo-vendor.txt

# Most crates serve only the tests or other systems. Cargo needs no more than their manifests.
used=$(sed 's/ v/-/' cargo-vendor.txt)
for crate in vendor/*; do
    if ! grep -qxF "${crate#*/}" <<<"$used"; then
        find "$crate" -mindepth 1 -maxdepth 1 ! -name Cargo.toml ! -name .cargo-checksum.json -exec rm -r {} +
        install -D -m 644 /dev/null "$crate/src/lib.rs"
    fi
done
# Lintian objects to these, and cargo would miss them in its lists of files.
rm -rf vendor/*/{tests,Cargo.toml.orig}
sed -i 's/"files":{[^}]*}/"files":{}/' vendor/*/.cargo-checksum.json
