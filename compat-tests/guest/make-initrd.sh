#!/bin/bash
# make-initrd.sh KERNEL_DIRECTORY OUTPUT BUSYBOX: just enough to mount the host's files and run ./init.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
root=$1/root output=$2
init=$(dirname "$0")/init

if [ "$output" -nt "$init" ] && [ "$output" -nt "$0" ] && [ "$output" -nt "$1" ]; then exit 0; fi

tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
mkdir "$tree/bin" "$tree/modules"
cp "$init" "$tree/init"
cp "$3" "$tree/bin/"
[ "$DEBIAN_ARCH" = "$(dpkg --print-architecture)" ] || touch "$tree/is-foreign"

# Unpacked here and numbered in loading order: the emulated CPU would take seconds.
order=100
modprobe -d "$root" -S "$(ls "$root/lib/modules")" -qa --show-depends \
    virtio_pci virtio_console virtio_net 9pnet_virtio 9p overlay dummy crc32_generic crc32c_generic libcrc32c \
    rdma_rxe rdma_ucm ib_umad >"$tree/wanted" || true # some are built in, or gone, in some kernels
awk '$1 == "insmod" && !seen[$2]++ { print $2 }' "$tree/wanted" | while read -r module; do
    order=$((order + 1))
    xz -dcf "$module" >"$tree/modules/$order.ko"
done
[ ! -f "$1/siw.ko" ] || objcopy --strip-debug "$1/siw.ko" "$tree/modules/999.ko"

mkdir -p "$(dirname "$output")"
(cd "$tree" && find . | cpio --quiet -o -H newc) >"$output.$$"
mv "$output.$$" "$output"
