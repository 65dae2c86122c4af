# Locations and small helpers shared by the toolchain scripts. Source it; do not run it.

toolchain=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
repo=$(cd "$toolchain/../../.." && pwd -P)
cache=${OFFMAP_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/offmap}
mkdir -p "$cache"
cache=$(cd "$cache" && pwd -P)

die() { echo "${0##*/}: $*" >&2; exit 1; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# Runs a command where GCC $1 lives: this machine for GCC 12, the sid tree for later ones.
beside_gcc() {
    local version=$1
    shift
    if [ "$version" = 12 ]; then "$@"; else "$toolchain/sid" "$@"; fi
}

# GCC 17 is not released. Debian's gcc-snapshot holds a build of it, in a folder of its own.
snapshot=/usr/lib/gcc-snapshot

# Installs whichever of the packages are missing where GCC $1 lives.
install_beside_gcc() {
    local version=$1 states
    shift
    states=$(beside_gcc "$version" dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null) &&
        ! grep -qvx installed <<<"$states" && return
    echo "Installing $*" >&2
    local enter=()
    [ "$version" = 12 ] || enter=(env "OFFMAP_SID=${OFFMAP_SID:-$cache/sid}" "OFFMAP_TEST_CACHE=$cache" "$toolchain/sid")
    as_root "${enter[@]}" sh -c 'apt-get update -qq &&
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"' sh "$@" >&2
}

# Prints the cache folder $1, first filling it by running the rest of the arguments inside it.
# The folder appears only once it is complete.
cached_folder() {
    local folder=$cache/$1
    shift
    mkdir -p "${folder%/*}"
    (
        flock 9
        [ -d "$folder" ] && exit
        rm -rf "$folder.part"
        mkdir "$folder.part"
        (cd "$folder.part"; "$@" >&2)
        mv "$folder.part" "$folder"
    ) 9>"$folder.lock"
    echo "$folder"
}
