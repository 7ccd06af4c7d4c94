#!/bin/bash
# install.sh install BUILD_DIRECTORY | uninstall. The Makefile sets PREFIX, LIBDIR and DESTDIR.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
action=$1 built=${2:-}

# That of the rdma-core library whose ABI we have.
version=1.5.65.0
: "${PREFIX?}" "${LIBDIR?}"
prefix=${PREFIX%/} libdir=${LIBDIR%/} root=${DESTDIR:-}
[[ $LIBDIR == /* ]] || libdir=$prefix/$libdir
if [[ $PREFIX != /* || $prefix$libdir == *[[:space:]:\#\$\\\&\|\'\"]* ]]; then
    echo "PREFIX must be absolute, and it and LIBDIR free of spaces and of : # \$ \\ & | ' \"" >&2
    exit 2
fi

# place PATH COMMAND...: removes what is at PATH, so that running programs keep their copy.
# An install then gives the path to the command.
place() {
    local path=$root$1
    rm -f -- "$path"
    if [ "$action" = install ]; then
        mkdir -p -- "${path%/*}"
        "${@:2}" "$path"
    fi
}
data() { place "$2" install -m 644 -- "$1"; }
link() { place "$2" ln -s -- "$1"; }
pkg_config_file() {
    sed "s|@PREFIX@|$prefix|; s|@LIBDIR@|$libdir|; s|@VERSION@|$version|" pkgconfig/librdmacm.pc.in >"$1"
}

data "$built/librdmacm.so" "$libdir/librdmacm.so.$version"
link "librdmacm.so.$version" "$libdir/librdmacm.so.1"
link librdmacm.so.1 "$libdir/librdmacm.so"
data "$built/static/librdmacm.a" "$libdir/librdmacm.a"
place "$libdir/pkgconfig/librdmacm.pc" pkg_config_file

# The command looks for the libraries beside itself, so one build serves every LIBDIR.
private=$libdir/librdmacm-rs
place "$private/rdmacm" install -m 755 -- "$built/rdmacm"
link ../librdmacm.so.1 "$private/librdmacm.so"
data "$built/librdmacm_audit.so" "$private/librdmacm_audit.so"
place "$prefix/bin/rdmacm" ln -s --relative -- "$root$private/rdmacm"

# Some architectures have no preload.
if [ "$action" = uninstall ] || [ -e "$built/librspreload.so" ]; then
    data "$built/librspreload.so" "$libdir/rsocket/librspreload.so"
    link librspreload.so "$libdir/rsocket/librspreload.so.1"
    link librspreload.so "$libdir/rsocket/librspreload.so.1.0.0"
    link ../rsocket/librspreload.so "$private/librspreload.so"
fi

for header in abi/include/*/*.h; do
    data "$header" "$prefix/${header#abi/}"
done

for page in docs/man/*.[1-8]; do
    file=${page##*/} section=${page##*.}
    directory=$prefix/share/man/man$section
    data "$page" "$directory/$file"
    while read -r name; do
        [ "$name.$section" = "$file" ] || link "$file" "$directory/$name.$section"
    done < <(sed -n '/^\.Nd/q; s/^\.Nm \(\w\+\).*/\1/p' "$page")
done

if [ "$action" = uninstall ]; then
    for directory in "$private" "$libdir/rsocket" "$prefix"/include/{infiniband,rdma}; do
        [ ! -d "$root$directory" ] || rmdir --ignore-fail-on-non-empty -- "$root$directory"
    done
fi

if [ -z "$root" ] && [ "$(id -u)" = 0 ]; then
    PATH=$PATH:/sbin "${LDCONFIG:-ldconfig}"
fi
