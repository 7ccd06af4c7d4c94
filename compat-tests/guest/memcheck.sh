#!/bin/bash
# memcheck.sh COMMAND...: runs it under valgrind, in a mount namespace with an empty /run.
# Any error or lost block fails it.
set -euo pipefail

# The witness would load a second libc, which valgrind cannot follow. The log stands in for it.
# Reading libc's debugging information would take most of the time.
id=$(readelf -n "$(realpath "/lib/$(uname -m)-linux-gnu/libc.so.6")" | awk '/Build ID/ { print $3 }')
# shellcheck disable=SC2016 # the inner shell expands it
RDMACM_LOG=info RDMACM_LOG_FILE=$PWD/log.$$ unshare --mount sh -ec '[ ! -e "$0" ] || mount --bind /dev/null "$0"; mount -t tmpfs run /run; exec "$@"' \
    "/usr/lib/debug/.build-id/${id:0:2}/${id:2}.debug" \
    env -u LD_AUDIT valgrind --quiet --error-exitcode=99 --leak-check=full --show-leak-kinds=definite \
    --errors-for-leak-kinds=definite --run-libc-freeres=no --read-inline-info=no --vgdb=no "$@"
grep -q 'info: .*: connected' "log.$$"
