#!/bin/bash
# gunicorn, with four workers of its default kind. Each takes one request at a time, and closes the
# connection after it. So the response is a long download.
# shellcheck source=compat-tests/guest/preload/common.sh disable=SC2317
. "${0%/*}/common.sh"

server() {
    numbers >page
    PYTHONPATH=$FILES/usr/lib/python3/dist-packages:$python exec python3 -B -m gunicorn \
        --bind "$address:$port" --workers 4 --timeout 0 --graceful-timeout 300 --pid pid download:application
}

# Each round needs all four workers at once, so their loads are equal.
load() { exec python3 "$python/http_load.py" "$address" $port ../server/page --connections 4 --in-rounds; }

reload() { kill -HUP "$(<../server/pid)"; }

"$1"
