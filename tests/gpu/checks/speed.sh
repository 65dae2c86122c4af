# The table of GCC's plugin, offmap, LLVM and the bare driver. $CHECK_ARGS goes to benches/compare.
limit=400

stage() {
    local sources=$repo/benches/programs program
    for program in acc_costs idle idle_queues mixed_sizes changing_sizes; do compile 12 $program -fopenacc "$sources/$program.c"; done
    for program in omp_costs.c omp_loops.c nowait_chain.c cg.c temporaries.c finite_volume.cpp; do
        compile 12 "${program%.*}" -fopenmp "$sources/$program" -lm -foffload-options=-lm
        compile_llvm "${program%.*}-llvm" "$sources/$program" -lm
    done
    compile 12 conduction -fopenmp "$sources/conduction.f90" -foffload-options="-lm -latomic"
    compile 12 stencil -fopenacc "$sources/stencil.f90"
    compile 12 one_region_acc -fopenacc "$sources/one_region.c"
    compile 12 one_region_omp -fopenmp "$sources/one_region.c"
    compile 12 dot_acc -fopenacc "$sources/dot.c"
    compile 12 dot_omp -fopenmp "$sources/dot.c"
    compile_cuda 12 capi_alloc -pthread -I "$prefix/include" "$sources/capi_alloc.c" -L "$prefix/lib" -loffmap -lcuda
}

check() {
    local files=(--json "$results/speed.json" --markdown "$results/speed.md" --svg "$results/speed.svg")
    # A comparison of two builds is only printed.
    [[ $CHECK_ARGS != *--against* ]] || files=()
    "$repo/benches/compare" --programs . --prefix "$prefix" --libgomp "$runtimes/12" --llvm "$runtimes/llvm19" "${files[@]}" $CHECK_ARGS
}
