#!/bin/bash
# The architectures that nothing is run on: all but the preload compiles without a warning, and that refuses.
set -euo pipefail
cd "$(dirname "$0")/.."

for triple in {powerpc64le,s390x,i686}-unknown-linux-gnu; do
    check=(scripts/with-std.sh "$triple" cargo check --quiet --target "$triple")
    if ! said=$("${check[@]}" -p librdmacm-rs -p rdmacm-audit -p rdmacm-cli -p rdmacm --all-features 2>&1) || [ -n "$said" ]; then
        echo "$triple: $said" >&2
        exit 1
    fi
    if said=$("${check[@]}" -p rspreload 2>&1) || [[ $said != *"the preload needs x86-64 or arm64"* ]]; then
        echo "$triple: the preload did not refuse: $said" >&2
        exit 1
    fi
    echo "$triple: ok"
done
