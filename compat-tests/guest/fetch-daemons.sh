#!/bin/bash
# fetch-daemons.sh DIRECTORY
#
# Unpacks Debian's nginx, sshd and ibacm into DIRECTORY, and links redis-server there. Nothing
# is installed or started, and no privilege is needed.
set -euo pipefail
directory=$1

# shellcheck source=compat-tests/guest/unpack.sh
. "$(dirname "$0")/unpack.sh"
unpack "$directory" "$directory/ibacm" nginx openssh-server ibacm libibumad3
mkdir kept
mv root/usr/sbin/{nginx,sshd} kept
# Later releases of OpenSSH keep a session's work in programs of their own.
[ ! -d root/usr/lib/openssh ] || mv root/usr/lib/openssh/* kept
# The one program of redis-tools goes by its name.
ln -s /usr/bin/redis-check-rdb kept/redis-server
mv root/usr/lib/*/{libibumad.so.*,ibacm/libibacmp.so} kept
# The directory may date from when fewer were fetched. ibacm comes last, as it marks the work done.
mkdir -p "$directory"
for file in kept/*; do [ -e "$directory/${file##*/}" ] || mv "$file" "$directory"; done
mv root/usr/sbin/ibacm "$directory"
