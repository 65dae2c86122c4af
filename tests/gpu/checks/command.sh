# The demo, doctor, --report, --check and --trace.
limit=90

stage() {
    # For the GPU that GCC 12 targets by default, as `make demo` builds it.
    compile 12 never_waits -foffload-options=nvptx-none=-misa=sm_30 -fopenacc "$repo/examples/demo/never_waits.c"
    compile 12 pipeline -fopenacc "$repo/examples/demo/pipeline.c"
    local mistakes=$repo/examples/mistakes
    compile 12 never_waited -fopenacc "$mistakes/never_waited.cpp"
    compile 12 waited -fopenacc -DCORRECTED "$mistakes/never_waited.cpp"
    compile 12 missing_taskwait -fopenmp "$mistakes/missing_taskwait.c"
    compile 12 never_freed -fopenacc "$mistakes/never_freed.c"
    compile 12 acc_costs -fopenacc "$repo/benches/programs/acc_costs.c"
    compile 12 omp_costs -fopenmp "$repo/benches/programs/omp_costs.c"
}

# Usage: prints STATUS PATTERN COMMAND...
prints() {
    local status=$1 pattern=$2 verdict=0
    shift 2
    expect_status "$status" stock 12 "$@" >output 2>&1 || verdict=1
    cat output
    grep -Eq "$pattern" output && return $verdict
}

demo() {
    prints 0 'on cuda device 0' "$repo/examples/demo/run" - offmap . &&
        grep -Eq '[1-9][0-9]* drained, 0 abandoned' output && grep -Eq 'drained, [1-9][0-9]* abandoned' output
}

no_findings() {
    on_gpu 12 env OFFMAP_CHECK=on "$1" &&
        [ "$(report_value 'not device["unwaited"] and not device["unfreed"]["blocks"]')" = True ] &&
        [ "$(report_value 'all(k["timed_launches"] >= min(k["launches"], 16) and k["device_time_ns"] > 0 for k in device["kernels"])')" = True ]
}

trace() {
    prints 0 'main \[region 0\]' offmap run --device cuda --report - --trace "$results/pipeline.json" ./pipeline &&
        python3 "$repo/tests/command/draw_queues.py" "$results/pipeline.json" --overlap 2 \
            --title "examples/demo/pipeline.c on $(sed -n 's/.* on cuda device 0, //p' output)" >"$results/queues.svg"
}

check() {
    attempt prints 0 'regions will run on the NVIDIA GPU' offmap doctor ./never_waits
    attempt demo
    attempt trace
    attempt prints 120 'queue B was never waited for.*model::age' offmap run --check ./never_waited
    attempt prints 120 'queue A was never waited for.*main' offmap run --check ./missing_taskwait
    attempt prints 0 '3 blocks never freed' offmap run --check ./never_freed
    for program in waited acc_costs omp_costs; do
        attempt no_findings "./$program"
    done
}
