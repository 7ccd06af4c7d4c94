#!/bin/bash
# build-rpm.sh DIRECTORY: leaves there a source package with the crates in it, and its packages.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
out=$(realpath -m "$1") spec=$PWD/rpm/librdmacm-rs.spec
name=$(rpmspec --query --srpm --queryformat '%{name}-%{version}' "$spec")
work=$out/work

rm -rf "$work" "$out"/*.rpm
scripts/source-tree.sh "$work/SOURCES/$name"
tar --create --gzip --remove-files --owner=0 --group=0 --file "$work/SOURCES/$name.tar.gz" -C "$work/SOURCES" "$name"
cp rpm/librdmacm-rs.rpmlintrc "$work/SOURCES"

build=(rpmbuild -ba --define "_topdir $work" --define "_rpmdir $out" --define "_srcrpmdir $out")
build+=(--define '_rpmfilename %%{name}-%%{version}-%%{release}.%%{arch}.rpm' "$spec")
if rpm --query glibc &>/dev/null; then
    # rpm cannot see a toolchain that rustup installed.
    rpm --query --file "$(command -v cargo)" &>/dev/null || build+=(--with rustup)
    "${build[@]}"
else
    # Another distribution's glibc may be too new for RHEL, and its rpm splits off no debugging information.
    CARGO_PROFILE_RELEASE_STRIP=symbols scripts/portable.sh "$(uname -m)" "${build[@]}" --nodeps
fi
rm -r "$work"
ls "$out"/*.rpm
