# 204 seeded random endings.
limit=90

stage() {
    "$repo/tests/endings/build"
    runtime 12
}

check() {
    command_limit=60
    # One connection to the GPU makes a process start three times as fast.
    local run=(stock 12 env CUDA_DEVICE_MAX_CONNECTIONS=1 OMP_WAIT_POLICY=passive offmap run --device cuda --)
    for model in openacc openmp; do
        # A run that ends early would never leave the driver's cache with the linked images. Seed 4 does.
        attempt "${run[@]}" ./$model 4 1 1 700
        attempt "${run[@]}" ./$model 0 102 12 700
    done
}
