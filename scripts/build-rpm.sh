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

build=(rpmbuild -ba --define "_topdir $work" --define "_rpmdir $out" --define "_srcrpmdir $out")
build+=(--define '_rpmfilename %%{name}-%%{version}-%%{release}.%%{arch}.rpm' "$spec")
if rpm --query glibc &>/dev/null; then
    # rpm cannot see a toolchain that rustup installed.
    rpm --query --file "$(command -v cargo)" &>/dev/null || build+=(--with rustup)
    "${build[@]}"
else
    # Debian's rpm splits off no debugging information, and gives a script for bash to dash.
    finish='bash %{_rpmconfigdir}/brp-compress; find %{buildroot}%{_libdir} -type f -exec strip {} +'
    build+=(--define "__os_install_post $finish")
    # This distribution's glibc may be too new for RHEL.
    scripts/portable.sh "$(uname -m)" "${build[@]}" --nodeps
fi
rm -r "$work"
ls "$out"/*.rpm
