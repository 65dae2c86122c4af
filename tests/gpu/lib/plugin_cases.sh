# Shared by the checks that run the layer's cases on another plugin. $CHECK_ARGS goes to the runner.

# Usage: stage_plugin_cases VERSION nvptx|example
stage_plugin_cases() {
    "$repo/tests/layer/build-plugins" "$prefix" "$1" "$1" "$2"
    "$repo/tests/programs/run" --build-only --programs "$1" --on layer --gcc "$1"
    runtime "$1"
}

# Usage: run_plugin_cases drop-in|example VERSION...
# Processes share the GPU by time slices, so the cases with seconds of work run apart from the crowd.
# Those that fill the card run alone. So do those that must shut the driver down silently with a
# deadline of 0, since on a crowded GPU that takes long enough to count as stuck.
run_plugin_cases() {
    local plugin=$1 long=('acc_exits/running' 'acc_exits/*minute*' 'acc_exits/copyout_to_dead_frame' 'acc_exits/backlog')
    local alone=(capacity memory_pressure acc_exits/scratch_outruns_memory
        abandon/abandon_with_nothing_active_is_silent libraries/dlclose_waits_for_running_work)
    shift
    command_limit=120
    # Processes start faster with few connections to the GPU.
    export CUDA_DEVICE_MAX_CONNECTIONS=2
    side_by_side() {
        for version in $versions; do
            attempt stock "$version" "$repo/tests/programs/run" --no-build --programs "$version" --on layer \
                --gcc "$version" --plugin "$version/$plugin" --report on --timeout 30 "$@" $CHECK_ARGS &
        done
        wait
    }
    local versions=$*
    side_by_side --jobs $((4 / $#)) "${long[@]}"
    side_by_side --jobs $((10 / $#)) "${long[@]/#/--skip=}" "${alone[@]/#/--skip=}"
    for versions; do side_by_side "${alone[@]}"; done
}
