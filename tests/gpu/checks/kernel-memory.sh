# Stacks follow the kernels' frames, and a stack or a heap that runs out is named with its setting.
limit=60

stage() {
    local version sources=$repo/tests/gpu/programs
    for version in 12 16; do
        compile $version frame-$version -fopenmp -DLARGE_FRAME "$sources/kernel_stack.c"
        compile $version unbounded-$version -fopenmp "$sources/kernel_stack.c"
        compile $version columns-$version -fopenacc "$sources/columns.f90"
    done
}

# Usage: runs_out WHAT VERSION COMMAND...
runs_out() {
    local what=$1 output status=0
    output=$(stock "$2" offmap run --device cuda -- "${@:3}" 2>&1) || status=$?
    echo "${*:3}: status $status:$output"
    [ $status = 1 ] && grep -q "a kernel's $what of .*--kernel-$what" <<<"$output"
}

check() {
    local version
    for version in 12 16; do
        try_on_gpu $version ./frame-$version &
        OFFMAP_KERNEL_STACK=128K attempt runs_out stack $version ./frame-$version &
        try_on_gpu $version ./unbounded-$version recursion 5 &
        attempt runs_out stack $version ./unbounded-$version recursion 9 &
        attempt runs_out stack $version ./unbounded-$version alloca 200 &
        OFFMAP_KERNEL_STACK=256K try_on_gpu $version ./unbounded-$version alloca 200 &
        attempt runs_out heap $version ./columns-$version 500 &
        OFFMAP_KERNEL_HEAP=512M try_on_gpu $version ./columns-$version 500 &
        wait
    done
}
