# The conformance suite passes on CUDA, through cust and through HIP; the examples run; allocation beside cudarc's.
limit=100

stage() {
    . "$repo/tests/features/common.sh"
    build_features "$PWD"
    cp "$forwarder"/libamdhip64.so.* .
    # These two print times, so they are optimised.
    local file
    for file in $(cd "$repo" && cargo build --quiet --locked --release --features cudarc --example cudarc_overlap \
        --bench cudarc --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'); do
        case ${file##*/} in
        cudarc_overlap) strip -o cudarc_overlap "$file" ;;
        cudarc-*) strip -o cudarc_allocation "$file" ;;
        esac
    done
}

check() {
    export LD_LIBRARY_PATH=$PWD:$LD_LIBRARY_PATH
    attempt timeout 20 ./cust_axpy
    attempt timeout 20 ./cudarc_overlap
    attempt timeout 20 ./cudarc_allocation
    for backend in cuda cust hip; do
        attempt env OFFMAP_TEST_REQUIRE=$backend timeout 25 ./conformance "$backend::"
    done
}
