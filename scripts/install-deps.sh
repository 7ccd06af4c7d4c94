#!/bin/bash
# install-deps.sh TARGET [ARCH]: installs the Debian packages that a target of the Makefile lacks, if any.
# It never removes one.
set -euo pipefail

# Other distributions can build packages too, and their tools say what is missing.
command -v dpkg >/dev/null || [[ ! ${1:-} =~ ^(dist|rpm)$ ]] || exit 0

case $(dpkg --print-architecture) in
    arm64) emulator=qemu-system-aarch64 qemu=qemu-system-arm ;;
    *) emulator=qemu-system-x86_64 qemu=qemu-system-x86 ;;
esac
build=(gcc libc6-dev make libibverbs-dev)
guest=(busybox-static cpio debian-archive-keyring ibverbs-providers iproute2 kmod xz-utils)
demo=("${build[@]}" "${guest[@]}" perftest rdmacm-utils)
abi=(binutils clang g++)
[ "$(dpkg --print-architecture)" != amd64 ] || abi+=(libc6-dev-i386)
preload=(curl iperf3 libwrap0 openssh-client redis-tools socat)
deb=("${build[@]}" build-essential debhelper fakeroot git lintian man-db pkgconf)
dist=("${build[@]}")
[ "${2:-$(uname -m)}" = "$(uname -m)" ] || dist+=("gcc-${2//_/-}-linux-gnu" "libc6-dev-$(sed 's/aarch64/arm64/; s/x86_64/amd64/' <<<"$2")-cross")
rpm=("${build[@]}" git rpm)
test=("${demo[@]}" "${abi[@]}" "${preload[@]}" fio git libelf1 libfabric-bin libjemalloc2 man-db pkgconf python3-pyverbs ucx-utils)
all=("${test[@]}" "${deb[@]}" "${dist[@]}" "${rpm[@]}" rpmlint valgrind)
lint=("${build[@]}" cppcheck git python3-venv shellcheck)

boots=false
case ${1:-} in
    bench) wanted=("${demo[@]}" redis-tools) boots=true ;;
    deb) wanted=("${deb[@]}") ;;
    demo) wanted=("${demo[@]}") boots=true ;;
    dist) wanted=("${dist[@]}") ;;
    rpm) wanted=("${rpm[@]}") ;;
    test) wanted=("${test[@]}") boots=true ;;
    test-all) wanted=("${all[@]}") boots=true ;;
    lint) wanted=("${lint[@]}") ;;
    *) echo "usage: $0 bench|deb|demo|dist|lint|rpm|test|test-all [ARCH]" >&2 && exit 2 ;;
esac

# Debian's plain rustc is too old; the one that builds its browsers is not.
if ! command -v cargo >/dev/null; then
    wanted+=(ca-certificates cargo-web rustc-web rustfmt-web rust-web-clippy)
fi

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
[ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")

is_updated=false
update() {
    $is_updated || "${apt[@]}" update || echo "Some package lists are stale; trying with what there is." >&2
    is_updated=true
}

# QEMU's packages conflict with its tools of another version. So only its libraries are installed,
# and the suite unpacks the emulator itself into its cache.
if $boots && ! command -v "$emulator" >/dev/null; then
    apt-cache show "$qemu" >/dev/null 2>&1 || update
    mapfile -t -O ${#wanted[@]} wanted < <(
        apt-cache depends --important "$qemu" qemu-system-common | awk '$1 == "Depends:" && $2 ~ /^z?lib/ { print $2 }'
    )
fi

missing=()
for package in "${wanted[@]}"; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null ||
        missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

echo "Installing ${missing[*]}"
update
if ! "${apt[@]}" install -y --no-remove --no-install-recommends "${missing[@]}"; then
    echo "Nothing was removed. If one of these conflicts with a package of yours, choose between them." >&2
    command -v cargo >/dev/null || echo "If Debian has no cargo-web here, install Rust with rustup first." >&2
    exit 1
fi
