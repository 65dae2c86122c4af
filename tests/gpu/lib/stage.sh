# What a check's `stage` function can call. See ../README.md.

. "$(dirname "${BASH_SOURCE[0]}")/../toolchain/common.sh"
staged=$repo/build/gpu
work=$repo/build/gpu-work

# Packs folder $2 as build/gpu/$1.tar.xz, unless that archive already holds the same files.
pack() {
    local archive=$staged/$1.tar.xz stamp=$work/$1.packed listing
    listing=$(cd "$2" && find . ! -type d -printf '%p %s %T@\n' | sort | sha256sum)
    [ -e "$archive" ] && [ "$listing" = "$(cat "$stamp" 2>/dev/null)" ] && return
    # Offloading programs repeat the same PTX libraries, which a large dictionary finds.
    tar -C "$2" --sort=name -c . | xz --lzma2=preset=2,dict=32MiB,nice=273,depth=8 >"$work/$1.part"
    mv "$work/$1.part" "$archive"
    echo "$listing" >"$stamp"
}

runtime() {
    local version folder
    for version; do
        folder=$("$toolchain/provide" runtime "$version")
        pack "runtime-$version" "$folder"
    done
}

# Identifies a compilation by its arguments, the files they name and the headers those include.
fingerprint() {
    local argument previous= files=("$toolchain/compile") sources=() includes=()
    for argument; do
        [ ! -f "$argument" ] || files+=("$argument")
        [ "$previous" != -I ] || argument=-I$argument
        case $argument in
        -I?*) includes+=("$argument") ;;
        *.c | *.cc | *.cpp) sources+=("$argument") ;;
        esac
        previous=$argument
    done
    for argument in "${sources[@]}"; do
        mapfile -t -O ${#files[@]} files < <(gcc-12 -MM -MG "${includes[@]}" "$argument" | grep -o '/[^ ]*')
    done
    { echo "${*//$repo/}"; cat "${files[@]}"; } | sha256sum | cut -c1-32
}

compile() {
    local version=$1 output=$2 driver=gcc built argument
    shift 2
    local flags=(-O2 -Wall -Wextra -Werror)
    # The programs keep to the OpenMP spellings that GCC 12 knows.
    [ "$version" -lt 16 ] || flags+=(-Wno-deprecated-openmp)
    for argument; do
        case $argument in
        *.f | *.f90 | *.F90) driver=gfortran ;;
        *.cc | *.cpp) driver=g++ ;;
        esac
    done
    built=$cache/programs/$(fingerprint "$version" "$@")
    if [ ! -e "$built" ]; then
        echo "  $driver-$version $output"
        "$toolchain/provide" compiler "$version" "$driver"
        "$toolchain/compile" "$version" "$driver" "$output" "${flags[@]}" "$@"
        install -D "$output" "$built.$$"
        mv "$built.$$" "$built"
    fi
    cp -p "$built" "$output"
    runtime "$version"
}

compile_cuda() {
    local cuda
    cuda=$("$toolchain/provide" cuda)
    compile "$@" -isystem "$cuda/include" -L "$cuda/lib"
}

compile_llvm() {
    local output=$1 mode=gcc
    shift
    [[ ! " $* " =~ \.(cc|cpp)\  ]] || mode=g++
    echo "  clang-19 $output"
    # clang warns that it does not vectorise `simd` loops for a GPU.
    "$toolchain/clang" --driver-mode=$mode -O2 -Wall -Wextra -Werror -Wno-pass-failed -fopenmp "$@" -o "$output"
    runtime llvm19
}
