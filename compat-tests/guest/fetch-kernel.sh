#!/bin/bash
# fetch-kernel.sh SUITE DIRECTORY [siw|headers]
#
# Unpacks the kernel of a Debian suite as DIRECTORY/vmlinuz and DIRECTORY/root/lib/modules,
# from the mirror that this machine already uses. With "siw", adds DIRECTORY/siw.ko.
# With "headers", unpacks only its headers for programs, as DIRECTORY/root/usr/include.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
suite=$1 directory=$2 extra=${3:-}

# shellcheck source=compat-tests/guest/suite.sh
. "$(dirname "$0")/suite.sh"

# depends PACKAGE PATTERN
depends() {
    suite_apt cache depends "$1" | awk -v name="^$2" '$1 == "Depends:" && $2 ~ name { print $2 }'
}

# unpack PACKAGE PATTERN: the package, and those of its dependencies that match.
unpack() {
    local deb
    { echo "$1" && depends "$1" "$2"; } | while read -r deb; do suite_apt get download "$deb"; done
    for deb in *.deb; do dpkg -x "$deb" root && rm "$deb"; done
}

fetch_kernel() {
    unpack "$(depends "linux-image-$DEBIAN_ARCH" 'linux-image-[0-9]')" 'linux-(base|binary|modules)-[0-9]'
    [ -d root/lib ] || ln -s usr/lib root/lib
    depmod -b root "$(ls root/lib/modules)"
    ln -s "$(find root -type f -name 'vmlinuz*' -print -quit)" vmlinuz
}

# Debian's kernels leave Soft-iWARP out, so it comes from Debian's kernel source.
build_siw() {
    local release
    release=$(ls root/lib/modules)
    unpack "linux-source-$(cut -d. -f1,2 <<<"$release")" 'linux-source'
    unpack "linux-headers-$release" 'linux-(headers|kbuild)'
    tar -xf root/usr/src/linux-source-*.tar.xz --strip-components=4 --wildcards '*/drivers/infiniband/sw/siw'
    make -s -j"$(nproc)" -C root/usr/src/linux-headers-*-common O="$PWD/root/usr/src/linux-headers-$release" \
        M="$PWD/siw" CC=gcc CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= modules
    mv siw/siw.ko .
    rm -r siw root/usr/src
}

mkdir -p "$(dirname "$directory")"
exec 9>"$directory.lock"
flock 9
[ ! -d "$directory" ] || exit 0

echo "Fetching the kernel of Debian $suite into $directory" >&2
rm -rf "$directory.partial"
mkdir "$directory.partial"
cd "$directory.partial"
fetch_index "$suite"
if [ "$extra" = headers ]; then unpack linux-libc-dev linux-libc-dev; else fetch_kernel; fi
[ "$extra" != siw ] || build_siw
rm -r apt
mv "$directory.partial" "$directory"
