#!/bin/bash
# network.sh rxe|siw ADDRESS...
#
# Removes every RDMA device, interface and namespace, then builds what the COMPAT_* settings
# name. The interface is the network card if there is one, or else a dummy.
set -euo pipefail
driver=$1
shopt -s nullglob

for device in /sys/class/infiniband/*; do rdma link delete "${device##*/}"; done
[ ! -d /run/netns ] || ip -all netns delete
for link in /sys/class/net/*/; do
    link=${link%/}
    # Deleting one end of a veth pair takes the other with it.
    if [ "${link##*/}" = lo ] || [ ! -e "$link" ] || [ -e "$link/device" ]; then continue; fi
    ip link delete "${link##*/}"
done

{
    echo "link set lo up"
    if [ -e "/sys/class/net/$COMPAT_NETDEV" ]; then
        echo "link set $COMPAT_NETDEV down"
        echo "address flush dev $COMPAT_NETDEV"
    else
        echo "link add $COMPAT_NETDEV type dummy"
    fi
    echo "link set $COMPAT_NETDEV mtu 9000 multicast on up"
    for address in "${@:2}"; do
        case $address in
            *:*) echo "address add $address/64 dev $COMPAT_NETDEV nodad" ;;
            *) echo "address add $address/24 dev $COMPAT_NETDEV" ;;
        esac
    done
} | ip -batch -
rdma link add "$COMPAT_DEVICE" type "$driver" netdev "$COMPAT_NETDEV"
