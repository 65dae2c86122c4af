# The 16 ways to end in acc_exits.c, ten times each, and once with asynchronous downloads.
limit=180

stage() {
    "$repo/tests/programs/run" --build-only --programs . --on cuda acc_exits
    runtime 12
}

# Processes share the GPU by time slices, so one's deadline passes while others' kernels run.
exit_cases() {
    stock 12 "$repo/tests/programs/run" --no-build --programs . --prefix "$prefix" --timeout 25 \
        --on cuda "$@" $CHECK_ARGS
}

check() {
    command_limit=140
    local brief=(--jobs 6 acc_exits --skip 'acc_exits/*minute*') long=(--jobs 2 'acc_exits/*minute*')
    attempt exit_cases "${brief[@]}" --repeat 10
    attempt exit_cases "${long[@]}" --repeat 2
    attempt exit_cases "${brief[@]}" --under "env OFFMAP_ASYNC_DOWNLOADS=on"
    attempt exit_cases "${long[@]}" --under "env OFFMAP_ASYNC_DOWNLOADS=on"
}
