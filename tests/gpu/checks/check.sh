# --check names each mistake, and finds none in correct programs.
limit=40

# libgomp 12 leaves an OpenACC kernel's arguments to the plugin, and later releases upload them.
under_16=('mistakes_acc/*' 'openacc_fortran/*' 'openmp/*')

build() {
    "$repo/tests/gpu/toolchain/provide" compiler "$1" g++ gfortran
    python3 -B "$repo/tests/check/findings.py" --gcc "$1" --programs "$work/check-$1" "${@:2}"
    cp -a "$work/check-$1" "$1"
    runtime "$1"
}

stage() {
    build 12 '*'
    build 16 "${under_16[@]}"
}

findings() {
    stock "$1" python3 -B "$repo/tests/check/findings.py" --on cuda --no-build --programs "$@"
}

check() {
    export OFFMAP_PREFIX=$prefix
    command_limit=35
    attempt findings 12 &
    attempt findings 16 "${under_16[@]}" &
    wait
}
