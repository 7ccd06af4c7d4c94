#!/bin/bash
# fetch-qemu.sh PACKAGE DIRECTORY
#
# Unpacks Debian's emulator, with its modules and firmware, as DIRECTORY/usr. Installing it would
# remove QEMU's tools if they are of another version. No privilege is needed.
set -euo pipefail
package=$1 directory=$2

mkdir -p "$(dirname "$directory")"
exec 9>"$directory.lock"
flock 9
[ ! -d "$directory" ] || exit 0

echo "Fetching $package into $directory" >&2
work=$(mktemp -d "$directory.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
apt-get -qq -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3 \
    download "$package" qemu-system-common qemu-system-data seabios
for deb in *.deb; do dpkg -x "$deb" root; done
mv root "$directory"
