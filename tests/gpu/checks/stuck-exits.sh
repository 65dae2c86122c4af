# The exits that would otherwise hang, and the slow handlers that must not be cut short.
limit=60

cases=(stuck_exits omp_slow_handlers)

stage() {
    "$repo/tests/programs/run" --build-only --programs . --on cuda "${cases[@]}"
    runtime 12
}

check() {
    stock 12 env CUDA_DEVICE_MAX_CONNECTIONS=2 "$repo/tests/programs/run" --no-build --programs . --prefix "$prefix" \
        --timeout 12 --on cuda --jobs 8 "${cases[@]}"
}
