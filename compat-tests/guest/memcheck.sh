#!/bin/bash
# memcheck.sh COMMAND...: runs it under valgrind, in a mount namespace that it may change.
# Any error or lost block goes to standard output, and fails it.
set -euo pipefail

# Reading libc's debugging information would take most of the time.
[[ $(readelf -n "/lib/$HOSTTYPE-linux-gnu/libc.so.6") =~ Build\ ID:\ (..)([0-9a-f]+) ]]
symbols=/usr/lib/debug/.build-id/${BASH_REMATCH[1]}/${BASH_REMATCH[2]}.debug
[ ! -e "$symbols" ] || mount --bind /dev/null "$symbols"

LD_PRELOAD=$PRELOADS exec valgrind --quiet --log-fd=1 --error-exitcode=99 --suppressions="${0%.sh}.supp" \
    --leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite \
    --run-libc-freeres=no --read-inline-info=no --vgdb=no --smc-check=none "$@"
