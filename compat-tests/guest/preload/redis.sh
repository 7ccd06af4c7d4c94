#!/bin/bash
# redis, whose forked child holds every connection while it saves.
# shellcheck source=compat-tests/guest/preload/common.sh disable=SC2317
. "${0%/*}/common.sh"
export REDISCLI_AUTH=$PASSWORD

cli() { redis-cli -h "$address" -p $port "$@"; }
field() { cli info | sed -n "s/^$1:\(.*\)\r/\1/p"; }
is_saved() { [ "$(field rdb_bgsave_in_progress)" = 0 ]; }

server() { exec "$DAEMONS/redis-server" --bind "$address" --port $port --requirepass "$PASSWORD" --save ""; }

load() {
    echo "served by $(field process_id)"
    converse 'incr count%.0s' %d cli
    redis-benchmark -h "$address" -p $port -a "$PASSWORD" -c 10 -n 1000 -t incr --csv
    [ "$(cli get counter:__rand_int__)" = 1000 ]
    numbers | cli -x set large
    cli get large | cmp - <(numbers && echo)
    [ "$(field rdb_bgsave_in_progress)" = 1 ]
}

# One save runs to its end. The next lasts longer than the load.
reload() {
    cli bgsave
    await is_saved
    [ "$(field rdb_last_bgsave_status)" = ok ]
    [ -s ../server/dump.rdb ]
    cli config set rdb-key-save-delay 1000000000
    cli bgsave
}

"$1"
