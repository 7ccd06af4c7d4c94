#!/bin/bash
# build-dist.sh ARCH DIRECTORY: leaves there a tarball that runs wherever it is unpacked.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
arch=$1 out=$(realpath -m "$2") triple=$1-unknown-linux-gnu
built=${CARGO_TARGET_DIR:-target}/$triple/release
name=librdmacm-rs-$(cargo pkgid | sed 's/.*[@#]//')-$arch
stage=$(mktemp -d)
trap 'rm -r "$stage"' EXIT
root=$stage/$name

scripts/portable.sh "$arch" cargo build --release --locked --target "$triple"
scripts/portable.sh "$arch" scripts/static-archive.sh "$built/librdmacm.a" "$built/static/librdmacm.a"
scripts/check-imports.sh "$built"/{librdmacm.so,librspreload.so,librdmacm_audit.so,rdmacm}

DESTDIR=$root PREFIX=/ LIBDIR=/lib scripts/install.sh install "$built"
# shellcheck disable=SC2016 # pkg-config expands them
sed -i 's|^prefix=.*|prefix=${pcfiledir}/../..|; s|^libdir=.*|libdir=${prefix}/lib|' "$root/lib/pkgconfig/librdmacm.pc"

documents=$root/share/doc/librdmacm-rs
install -D -m 644 -t "$documents" README.md LICENSE
install -D -m 644 -t "$documents/docs" docs/*.md
install -D -m 644 -t "$documents/examples" examples/*
scripts/crates.sh | while read -r crate version; do
    install -D -m 644 -t "$documents/licenses/$crate" "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$crate-${version#v}"/LICENSE*
done

mkdir -p "$out"
tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner --file "$out/$name.tar.gz" -C "$stage" "$name"
echo "$out/$name.tar.gz"
