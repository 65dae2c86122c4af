# GCC 12's and 16's unedited plugin-nvptx.c, built with the drop-in, pass the layer's cases.
limit=90

stage() {
    for version in 12 16; do
        "$repo/tests/layer/build-plugins" "$prefix" $version $version nvptx
        "$repo/tests/programs/run" --build-only --programs $version --on layer --gcc $version
        runtime $version
    done
}

check() {
    command_limit=80
    for version in 12 16; do
        attempt stock $version "$repo/tests/programs/run" --no-build --programs $version --on layer --gcc $version \
            --plugin $version/drop-in --report on --timeout 30 --jobs 6 $CHECK_ARGS &
    done
}
