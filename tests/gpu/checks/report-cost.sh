# --report slows the three small applications by at most 25%. Nothing else may use the GPU.
limit=40

stage() {
    local programs=$repo/benches/programs
    compile 12 cg -g -fopenmp "$programs/cg.c" -lm
    compile 12 stencil -g -fopenacc "$programs/stencil.f90"
    compile 12 temporaries -g -fopenmp "$programs/temporaries.c" -lm
}

# The best of three runs with a report against the best of three without, taken in turns.
cost() {
    for _ in 1 2 3; do
        stock 12 offmap run --device cuda "./$1"
        stock 12 offmap run --device cuda --report "$results/$1.json" "./$1"
    done | awk '
        { on = 1 - NR % 2; if (!best[on] || $2 < best[on]) best[on] = $2; name = $1 }
        END {
            printf "%-20s %8.3f ms, %8.3f ms with a report: %+.1f%%\n", name, best[0], best[1], 100 * (best[1] / best[0] - 1)
            exit NR != 6 || best[1] > 1.25 * best[0]
        }' | tee -a "$results/report-cost.txt"
}

check() {
    local name
    for name in cg stencil temporaries; do
        attempt cost "$name"
    done
}
