# shellcheck shell=bash
# Sourced by the scripts that take packages from any Debian suite, for the architecture DEBIAN_ARCH.
: "${DEBIAN_ARCH:=$(dpkg --print-architecture)}"

# apt state of our own leaves the machine's untouched, and needs no privilege.
suite_apt() {
    "apt-$1" -qq -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o "Dir::State::Lists=$PWD/apt/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$PWD/apt" \
        -o "APT::Architecture=$DEBIAN_ARCH" -o "APT::Architectures=$DEBIAN_ARCH" \
        -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3 "${@:2}"
}

# fetch_index SUITE
fetch_index() {
    local mirror
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Component: main' |
        grep -E '/debian(\.list)?/?$' | sed -n 1p)
    mkdir -p apt/lists/partial
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >apt/sources.list
    suite_apt get update
}
