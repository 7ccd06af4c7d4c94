#!/bin/bash
# fetch-server.sh grpc|gunicorn|haproxy|mariadb|postgresql DIRECTORY
#
# Unpacks a server's Debian packages into DIRECTORY, with the libraries that this machine lacks in
# "lib". A database gets its first files in "data", and a "password". Nothing is installed, nothing
# listens, and no privilege is needed.
# shellcheck disable=SC2317 # prepare_NAME is called by name
set -euo pipefail
name=$1 directory=$2
[ ! -e "$directory" ] || exit 0

dependencies() { apt-cache depends --important "$@" | awk '$1 == "Depends:" { print $2 }'; }

# PostgreSQL loads LLVM only to compile queries.
missing_libraries() {
    dependencies "$@" | grep ^lib | grep -v ^libllvm |
        xargs -r apt-get --simulate --no-install-recommends --no-upgrade install |
        awk '$1 == "Inst" && $2 ~ /^lib/ { print $2 }'
}

# Compiling them in a guest would take seconds in each case.
compile_modules() { /usr/bin/python3 -m compileall -q root/usr/lib/python3; }

prepare_grpc() { compile_modules; }
prepare_gunicorn() { compile_modules; }
prepare_haproxy() { :; }

prepare_mariadb() {
    cp /proc/sys/kernel/random/uuid root/password
    cat >setup.sql <<END
FLUSH PRIVILEGES;
CREATE DATABASE shop;
CREATE TABLE shop.orders (id INT AUTO_INCREMENT PRIMARY KEY) ENGINE InnoDB;
CREATE USER client IDENTIFIED BY '$(<root/password)';
GRANT ALL ON *.* TO client;
END
    root/usr/bin/mariadb-install-db --no-defaults --basedir="$PWD/root/usr" --datadir="$PWD/root/data" \
        --force --skip-name-resolve --skip-test-db --extra-file="$PWD/setup.sql" --innodb-log-file-size=4M >/dev/null
}

prepare_postgresql() {
    local as_user=() copy
    cp /proc/sys/kernel/random/uuid root/password
    ln -s "$(cd root && echo usr/lib/postgresql/*/bin)" root/bin
    # initdb refuses root, and another user may not reach the cache.
    copy=$(mktemp -d)
    cp -a root/. "$copy"
    if [ "$(id -u)" = 0 ]; then
        chown -R 65534 "$copy"
        as_user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
    fi
    env -C "$copy" LD_LIBRARY_PATH="$copy/lib" "${as_user[@]}" "$copy/bin/initdb" --pgdata data --no-locale --no-sync \
        --wal-segsize 1 --username client --pwfile password --auth scram-sha-256 >/dev/null
    mv "$copy/data" root
    rm -rf "$copy"
}

case $name in
    grpc) packages=(python3-grpcio python3-six) ;;
    gunicorn) packages=(python3-gunicorn python3-pkg-resources) ;;
    haproxy) packages=(haproxy) ;;
    mariadb) packages=(mariadb-server-core mariadb-client-core) ;;
    postgresql)
        server=$(dependencies postgresql | grep -x 'postgresql-[0-9]*')
        packages=("$server" "${server/-/-client-}")
        ;;
esac
mapfile -t -O ${#packages[@]} packages < <(missing_libraries "${packages[@]}")

# shellcheck source=compat-tests/guest/unpack.sh
. "$(dirname "$0")/unpack.sh"
unpack "$directory" "$directory" "${packages[@]}"
mkdir -p root/lib root/usr/lib
find root/lib root/usr/lib -mindepth 2 -maxdepth 2 -name 'lib*.so.*' -exec mv -t root/lib {} +
LD_LIBRARY_PATH=$PWD/root/lib "prepare_$name"
mv root "$directory"
