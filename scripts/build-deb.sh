#!/bin/bash
# build-deb.sh DIRECTORY: leaves there a source package with the crates in it, and its packages.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
out=$(realpath -m "$1")
name=librdmacm-rs version=$(dpkg-parsechangelog -S Version)
tree=$out/$name-$version

rm -rf "$tree" "$out/$name"*_*
mkdir -p "$tree/.cargo"
git ls-files -z --cached --others --exclude-standard |
    tar -c --null --files-from=- --ignore-failed-read | tar -x --no-same-owner --no-same-permissions -C "$tree"
cd "$tree"
# The only step that uses the network.
cargo vendor --locked --versioned-dirs >.cargo/config.toml

# Most crates serve only the tests or other systems. Cargo needs no more than their manifests.
used=$(cargo tree --frozen --edges normal,build --prefix none | sed 's| v\([^ ]*\).*|-\1|')
for crate in vendor/*; do
    if ! grep -qxF "${crate#*/}" <<<"$used"; then
        find "$crate" -mindepth 1 -maxdepth 1 ! -name Cargo.toml ! -name .cargo-checksum.json -exec rm -r {} +
        install -D -m 644 /dev/null "$crate/src/lib.rs"
    fi
done
# Lintian objects to these, and cargo would miss them in its lists of files.
rm -rf vendor/*/{tests,Cargo.toml.orig}
sed -i 's/"files":{[^}]*}/"files":{}/' vendor/*/.cargo-checksum.json

# dpkg cannot see a toolchain that rustup installed.
dpkg-query --search "$(realpath "$(command -v cargo)")" &>/dev/null ||
    export DEB_BUILD_PROFILES="${DEB_BUILD_PROFILES:-} pkg.librdmacm-rs.rustup"
dpkg-buildpackage --no-sign --compression-level=1
cd "$out"
rm -r "$tree"
ls "$out"/*.deb
