# What fits under GCC's plugin fits, ranks share the card, and 110% of a limit finishes by spilling.
limit=90

stage() {
    "$repo/tests/programs/run" --build-only --programs . --on cuda capacity
    compile 12 shared_card -fopenacc -pthread "$repo/tests/gpu/programs/shared_card.c"
    compile 12 spill -fopenmp "$repo/benches/programs/spill.c"
    compile 12 changing_sizes -fopenacc "$repo/benches/programs/changing_sizes.c"
}

check() {
    attempt stock 12 "$repo/tests/programs/run" --no-build --programs . --prefix "$prefix" --on cuda --verbose capacity
    try_on_gpu 12 ./shared_card
    echo "With no limit, and then with 110% of the limit mapped:"
    attempt stock 12 offmap run --device cuda -- ./spill
    attempt stock 12 offmap run --device cuda --memory-limit 2000M --spill 1G -- ./spill
    # A report times each launch, so the figures above come from runs without one.
    OFFMAP_MEMORY_LIMIT=2000M OFFMAP_SPILL=1G on_gpu 12 ./spill
    [[ $(report_value 'device["peak_reserved_bytes"] <= 2000 << 20') == True ]] || fail "the limit was exceeded"
    (($(report_value 'device["spilled_maps"]') > 0)) || fail "nothing was spilled"
    echo "Sizes that change at every step, under offmap and then under GCC's plugin:"
    attempt stock 12 offmap run --device cuda -- ./changing_sizes
    attempt stock 12 ./changing_sizes
}
