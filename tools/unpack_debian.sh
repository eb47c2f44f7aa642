#!/bin/sh
# Unpacks Debian packages into a folder, with whatever they need that this machine lacks.
# It needs no root, and leaves the system's packages and apt's own lists alone.
set -eu
[ $# -ge 3 ] || { echo "usage: $0 FOLDER ARCHITECTURE PACKAGE..." >&2; exit 2; }
folder=$1 architecture=$2
shift 2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$folder" "$work/lists/partial" "$work/archives/partial"
status=/dev/null
[ "$architecture" != "$(dpkg --print-architecture)" ] || status=/var/lib/dpkg/status

apt() {
    apt-get -qq -o Dir::State::lists="$work/lists" -o Dir::State::status=$status \
        -o Dir::Cache="$work" -o Dir::Cache::archives="$work/archives" -o Debug::NoLocking=1 \
        -o APT::Architecture="$architecture" -o APT::Architectures::="$architecture" \
        -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update
apt install --download-only --reinstall --no-install-recommends "$@"
for package in "$work"/archives/*.deb; do dpkg --extract "$package" "$folder"; done
