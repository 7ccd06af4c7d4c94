#!/bin/bash
# MariaDB, which has a thread for each connection, and links liburing.
# shellcheck source=compat-tests/guest/preload/common.sh disable=SC2317
. "${0%/*}/common.sh"
MYSQL_PWD=$(<"$FILES/password")
export MYSQL_PWD LD_LIBRARY_PATH=$FILES/lib

sql() {
    "$FILES/usr/bin/mariadb" --no-defaults --host "$address" --port $port --user client --skip-ssl \
        --skip-reconnect --batch --skip-column-names --unbuffered "$@" shop
}

server() {
    cp -a "$FILES/data" data
    exec "$FILES/usr/sbin/mariadbd" --no-defaults --user "$(id -un)" --basedir "$FILES/usr" --datadir "$PWD/data" \
        --bind-address "$address" --port $port --socket "$PWD/socket" --pid-file "$PWD/pid" --skip-name-resolve \
        --innodb-log-file-size 4M --innodb-buffer-pool-size 16M
}

load() {
    await test -s ../server/pid
    echo "served by $(<../server/pid)"
    converse 'INSERT INTO orders VALUES () RETURNING id;%.0s' %d sql
}

reload() { sql --execute 'FLUSH PRIVILEGES, LOGS; FLUSH TABLES'; }

"$1"
