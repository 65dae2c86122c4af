# The rest of the regression suite of programs that end with work outstanding.
limit=200

stage() {
    "$repo/tests/programs/run" --build-only --programs . --on cuda
    runtime 12
}

check() {
    command_limit=190
    stock 12 "$repo/tests/programs/run" --no-build --programs . --prefix "$prefix" --timeout 20 \
        --on cuda --jobs 6 --verbose --skip acc_exits $CHECK_ARGS
}
