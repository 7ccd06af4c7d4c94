#!/bin/bash
# fetch-root.sh ARCHITECTURE DIRECTORY
#
# Unpacks Debian 12's programs for a guest of another architecture as DIRECTORY/root. None is run here.
set -euo pipefail
DEBIAN_ARCH=$1 directory=$2
packages=(bash busybox-static coreutils dash diffutils findutils grep hostname ibverbs-providers iproute2 kmod)
packages+=(libibverbs-dev mount perftest procps rdmacm-utils sed socat util-linux)

# shellcheck source=compat-tests/guest/suite.sh
. "$(dirname "$0")/suite.sh"

mkdir -p "$(dirname "$directory")"
exec 9>"$directory.lock"
flock 9
[ ! -d "$directory" ] || exit 0

echo "Fetching Debian's programs for $DEBIAN_ARCH into $directory" >&2
rm -rf "$directory.partial"
mkdir -p "$directory.partial"/{apt/archives/partial,root/usr/{bin,sbin,lib}}
cd "$directory.partial"
ln -s usr/bin usr/sbin usr/lib root
fetch_index bookworm
suite_apt get install --download-only --yes --no-install-recommends -o Debug::NoLocking=1 "${packages[@]}"
for deb in apt/archives/*.deb; do dpkg --fsys-tarfile "$deb" | tar -x --keep-directory-symlink --no-same-owner -C root; done
rm -r apt
mv "$directory.partial" "$directory"
