#!/bin/bash
# preload.sh NAME server|client: one end of a test of librspreload.so, with a packaged program.
# Whichever end receives the payload compares it. DAEMONS is where nginx, sshd and redis-server are,
# and ENDS is c/preload/ends.c, compiled.
# shellcheck disable=SC2317 # the last line calls them
set -euo pipefail
address=$COMPAT_SERVER_ADDR port=7480 source=$(dirname "$0")/..

# Two hosts share no file, so each end makes the payload.
mkdir "$2" && cd "$2"
seq 150000 >payload

iperf3_server() { exec iperf3 --server --one-off --bind "$address" --port $port --file copy; }
iperf3_client() {
    # The server stops reading when the client has finished, so only the start is sure to arrive.
    seq 200000 >long
    # iperf3 garbles a file if a write is partial. With a rate, it makes one small one for each select.
    iperf3 --client "$address" --port $port --file long --length 1024 --bitrate 1G
    cmp --bytes "$(wc -c <payload)" payload ../server/copy
}

redis_server() {
    # On an adapter, other hosts can reach it.
    cp /proc/sys/kernel/random/uuid password
    exec "$DAEMONS/redis-server" --bind "$address" --port $port --requirepass "$(<password)" --save ""
}
redis_client() {
    local server=(-h "$address" -p "$port" -a "$(<../server/password)")
    cli() { redis-cli --no-auth-warning "${server[@]}" "$@"; }
    cli -x set key <payload
    # This forks the server.
    cli bgsave
    redis-benchmark "${server[@]}" -c 10 -n 1000 -t incr --csv
    [ "$(cli get counter:__rand_int__)" = 1000 ]
    cli get key | cmp - <(cat payload && echo)
}

nginx_server() {
    mkdir files && cp payload files
    cat >nginx.conf <<END
daemon off; pid pid; worker_processes 2; events {}
http {
    access_log off; sendfile on;
    $(printf '%s_temp_path temp; ' client_body proxy fastcgi uwsgi scgi)
    server { listen $address:$port; root files; }
}
END
    exec "$DAEMONS/nginx" -p . -c nginx.conf -e stderr
}
nginx_client() {
    # A client that comes while the port passes from the master to a worker takes TCP.
    until rdma resource show cm_id | grep LISTEN | grep -qv "pid $(cat ../server/pid) "; do sleep 0.1; done
    http_client
}

http_server() { exec python3 -m http.server --bind "$address" $port; }
http_client() {
    local url=http://$address:$port/payload
    curl --silent --show-error --fail "$url" "$url" | cmp - <(cat payload payload)
}

asyncio_server() { exec python3 "$source/python/echo.py" server "$address" $port; }
asyncio_client() { seq 150000 | python3 "$source/python/echo.py" client "$address" $port | cmp - payload; }

listen=TCP-LISTEN:$port,bind=$address,reuseaddr
socat_file_server() { socat -u "$listen" CREATE:copy && cmp copy payload; }
socat_file_client() { exec socat -u OPEN:payload "TCP:$address:$port"; }

socat_pipe_server() { socat -u "$listen" - | cmp - payload; }
socat_pipe_client() { seq 150000 | socat -u - "TCP:$address:$port"; }

socat_fork_server() { exec socat -t 60 "$listen,fork" EXEC:cat; }
socat_fork_client() {
    for _ in 1 2; do socat -t 60 - "TCP:$address:$port" < <(seq 150000) | cmp - payload; done
}

bash_server() { exec socat "$listen" EXEC:"cat payload",nofork; }
bash_client() { exec 3<>"/dev/tcp/$address/$port" 4<payload && cmp - /dev/fd/4 <&3; }

echo_server() { exec "$ENDS" server; }
echo_client() { exec "$ENDS" client; }

# Needs a mount namespace of its own.
ssh_server() {
    mkdir /run/sshd
    { cat /etc/passwd && echo sshd:x:65534:65534::/run/sshd:/bin/false; } >passwd
    mount --bind passwd /etc/passwd
    ssh-keygen -q -t ed25519 -N "" -f key
    exec "$DAEMONS/sshd" -D -e -f /dev/null -h "$PWD/key" -o "ListenAddress $address:$port" -o "PidFile none" \
        -o "AuthorizedKeysFile $PWD/key.pub" -o "StrictModes no" -o "AuthenticationMethods publickey"
}
ssh_client() {
    echo "* $(<../server/key.pub)" >hosts
    ssh -F none -i ../server/key -p $port -o UserKnownHostsFile=hosts -o HostKeyAlias=server -o BatchMode=yes \
        -o KexAlgorithms=curve25519-sha256 "$address" cat < <(seq 150000) | cmp - payload
}

"$1_$2"
