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
        --on stock --on cuda "${llvm[@]}" --jobs 12 --timeout 8 --junit "$results/junit.xml" $CHECK_ARGS |
        sed '1s/ stock / GCC 12/; 1s/ cuda  / offmap/; 1s/ llvm-19/ LLVM 19/' | tee "$results/table.md" || true
    grep -q '^| Passed' "$results/table.md" || fail "there is no table"
    # docs/portable-suite.md explains the one exception.
    awk -F' *[|] *' '$2 ~ /\// && $2 != "omp_handlers/static_destructor_runs_after_fini" && $4 != "pass" { print; bad = 1 }
        END { exit bad }' "$results/table.md" || fail "offmap did not pass the cases above"
}
