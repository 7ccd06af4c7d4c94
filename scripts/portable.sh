#!/bin/bash
# portable.sh x86_64|aarch64 COMMAND...: runs a command whose cargo links that architecture's files
# against glibc 2.28 and rdma-core 28. SYSROOT names a tree with that glibc, in place of conda-forge's.
set -euo pipefail
scripts=$(realpath "$(dirname "$0")")
arch=$1 triple=$1-unknown-linux-gnu
shift

case $arch in
    x86_64) platform=linux-64 ;;
    aarch64) platform=linux-aarch64 ;;
    *) echo "The architecture must be x86_64 or aarch64." >&2 && exit 2 ;;
esac
if [ "$arch" = "$(uname -m)" ]; then export CROSS_COMPILE=; else export CROSS_COMPILE=$arch-linux-gnu-; fi
if [ -z "${SYSROOT:-}" ] && [ "$CROSS_COMPILE$(getconf GNU_LIBC_VERSION)" != "glibc 2.28" ]; then
    SYSROOT=$("$scripts/conda-package.sh" "sysroot_$platform=2.28")/$arch-conda-linux-gnu/sysroot
fi
sysroot=${SYSROOT:-/}
tools=$(realpath -m "${CARGO_TARGET_DIR:-$scripts/../target}/$triple/linker")
mkdir -p "$tools"

# Symbol versions are the same on every architecture, so this machine's libibverbs says what to link to.
# IBVERBS_1.8 is the last that rdma-core 28 has.
exec 9>"$tools/lock"
flock 9
if [ ! "$tools/libibverbs.so.1" -nt "$0" ]; then
    nm --dynamic --defined-only --with-symbol-versions "$(gcc -print-file-name=libibverbs.so.1)" |
        sed -n 's/.* \(\w*\)@@\(IBVERBS_1\.[0-8]\)$/\1 \2/p' >"$tools/verbs"
    awk '{ names[$2] = names[$2] $1 "; " } END { for (node in names) print node " { " names[node] "};" }' \
        "$tools/verbs" >"$tools/verbs.map"
    awk '{ print "void " $1 "(void) {}" }' "$tools/verbs" | "${CROSS_COMPILE}gcc" -xc - -shared -nostdlib \
        -Wl,-soname,libibverbs.so.1,--version-script="$tools/verbs.map" -o "$tools/libibverbs.so.1"
fi

# The compiler's own libgcc_s is for a newer glibc, which only the linker would mind.
flags=(--sysroot="$sysroot" -L"$tools" -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" -L"$sysroot/lib64")
printf '#!/bin/bash\nexec %s"$@" -Wl,--allow-shlib-undefined\n' \
    "$(printf '%q ' "${CROSS_COMPILE}gcc" "${flags[@]}")" >"$tools/new"
chmod +x "$tools/new"
cmp -s "$tools/new" "$tools/gcc" || mv "$tools/new" "$tools/gcc"
exec 9>&-

variable=CARGO_TARGET_$(tr a-z- A-Z_ <<<"$triple")
export "${variable}_LINKER=$tools/gcc" "${variable}_RUSTFLAGS=--remap-path-prefix=$HOME=~"
export CARGO_PROFILE_RELEASE_DEBUG=false
exec "$scripts/with-std.sh" "$triple" "$@"
