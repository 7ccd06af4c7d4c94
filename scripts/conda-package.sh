#!/bin/bash
# conda-package.sh NAME=VERSION: prints the directory of the cache that holds this package of
# conda-forge, without its dependencies.
set -euo pipefail
directory=${XDG_CACHE_HOME:-$HOME/.cache}/librdmacm-rs/${1/=/-}

mkdir -p "${directory%/*}"
exec 9>"$directory.lock"
flock 9
if [ ! -e "$directory/done" ]; then
    command -v micromamba >/dev/null || { echo "Fetching $1 needs micromamba." >&2 && exit 1; }
    rm -rf "$directory"
    micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge "$1" --prefix "$directory" >&2
    touch "$directory/done"
fi
echo "$directory"
