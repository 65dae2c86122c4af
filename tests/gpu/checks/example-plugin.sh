# The hand-written plugin in examples/plugin passes the layer's cases.
limit=70

stage() {
    "$repo/tests/layer/build-plugins" "$prefix" 12 . example
    "$repo/tests/programs/run" --build-only --programs . --on layer
    runtime 12
}

check() {
    command_limit=60
    stock 12 "$repo/tests/programs/run" --no-build --programs . --on layer \
        --plugin example --report on --timeout 30 --jobs 10 $CHECK_ARGS
}
