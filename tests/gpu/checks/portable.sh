# The portable program cases under GCC's plugin, LLVM 19 and offmap, as one table. offmap must pass.
limit=90

llvm=(--name llvm-19 --cc "'$repo/tests/gpu/toolchain/clang'" --cxx "'$repo/tests/gpu/toolchain/clang' --driver-mode=g++")

stage() {
    "$repo/tests/programs/run" --build-only --programs "$work/portable" --portable --on stock "${llvm[@]}" \
        --flags=-DROUNDS_PER_MS=40000
    cp -a "$work/portable/." .
    runtime 12 llvm19
}

check() {
    command_limit=85
    # Processes start faster with one connection to the GPU. A case that hangs holds only its own job.
    CUDA_DEVICE_MAX_CONNECTIONS=1 LD_LIBRARY_PATH=$runtimes/llvm19:$LD_LIBRARY_PATH \
        stock 12 "$repo/tests/programs/run" --no-build --programs . --prefix "$prefix" --portable \
        --on stock "${llvm[@]}" --on cuda --jobs 12 --timeout 8 --junit "$results/junit.xml" $CHECK_ARGS |
        tee "$results/table.md" || true
    grep -E '<testsuite name="cuda" .*failures="0" skipped="0"' "$results/junit.xml" || fail "offmap did not pass every case"
    grep -q '^| Passed' "$results/table.md" || fail "there is no table"
}
