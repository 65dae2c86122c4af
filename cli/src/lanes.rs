//! What `offmap doctor` says about the lanes that a program's OpenMP regions will use.

use std::path::Path;

use offmap_protocol::kernel_name;
use offmap_ptx::lanes::{self, Region};

/// A count of the regions in the file itself that will be spread, and a line for each of the others.
pub fn describe(program: &Path) -> Vec<String> {
    let file = std::fs::read(program).unwrap_or_default();
    let regions = lanes::survey(&offmap_ptx::objects_in(&file));
    let spread = regions.iter().filter(|region| region.is_spread()).count();
    let total = regions.len();
    let count = format!(
        "{spread} of {total} OpenMP regions will be spread over the lanes of an NVIDIA GPU"
    );
    let explain = |region: &Region| {
        let (name, why) = (kernel_name(&region.kernel), region.refusal.as_ref()?);
        Some(match region.has_simd {
            true => format!("{name} uses the lanes only in its `simd` loops: it {why}"),
            false => format!("{name} stays on one lane: it {why}"),
        })
    };
    let count = (total > 0).then_some(count);
    count
        .into_iter()
        .chain(regions.iter().filter_map(explain))
        .collect()
}
