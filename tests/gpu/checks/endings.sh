# 200 seeded random endings, and the exits that would otherwise hang.
limit=90

stage() {
    "$repo/tests/endings/build"
    "$repo/tests/programs/run" --build-only --programs cases --on cuda stuck_exits
    runtime 12
}

check() {
    command_limit=60
    # One connection to the GPU makes a process start three times as fast.
    local run=(stock 12 env CUDA_DEVICE_MAX_CONNECTIONS=1 OMP_WAIT_POLICY=passive offmap run --device cuda --)
    attempt "${run[@]}" ./openacc 0 120 8 700
    # A run that ends early would never leave the driver's cache with the linked image. Seed 4 does.
    attempt "${run[@]}" ./openmp 4 1 1 700
    attempt "${run[@]}" ./openmp 0 80 8 700
    attempt stock 12 "$repo/tests/programs/run" --no-build --programs cases --prefix "$prefix" --timeout 20 \
        --on cuda --jobs 4 stuck_exits
}
