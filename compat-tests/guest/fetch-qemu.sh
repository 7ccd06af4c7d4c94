#!/bin/bash
# fetch-qemu.sh PACKAGE DIRECTORY
#
# Unpacks Debian's emulator, with its modules and firmware, as DIRECTORY/usr. Installing it would
# remove QEMU's tools if they are of another version. No privilege is needed.
set -euo pipefail
package=$1 directory=$2

# shellcheck source=compat-tests/guest/unpack.sh
. "$(dirname "$0")/unpack.sh"
unpack "$directory" "$directory" "$package" qemu-system-common qemu-system-data seabios
mv root "$directory"
