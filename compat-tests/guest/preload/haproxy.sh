#!/bin/bash
# HAProxy, whose worker gives up root, in front of nginx on a Unix socket.
# shellcheck source=compat-tests/guest/preload/common.sh disable=SC2317
. "${0%/*}/common.sh"

server() {
    mkdir files && seq 12000 >files/page
    configure_nginx 1 unix:/run/backend
    "$DAEMONS/nginx" -p . -c nginx.conf -e stderr &
    await test -e pid
    cat >haproxy.cfg <<END
global
    user nobody
    group nogroup
    maxconn 100
    nbthread 2
listen site
    mode http
    bind $address:$port
    option idle-close-on-response
    timeout connect 5m
    timeout client 5m
    timeout server 5m
    http-response set-header Worker %pid
    server backend unix@/run/backend
END
    echo $$ >master
    LD_LIBRARY_PATH=$FILES/lib exec "$FILES/usr/sbin/haproxy" -W -f haproxy.cfg
}

load() { exec python3 "$python/http_load.py" "$address" $port ../server/files/page --connections 2; }

reload() { kill -USR2 "$(<../server/master)"; }

"$1"
