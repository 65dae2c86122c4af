# What the scripts of this suite share. Source it; do not run it.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
. "$here/../gpu/toolchain/common.sh"
output=$repo/build/portability

# The processors besides x86-64, as Linux names them.
processors=(aarch64 ppc64le)

gnu_target() { echo "${1/ppc/powerpc}-linux-gnu"; }
rust_target() { echo "${1/ppc/powerpc}-unknown-linux-gnu"; }
debian_architecture() { case $1 in aarch64) echo arm64 ;; ppc64le) echo ppc64el ;; esac; }

# Sets $old_glibc_flags, with which GCC makes a program that runs on glibc 2.28 and its loader.
find_old_glibc() {
    local root
    root=$("$here/provide" glibc)
    # Unlike DT_RUNPATH, DT_RPATH also serves the libraries that libgomp opens.
    old_glibc_flags=(--sysroot="$root" -B"$root/usr/lib64" -L"$root/usr/lib64" -L"$root/lib64"
        -Wl,--dynamic-linker="$root/lib64/ld-linux-x86-64.so.2",--disable-new-dtags,-rpath,"$root/lib64")
}

provide_cross_gcc() {
    local processor packages=()
    for processor; do
        packages+=("gcc-$(gnu_target "$processor")" "libc6-dev-$(debian_architecture "$processor")-cross")
    done
    "$repo/.ci/need" "${packages[@]}"
}

# Puts a cargo and a rustc that can build for these processors first on the path: the machine's own
# if it has their libraries, or else conda-forge's. Returns 1 if there is neither.
find_rust() {
    local processor folder
    for processor; do
        [ ! -d "$(rustc --print target-libdir --target "$(rust_target "$processor")")" ] || continue
        command -v micromamba >/dev/null || return 1
        folder=$("$here/provide" rust) || exit
        PATH=$folder/bin:$PATH
        return
    done
}
