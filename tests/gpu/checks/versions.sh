# The workloads and exit cases under libgomp 13 to 17, and built by GCC 12 under libgomp 16.
limit=200

# Each is COMPILER:LIBGOMP. $CHECK_ARGS can name fewer.
pairs=(14:14 16:16 12:16 13:13 15:15 17:17)

stage() {
    local pair gcc
    for pair in "${pairs[@]}"; do
        gcc=${pair%:*}
        compile "$gcc" "acc_costs-$gcc" -fopenacc "$repo/benches/programs/acc_costs.c"
        compile "$gcc" "omp_costs-$gcc" -fopenmp "$repo/benches/programs/omp_costs.c"
        "$repo/tests/programs/run" --build-only --gcc "$gcc" --programs "$work/exits-$gcc" --on cuda acc_exits
        cp -a "$work/exits-$gcc" .
        runtime "${pair#*:}"
    done
}

exit_cases() {
    local pair=$1
    shift
    attempt stock "${pair#*:}" "$repo/tests/programs/run" --no-build --on cuda --prefix "$prefix" \
        --programs "exits-${pair%:*}" --jobs 8 "$@"
}

check() {
    local pair command_limit=60
    [ -z "$CHECK_ARGS" ] || pairs=($CHECK_ARGS)
    for pair in "${pairs[@]}"; do
        try_on_gpu "${pair#*:}" "./acc_costs-${pair%:*}" &
        try_on_gpu "${pair#*:}" "./omp_costs-${pair%:*}" &
    done
    wait
    for pair in "${pairs[@]}"; do exit_cases "$pair" acc_exits --skip 'acc_exits/*minute*'; done
    # These keep the GPU busy until the deadline, which would hold the other cases past theirs.
    for pair in "${pairs[@]}"; do exit_cases "$pair" 'acc_exits/*minute*' & done
}
