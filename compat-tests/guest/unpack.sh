# shellcheck shell=bash
# Sourced by the scripts that keep Debian's programs in the cache. No privilege is needed.

# unpack DIRECTORY MARK PACKAGE...
#
# Locks DIRECTORY, and ends the script if the file MARK is there. Otherwise it changes to a
# temporary directory beside it, whose "root" holds the packages' files.
unpack() {
    local directory=$1 mark=$2
    shift 2
    mkdir -p "$(dirname "$directory")"
    exec 9>"$directory.lock"
    flock 9
    [ ! -e "$mark" ] || exit 0

    echo "Fetching $* into $directory" >&2
    work=$(mktemp -d "$directory.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    cd "$work" || exit
    apt-get -qq -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3 download "$@"
    for deb in *.deb; do dpkg -x "$deb" root; done
}
