#!/bin/bash
# old-system.sh DIST RDMA_CORE COMMAND...
#
# Runs a command in a root that has only the glibc in DIST/sysroot, that rdma-core, and the tarball in
# DIST/moved. It needs a mount namespace of its own.
set -euo pipefail
dist=$1 stack=$2 root=/run/old
shift 2

mount --mkdir -t tmpfs old $root
for directory in /dev /proc /sys "$stack" "$dist"; do mount --mkdir --rbind "$directory" "$root$directory"; done
mount --mkdir --bind "$dist/sysroot/lib64" $root/lib64
chroot=$(command -v chroot)
# So that the system's libibverbs is that one.
mount --mkdir --bind "$stack/lib" $root/usr/lib64
PATH=$dist/moved/bin:$stack/bin exec "$chroot" $root "$@"
