#!/bin/bash
# PostgreSQL, which forks a backend for each of pgbench's connections.
# shellcheck source=compat-tests/guest/preload/common.sh disable=SC2317
. "${0%/*}/common.sh"
PGPASSWORD=$(<"$FILES/password")
export PGHOST=$address PGPORT=$port PGUSER=client PGDATABASE=postgres PGPASSWORD LD_LIBRARY_PATH=$FILES/lib

sql() { "$FILES/bin/psql" --no-psqlrc --tuples-only --no-align --command "$1"; }
is_ready() { "$FILES/bin/pg_isready" --quiet; }
names_backends() {
    sql "SELECT 'served by ' || pid FROM pg_stat_activity WHERE application_name = 'pgbench' AND query !~ 'count|pg_catalog|^$'" >backends
    [ "$(wc -l <backends)" = 2 ]
}
is_reloaded() { [ "$(sql 'SHOW work_mem')" = 5MB ]; }

# It refuses to run as root, and another user may reach neither the cache nor the build.
server() {
    cp -a "$FILES/data" /run/data && chown -R 65534 /run/data
    echo "host all all samehost scram-sha-256" >/run/data/pg_hba.conf
    mount --mkdir --bind "$FILES" /run/files
    [ -z "${LD_PRELOAD:-}" ] || { cp "$LD_PRELOAD" /run && LD_PRELOAD=/run/${LD_PRELOAD##*/}; }
    unset LD_AUDIT
    LD_LIBRARY_PATH=/run/files/lib exec setpriv --reuid 65534 --regid 65534 --clear-groups /run/files/bin/postgres \
        -D /run/data -h "$address" -p $port -k "" -c jit=off -c autovacuum=off -c shared_buffers=16MB
}

load() {
    await is_ready
    "$FILES/bin/pgbench" --initialize --init-steps dtGp
    "$FILES/bin/pgbench" --no-vacuum --client 2 --jobs 2 --time 3600 >report &
    local pgbench=$!
    await names_backends
    cat backends
    await is_stopped
    # This is how it learns that its time is up.
    kill -ALRM $pgbench && wait $pgbench
    cat report
    grep -qx "number of transactions actually processed: $(sql 'SELECT count(*) FROM pgbench_history')" report
}

reload() {
    sql "ALTER SYSTEM SET work_mem = '5MB'"
    sql "SELECT pg_reload_conf()"
    await is_reloaded
}

"$1"
