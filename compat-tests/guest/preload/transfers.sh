#!/bin/bash
# transfers.sh server|client NAME: one end of a transfer by a packaged program. Whichever end
# receives the payload compares it. ENDS is c/preload/ends.c, compiled.
# shellcheck source=compat-tests/guest/preload/common.sh disable=SC2317
. "${0%/*}/common.sh"
[[ $2 = echo || $2 = smol ]] || numbers >payload

# The test ends when the client has its bytes, so the server sends, and has more than enough.
iperf3_server() {
    cat payload payload >long
    exec iperf3 --server --one-off --bind "$address" --port $port --file long
}
iperf3_client() {
    local size
    size=$(wc -c <payload)
    # iperf3 garbles a file if a write is partial. With a rate, it makes one small one for each select.
    iperf3 --client "$address" --port $port --reverse --bytes "$size" --file copy --length 1024 --bitrate 1G
    cmp --bytes "$size" payload copy
}

nginx_server() {
    mkdir files && cp payload files
    configure_nginx 2 "$address:$port"
    exec "$DAEMONS/nginx" -p . -c nginx.conf -e stderr
}
nginx_client() { http_client; }

http_server() { exec python3 -m http.server --bind "$address" $port; }
http_client() {
    local url=http://$address:$port/payload
    curl --silent --show-error --fail "$url" "$url" | cmp - <(cat payload payload)
}

asyncio_server() { exec python3 "$python/echo.py" server "$address" $port; }
asyncio_client() { numbers | python3 "$python/echo.py" client "$address" $port | cmp - payload; }

listen=TCP-LISTEN:$port,bind=$address,reuseaddr
socat_file_server() { socat -u "$listen" CREATE:copy && cmp copy payload; }
socat_file_client() { exec socat -u OPEN:payload "TCP:$address:$port"; }

socat_pipe_server() { socat -u "$listen" - | cmp - payload; }
socat_pipe_client() { numbers | socat -u - "TCP:$address:$port"; }

socat_fork_server() { exec socat -t 60 "$listen,fork" EXEC:cat; }
socat_fork_client() {
    for _ in 1 2; do numbers | socat -t 60 - "TCP:$address:$port" | cmp - payload; done
}

bash_server() { exec socat "$listen" EXEC:"cat payload",nofork; }
bash_client() { exec 3<>"/dev/tcp/$address/$port" 4<payload && cmp - /dev/fd/4 <&3; }

echo_server() { exec "$ENDS" server; }
echo_client() { exec "$ENDS" client; }

# Long enough to move, if it were going to.
smol_server() { exec "$SMOL" "$address:$port"; }
smol_client() {
    is_stopped() { ((count >= 1000 && SECONDS >= 4)); }
    converse 'line %d' 'line %d' socat - "TCP:$address:$port"
}

"$2_$1"
