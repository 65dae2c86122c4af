# Source lines, the profile's advice, a stopped run and NVTX.
limit=60

applications=(cg stencil temporaries)

stage() {
    local places=$repo/tests/command/places programs=$repo/benches/programs
    compile 12 profile -g -fopenacc "$places/profile.c"
    compile 16 profile-16 -g -fopenacc "$places/profile.c"
    compile 12 not_present -g -fopenacc "$places/not_present.F90"
    compile 12 cg -g -fopenmp "$programs/cg.c" -lm
    compile 12 stencil -g -fopenacc "$programs/stencil.f90"
    compile 12 temporaries -g -fopenmp "$programs/temporaries.c" -lm
}

# Usage: says STATUS PATTERN VERSION OPTIONS... PROGRAM ARGUMENTS...
says() {
    local output verdict=0
    output=$(expect_status "$1" stock "$3" offmap run --device cuda "${@:4}" 2>&1) || verdict=1
    echo "$output"
    grep -Eq "$2" <<<"$output" && return $verdict
}

# The kernels' times are read from events, which the process takes with it.
killed() {
    expect_status 143 stock 12 offmap run --device cuda --report "$report" --trace killed.json ./profile stopped 15 &&
        [ "$(report_value 'device["incomplete"] and device["kernels"][0]["timed_launches"] == 40')" = True ] &&
        [ "$(grep -c '"cat":"kernel".*profile.c:' killed.json)" = 40 ]
}

ranges() {
    command -v nsys >/dev/null || { echo "Nsight Systems is not installed"; return; }
    stock 12 nsys profile --trace nvtx --sample none --stats true -o ranges offmap run --device cuda ./profile wasteful >ranges.txt &&
        grep -E ' 40 .*wasteful \[region 0\]' ranges.txt
}

check() {
    local name
    for name in "${applications[@]}"; do
        attempt says 0 " at .*$name\.(c|f90):[0-9]+" 12 --report - "./$name" >"$name.log" &
    done
    attempt says 0 'profile.c:[0-9]+ in wasteful uploads unchanged bytes' 12 --report - ./profile wasteful >wasteful.log &
    attempt says 0 'profile.c:[0-9]+ in queues serialises the queues' 16 --report - ./profile-16 serialised >serialised.log &
    attempt says 1 'holds it: .*profile.c:[0-9]+ in mistaken' 16 --check ./profile-16 overlaps >overlaps.log &
    attempt says 1 'ended the program at .*not_present.F90:(9|10) in ocean::pressure' 12 --check ./not_present >absent.log &
    attempt says 1 'blocks from .*profile.c:[0-9]+ in exchange_halo' 12 --check --memory-limit 24M ./profile leaks >leaks.log &
    attempt killed >killed.log &
    attempt ranges >ranges.log &
    wait
    cat ./*.log
}
