//! How the command and the plugins recognise what GCC has built.

use std::ffi::CStr;

/// For each release of libgomp, newest first, a symbol that it was the first to export, and the
/// symbol's version.
pub const LIBGOMP_MARKERS: [(u32, &CStr, &CStr); 6] = [
    (17, c"omp_get_supported_teams_dim", c"OMP_6.1"),
    (16, c"omp_target_memset", c"GOMP_6.0.1"),
    (15, c"GOMP_interop", c"GOMP_5.1.3"),
    (14, c"GOMP_target_map_indirect_ptr", c"GOMP_5.1.2"),
    (13, c"GOMP_PLUGIN_target_rev", c"GOMP_PLUGIN_1.4"),
    (12, c"GOMP_teams4", c"GOMP_5.1"),
];

/// One of these stands in every image for NVIDIA GPUs.
pub const PTX_MARKERS: [&[u8]; 2] = [b".target sm_", b".target\tsm_"];
