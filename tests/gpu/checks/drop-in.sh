# GCC 12's and 16's unedited plugin-nvptx.c, built with the drop-in, pass the layer's cases.
limit=240
. "$repo/tests/gpu/lib/plugin_cases.sh"

stage() {
    for version in 12 16; do stage_plugin_cases $version nvptx; done
}

check() { run_plugin_cases drop-in 12 16; }
