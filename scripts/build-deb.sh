#!/bin/bash
# build-deb.sh DIRECTORY: leaves there a source package with the crates in it, and its packages.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
out=$(realpath -m "$1")
name=librdmacm-rs version=$(dpkg-parsechangelog -S Version)
tree=$out/$name-$version

rm -rf "${out:?}/$name"*_*
scripts/source-tree.sh "$tree"
cd "$tree"

# dpkg cannot see a toolchain that rustup installed.
dpkg-query --search "$(realpath "$(command -v cargo)")" &>/dev/null ||
    export DEB_BUILD_PROFILES="${DEB_BUILD_PROFILES:-} pkg.librdmacm-rs.rustup"
dpkg-buildpackage --no-sign --compression-level=1
cd "$out"
rm -r "$tree"
ls "$out"/*.deb
