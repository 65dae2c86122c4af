//! Loaded images, their kernels, and the description of one launch.

use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use offmap_places::Site;
use offmap_ptx::watch::Facts;

use super::order::RegionOrder;
use crate::gomp::geometry::{Dims, Occupancy};
use crate::sys::lock::Mutex;

/// A kernel of a loaded image. libgomp holds a pointer to it until the image is unloaded.
#[derive(Default)]
pub struct Kernel {
    pub symbol: CString,
    /// The name that messages and reports give it.
    pub label: Arc<str>,
    /// The dimensions that the compiler fixed.
    pub dims: Dims,
    pub max_threads: u32,
    /// The size of each OpenMP thread's soft stack, which GCC's code uses in place of the GPU's own.
    /// It is 0 if the kernel has none, as on the host device.
    pub stack_bytes: u64,
    /// For a region that is spread over the lanes, the blocks that it is launched with.
    pub spread_blocks: Option<u32>,
    /// For a region that could not be spread and has no `simd` loop either, the reason.
    pub one_lane: Option<String>,
    /// Whether its latest synchronous region ended soon.
    pub was_brief: AtomicBool,
    /// All the kernels of an image share this.
    pub order: Arc<RegionOrder>,
    /// Under `--check`, what its code may do.
    pub facts: Facts,
    /// Under `--check` on a GPU, the global that makes it record its accesses.
    pub watch_table: Option<u64>,
    /// A `CUfunction`, or the address of the host version.
    pub(super) function: usize,
    /// The address of the host version, if sites are taken.
    pub(super) host_function: usize,
    pub(super) registers: u32,
    /// The last occupancy found, after the limit on threads that it was found for.
    pub(super) occupancy: Mutex<Option<(u32, Occupancy)>>,
}

impl Kernel {
    pub(super) fn new(name: &CStr, dims: Dims, function: usize, order: &Arc<RegionOrder>) -> Self {
        Self {
            symbol: name.into(),
            label: offmap_protocol::kernel_name(&name.to_string_lossy()).into(),
            dims,
            max_threads: 1024,
            order: order.clone(),
            function,
            ..Self::default()
        }
    }

    /// The directive of a `target` region, for when libgomp launches it from some other call.
    pub fn site(&self) -> Site {
        Site::of_region(self.host_function)
    }
}

/// A loaded image.
#[derive(Default)]
pub struct Module {
    /// The address by which libgomp names the image.
    pub key: usize,
    pub kernels: Vec<Kernel>,
    pub variables: Vec<Range<u64>>,
    /// Where libgomp writes the device's number and OpenMP's other internal control variables. It
    /// is empty if the image has no use for them.
    pub icvs: Range<u64>,
    /// A `CUmodule`, or 0 on the host device.
    pub handle: usize,
    /// The size of the soft stack for its constructors and destructors.
    pub stack_bytes: u64,
    /// On the host device, the cells that stand in for the pointers of `link` variables.
    pub(super) cells: Box<[AtomicU64]>,
}

impl Module {
    /// The variables that are the program's own, and not the plugin's stand-ins.
    pub fn own_variables(&self) -> impl Iterator<Item = Range<u64>> {
        let cells = self.cells.as_ptr_range();
        let cells = cells.start as u64..cells.end as u64;
        let variables = self.variables.iter().cloned();
        variables.filter(move |variable| !variable.is_empty() && !cells.contains(&variable.start))
    }
}

#[derive(Clone, Copy)]
pub enum Launch {
    /// `array` is the device address of the kernel's arguments.
    OpenAcc {
        dims: Dims,
        array: u64,
    },
    OpenMp(RegionLaunch),
}

#[derive(Clone, Copy)]
pub struct RegionLaunch {
    pub teams: u32,
    pub threads: u32,
    /// The limits that the program gave, or 0 for none.
    pub team_limit: u32,
    pub thread_limit: u32,
    /// The device addresses of the region's arguments and of its threads' soft stacks.
    pub variables: u64,
    pub stacks: u64,
}
