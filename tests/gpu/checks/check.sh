# --check names each mistake, and finds none in correct programs.
limit=40

# Few processes a second can start a GPU, so these are the cases that depend most on one.
under_12=(
    missing_join'*' missing_depend'*' update_before_wait past_the_end before_the_start never_freed
    mistakes_acc/{halves,upload,frees,declared,both,runs_on}'*' correct_acc/{both_only,halves,alternate,chunks,both_count}'*'
    openmp/{both_reduce,threads,array_is,region_after,one_past,one_before}'*'
)
# libgomp 12 leaves an OpenACC kernel's arguments to the plugin, and later releases upload them.
under_16=(openacc_fortran/{both_read,halo,one_routine,one_column}'*')

build() {
    "$repo/tests/gpu/toolchain/provide" compiler "$1" g++ gfortran
    python3 -B "$repo/tests/check/findings.py" --gcc "$1" --programs "$work/check-$1" "${@:2}"
    cp -a "$work/check-$1" "$1"
    runtime "$1"
}

stage() {
    build 12 "${under_12[@]}"
    build 16 "${under_16[@]}"
}

findings() {
    stock "$1" python3 -B "$repo/tests/check/findings.py" --on cuda --no-build --programs "$@"
}

check() {
    export OFFMAP_PREFIX=$prefix
    attempt findings 12 "${under_12[@]}" &
    attempt findings 16 "${under_16[@]}" &
    wait
}
