#!/bin/bash
# nginx, with a listener for each of two workers.
# shellcheck source=compat-tests/guest/preload/common.sh disable=SC2317
. "${0%/*}/common.sh"

server() {
    mkdir files && seq 12000 >files/page
    configure_nginx 2 "$address:$port reuseport"
    exec "$DAEMONS/nginx" -p . -c nginx.conf -e stderr
}

# An old worker closes its idle connections, on TCP too. A request that crosses the close is sent
# again, so the server's log must show that it was not served twice.
load() {
    python3 "$python/http_load.py" "$address" $port ../server/files/page --workers 2 --idle-closes 2
    await is_logged
    sort ../server/requests | diff - <(sort answered)
}
is_logged() { [ "$(wc -l <../server/requests)" -ge "$(wc -l <answered)" ]; }

reload() { kill -HUP "$(<../server/pid)"; }

"$1"
