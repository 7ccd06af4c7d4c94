#!/bin/bash
# command.sh SCRIPT: runs one test of the rdmacm command, and prints its exit status.
# RDMACM and LIBRARY name the built files. The script may use these functions.
# shellcheck disable=SC2317 # the script calls them
exec 2>&1

doctor() { "$RDMACM" doctor "$@"; }

# A copy that anyone can run, laid out as an installation is.
install_copy() {
    mkdir -p "$1/bin" "$1/lib"
    cp "${LIBRARY%/*}"/{rdmacm,librdmacm_audit.so} "$LIBRARY" "$1/lib" && ln -s ../lib/rdmacm "$1/bin"
    RDMACM=$1/bin/rdmacm
}

# loads COMMAND...: the RDMA libraries that it has mapped under "rdmacm run". It prints /proc/self/maps.
loads() { "$RDMACM" run -- "$@" | grep -oE '/.*/lib(rdmacm|ibverbs)\.so.*' | sed "s|$PWD|.|" | LC_ALL=C sort -u | xargs; }

# opener FILE...: a Python program that opens each with dlopen, and prints its maps.
opener() {
    echo "import ctypes; [ctypes.CDLL(file) for file in '$*'.split()]; print(open('/proc/self/maps').read())"
}

# own_stack LINKER_OPTION...: makes ./program, which needs only the librdmacm in ./cm. That is linked
# with the options, and ./verbs and ./other each have a libibverbs.
own_stack() {
    mkdir -p cm verbs other && cp /lib/*/libibverbs.so.1 verbs && cp verbs/* other
    cc -shared -xc /dev/null -o cm/librdmacm.so.1 -Wl,-soname,librdmacm.so.1,--no-as-needed -libverbs "$@"
    cc -xc - -o program -Wl,--no-as-needed,-rpath,"$PWD/cm",--enable-new-dtags -Lcm -l:librdmacm.so.1 <<<'#include <stdio.h>
        int main(void) { FILE *maps = fopen("/proc/self/maps", "r"); for (int c; (c = getc(maps)) != EOF;) putchar(c); }'
}

# selftest ADDRESS: says "private" if the output has no address, device name or host name.
selftest() {
    "$RDMACM" selftest --timeout 40 "$@" >report
    local status=$?
    cat report
    grep -qE "([0-9]+\.){3}[0-9]|::|$COMPAT_DEVICE|$COMPAT_NETDEV|$(hostname)" report || echo private
    return $status
}

# Holds a tenth of the TCP ports that the kernel chooses from, until the case ends.
hold_tcp_ports() {
    read -r < <(perl -MSocket -e 'for (@held[1..2800]) { socket $_, AF_INET, SOCK_STREAM, 0; bind $_, pack_sockaddr_in 0, INADDR_ANY }
        $| = 1; print "held\n"; close STDERR; sleep')
}

own_nodes() { cp -a /dev/infiniband /run && mount --bind /run/infiniband /dev/infiniband; }

# Lets anyone reach the command and the nodes.
admit_nobody() {
    own_nodes && chmod a+rw /dev/infiniband/* && mount --mkdir --bind "${RDMACM%/*}" /run/built
}

# After admit_nobody.
doctor_as_nobody() { setpriv --reuid 65534 --regid 65534 --clear-groups /run/built/rdmacm doctor; }

# configure FILE TEXT: writes printf's TEXT to a file in a new /etc/rdma.
configure() {
    mkdir -p /etc/rdma && { mountpoint -q /etc/rdma || mount -t tmpfs -o mode=755 none /etc/rdma; }
    mkdir -p /etc/rdma/rsocket && printf %b "$2" >"/etc/rdma/$1"
}

# A client that nothing listens for, which is setuid root and run by nobody.
setuid_client() {
    mount --mkdir -t tmpfs -o suid none /run/setuid && install -m 4755 "$(command -v rdma_client)" /run/setuid
    mount --bind "$LIBRARY" /lib/*/librdmacm.so.1
    setpriv --reuid 65534 --regid 65534 --clear-groups /run/setuid/rdma_client -s 192.0.2.1 2>&1 | sed 's/^/client: /'
}

# add_spare up|down
add_spare() { ip link add spare0 "$1" type dummy && rdma link add spare type rxe netdev spare0; }

await() { until eval "$1"; do sleep 0.1; done; }

serve_doctors() {
    "$RDMACM" doctor --listen 192.0.2.1:7471 >listener.txt &
    await 'grep -q "listening at" listener.txt'
}

serve() {
    rdma_server -p 7471 >/dev/null &
    await 'rdma resource show cm_id | grep -q LISTEN'
}

eval "$1"
echo "status $?"
