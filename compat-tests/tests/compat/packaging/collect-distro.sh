#!/bin/bash
# collect-distro.sh OUT: fetches the distribution's packages, and makes dpkg.tar: this machine's
# dpkg database, cut down to the programs under test and what they depend on. Under emulation, each
# reading of the whole database, and each trigger (man-db, ldconfig), would take half a minute.
set -euo pipefail
cd "$1"
apt-get -qq download librdmacm1 librdmacm-dev

mapfile -t closure < <(
    apt-cache depends --recurse --installed --important \
        libfabric-bin libibverbs-dev perftest rdmacm-utils | grep '^\w'
)
mapfile -t packages < <(
    dpkg-query -Wf '${db:Status-Status} ${binary:Package}\n' "${closure[@]}" | sed -n 's/^installed //p'
)
mkdir -p dpkg/{info,triggers,updates}
dpkg-query --status "${packages[@]}" >dpkg/status
cp /var/lib/dpkg/info/format dpkg/info
for package in "${packages[@]}"; do
    cp "/var/lib/dpkg/info/$package.list" dpkg/info
done
cp /var/lib/dpkg/info/librdmacm1:* dpkg/info
tar -cf dpkg.tar -C dpkg .
rm -r dpkg
