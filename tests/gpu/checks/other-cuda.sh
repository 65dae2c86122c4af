# Other CUDA code resets the device, captures graphs and keeps its own streams busy.
limit=60

cases=(other_cuda_code omp_other_cuda_code)

stage() {
    "$repo/tests/programs/run" --build-only --programs . --on cuda "${cases[@]}"
    runtime 12
}

check() {
    stock 12 "$repo/tests/programs/run" --no-build --programs . --prefix "$prefix" --timeout 20 \
        --on cuda --jobs 6 "${cases[@]}"
}
