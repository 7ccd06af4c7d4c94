#!/bin/bash
# sshd, where a connection passes through exec, a sandbox and a change of user.
# shellcheck source=compat-tests/guest/preload/common.sh disable=SC2317
. "${0%/*}/common.sh"

# Adds the user "client", who can log in with the file "key".
server() {
    mkdir /run/sshd
    { cat /etc/passwd && printf '%s\n' sshd:x:65534:65534::/run/sshd:/bin/false client:*:65533:65533::/:/bin/sh; } >passwd
    mount --bind passwd /etc/passwd
    ssh-keygen -q -t ed25519 -N "" -f key
    cp key.pub /run/authorized_keys
    exec "$DAEMONS/sshd" -D -e -f /dev/null -h "$PWD/key" -o "ListenAddress $address:$port" -o "PidFile $PWD/pid" \
        -o "AuthorizedKeysFile /run/authorized_keys" -o "StrictModes no" -o "AuthenticationMethods publickey"
}

ssh_to_server() {
    [ -e hosts ] || echo "* $(<../server/key.pub)" >hosts
    ssh -F none -i ../server/key -p $port -l client -o UserKnownHostsFile=hosts -o HostKeyAlias=server \
        -o BatchMode=yes -o KexAlgorithms=curve25519-sha256 "$address" "$@"
}

# The shell's parent is the process that carries the session.
load() {
    # shellcheck disable=SC2016
    converse 'line %d' 'line %d' ssh_to_server 'echo "served by $PPID" >&2; exec cat'
}

# "ssh -f" must return while its command runs, which counts until the load is stopped.
load_in_background() {
    local worker
    mkfifo output
    exec 3<>output
    exec 4<output
    ssh_to_server -f "echo \$PPID; until [ -e $PWD/../stop ]; do echo \$((count += 1)); done; echo end" >&3 3>&- 4<&-
    exec 3>&-
    read -r worker <&4
    echo "served by $worker"
    awk '$0 != NR { wrong = wrong $0 } END { exit wrong != "end" }' <&4
}

# It writes the file again once it listens again.
reload() {
    local pid
    pid=$(<../server/pid)
    rm ../server/pid
    kill -HUP "$pid"
    await test -s ../server/pid
    [ "$(ssh_to_server echo welcome)" = welcome ]
}

"$1"
