# Sourced by what builds the optional features. Needs $repo; sets $double, $forwarder and $features.

forwarder=$("$repo/tests/hip/build")
double=$("$repo/tests/double/build")
features=${double%/*}/features

# cust links any lib64/libcuda.so, and the double has the driver's soname.
mkdir -p "$features/lib64"
ln -sf "$double/libcuda.so" "$features/lib64/libcuda.so"
export CUDA_LIBRARY_PATH=$features HIP_PATH=/usr

# Usage: build_features FOLDER
# Builds the conformance suite and the GPU examples with every feature, and copies them to FOLDER.
build_features() {
    local built example
    built=$(cd "$repo" && cargo build --quiet --locked --package offmap --features cudarc,cust,hip \
        --test conformance --example cust_axpy --example cudarc_overlap --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
    strip -o "$1/conformance" "$(grep /conformance- <<<"$built")"
    for example in cust_axpy cudarc_overlap; do
        strip -o "$1/$example" "$(grep "/$example\$" <<<"$built")"
    done
}
