# Random and hand-written OpenMP loops give the same results with lanes on, with lanes off and on the host.
limit=70

# The release of GCC, the language and the options of each generated program. Its seed is its place here.
builds=(
    "12 c -O2" "12 c -O2 -foffload-options=nvptx-none=-misa=sm_30" "12 c -O0" "12 c -O1" "12 c -O3 -ffast-math" "12 c -Os"
    "12 cpp -O2 -g" "12 cpp -O3" "12 cpp -O1" "12 f90 -O2" "12 f90 -O1" "12 f90 -O3 -ffast-math"
    "16 c -O2" "16 c -O3" "16 cpp -O3 -ffast-math" "16 f90 -O2"
)
declare -A loops=([12]=85 [16]=78)
libraries=(-lm "-foffload-options=-lm -latomic")

stage() {
    local seed version language options
    for seed in "${!builds[@]}"; do
        read -r version language options <<<"${builds[seed]}"
        [ "$language" != f90 ] || options+=" -ffree-line-length-none -foffload-options=-lgfortran"
        "$repo/tests/lanes/generate.py" "$seed" "${loops[$version]}" "loops.$language"
        compile "$version" "random-$version-$seed" -fopenmp -w -s $options "loops.$language" "${libraries[@]}"
    done
    for options in "12 -O3" "16 -O2"; do
        read -r version options <<<"$options"
        compile "$version" "tricky-$version$options" -fopenmp -s -Wno-maybe-uninitialized "$options" "$repo/tests/lanes/tricky.c" "${libraries[@]}"
    done
    rm -f loops.* ./*.mod
}

check() {
    "$repo/tests/lanes/compare.py" "$runtimes" "$results" $((limit - 3)) random-* tricky-*
}
