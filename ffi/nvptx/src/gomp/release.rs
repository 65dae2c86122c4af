//! Which libgomp has loaded the plugin, and everything that differs between its releases.

use std::ffi::CStr;

use offmap_protocol::LIBGOMP_MARKERS;

/// What a major release of GCC's libgomp does.
#[derive(Clone, Copy)]
pub struct Release {
    /// The number that libgomp requires of `GOMP_OFFLOAD_version`.
    pub interface_version: u32,
    /// Whether `get_num_devices` is told what the program requires.
    pub passes_requirements: bool,
    /// Whether the entry points that start a kernel take a session.
    pub has_sessions: bool,
    /// Whether libgomp uploads an OpenACC kernel's argument array itself.
    pub uploads_arguments: bool,
    /// The image's global through which libgomp gives a device its number and other settings.
    pub icv_variable: &'static CStr,
    /// Whether `load_image` is given a place for the table of reverse offload.
    pub has_reverse_offload: bool,
    /// Whether `load_image` is given the host's indirect functions.
    pub has_indirect_functions: bool,
    /// Whether libgomp stops mapping data once a plugin accepts `unified_shared_memory`.
    pub can_share_memory: bool,
    /// Whether OpenMP kernels get dynamic shared memory for low-latency allocation.
    pub has_low_latency_pool: bool,
}

/// The global in which an image of GCC 12 looks for its device's number. Later libgomps do not set it.
pub const DEVICE_NUMBER: &CStr = c"__gomp_device_num";
const ICVS: &CStr = c"__gomp_additional_icvs";

/// The newest symbol version of each family in the newest known release. A later release may change
/// the interface and keep its number, as 15 and 16 did, so only a newer symbol version shows
/// that it is unknown.
const NEWEST_VERSIONS: [&str; 5] = [
    "GOMP_6.0.2",
    "GOMP_PLUGIN_1.4",
    "OMP_6.1",
    "GOACC_2.5",
    "OACC_2.6.1",
];

/// Splits `GOMP_5.1.2` into its family and its numbers.
fn split_version(version: &str) -> Option<(&str, Vec<u32>)> {
    let (family, numbers) = version.rsplit_once('_')?;
    let numbers = numbers.split('.').map(|number| number.parse().ok());
    Some((family, numbers.collect::<Option<_>>()?))
}

fn is_too_new(version: &str) -> bool {
    let mut newest = NEWEST_VERSIONS.into_iter().filter_map(split_version);
    split_version(version)
        .is_some_and(|(family, numbers)| newest.any(|known| known.0 == family && known.1 < numbers))
}

impl Release {
    /// The newest release whose marker `exports` finds, in a library whose dynamic string table
    /// holds `names`.
    pub fn detect(
        exports: impl Fn(&CStr, &CStr) -> bool,
        names: &[String],
    ) -> Result<Self, String> {
        let refuse =
            |what: &str| format!("this libgomp is {what}; this offmap serves GCC 12 to 17");
        if let Some(version) = names.iter().find(|name| is_too_new(name)) {
            return Err(refuse(&format!("newer than GCC 17's (it has {version})")));
        }
        let found = LIBGOMP_MARKERS
            .iter()
            .find(|(_, name, version)| exports(name, version));
        let found = found.map(|(release, ..)| Self::new(*release));
        found.ok_or_else(|| refuse("older than GCC 12's"))
    }

    fn new(major: u32) -> Self {
        Self {
            interface_version: if major >= 17 { 4 } else { (major - 11).min(3) },
            passes_requirements: (13..=16).contains(&major),
            has_sessions: major >= 17,
            uploads_arguments: major >= 13,
            icv_variable: if major >= 13 { ICVS } else { DEVICE_NUMBER },
            has_reverse_offload: major >= 13,
            has_indirect_functions: major >= 14,
            can_share_memory: major >= 15,
            has_low_latency_pool: major >= 14,
        }
    }
}
