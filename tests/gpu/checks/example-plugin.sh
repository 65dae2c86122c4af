# The hand-written plugin in examples/plugin passes the layer's cases.
limit=150
. "$repo/tests/gpu/lib/plugin_cases.sh"

stage() { stage_plugin_cases 12 example; }

check() { run_plugin_cases example 12; }
