//! Launches on a GPU, and how many threads a kernel can have there.

use std::ffi::c_int;
use std::ptr::null_mut;

use offmap::Operation;
use offmap::backend::cuda::driver::Handle;
use offmap_ptx::lanes::WARPS_PER_BLOCK;

use super::gpu::Gpu;
use crate::engine::kernel::{Kernel, Launch};
use crate::gomp::geometry::{Occupancy, WARP};

impl Gpu {
    pub fn occupancy(&self, kernel: &Kernel, limit: u32) -> offmap::Result<Occupancy> {
        if let Some((_, known)) = kernel.occupancy.lock().filter(|known| known.0 == limit) {
            return Ok(known);
        }
        let (mut blocks, mut threads, most) = (0, 0, limit.min(u16::MAX.into()) as c_int);
        let (best, function) = (self.api.cuOccupancyMaxPotentialBlockSize, kernel.function);
        // SAFETY: the driver writes two integers, and the function's module is loaded.
        let ask = || unsafe { best(&mut blocks, &mut threads, function, 0, 0, most) };
        self.call("cuOccupancyMaxPotentialBlockSize", ask)?;
        let (blocks, threads) = (blocks as u32, threads as u32);
        *kernel.occupancy.lock() = Some((limit, Occupancy { blocks, threads }));
        Ok(Occupancy { blocks, threads })
    }

    pub fn resident_blocks(&self, kernel: &Kernel, threads: u32) -> u32 {
        self.registers_per_multiprocessor / (kernel.registers * threads) * self.multiprocessors
    }

    /// The blocks of a spread kernel that fit on the GPU at once. Each has a fixed part of the work,
    /// so a few more would take twice as long.
    pub fn spread_blocks(&self, kernel: &Kernel) -> offmap::Result<u32> {
        let size = WARP * WARPS_PER_BLOCK;
        let best = self.occupancy(kernel, size)?;
        let threads = best.blocks / self.multiprocessors * best.threads;
        Ok((threads / size).max(1) * self.multiprocessors)
    }

    pub fn launch(&self, on: &Operation, kernel: &Kernel, launch: Launch) -> offmap::Result<()> {
        let (size, shared, words) = match launch {
            Launch::OpenAcc { dims, array } => {
                ([dims.gangs, dims.vector, dims.workers], 0, [array, 0, 0])
            }
            Launch::OpenMp(region) if kernel.spread_blocks.is_some() => {
                let limit = |given| {
                    if given == 0 {
                        u64::MAX
                    } else {
                        u64::from(given)
                    }
                };
                let words = [
                    region.variables,
                    limit(region.team_limit),
                    limit(region.thread_limit),
                ];
                ([region.teams, WARP, region.threads], 0, words)
            }
            Launch::OpenMp(region) => {
                let words = [region.variables, region.stacks, kernel.stack_bytes];
                (
                    [region.teams, WARP, region.threads],
                    self.shared_bytes,
                    words,
                )
            }
        };
        // SAFETY: the kernels take these words or the first of them, and the memory that they
        // name outlives the operation.
        unsafe { self.launch_function(on, kernel.function, size, shared, words) }
    }

    /// Launches `blocks` blocks of `x` by `y` threads, with `shared` bytes of dynamic shared memory.
    ///
    /// # Safety
    ///
    /// The function's parameters are `words`, or the first few of them. The memory that they name
    /// outlives the operation.
    pub unsafe fn launch_function(
        &self,
        operation: &Operation,
        function: Handle,
        [blocks, x, y]: [u32; 3],
        shared: u32,
        mut words: [u64; 3],
    ) -> offmap::Result<()> {
        let mut places = words.each_mut().map(|to| std::ptr::from_mut(to).cast());
        let (launch, on) = (self.api.cuLaunchKernel, operation.raw().0);
        let (places, extra) = (places.as_mut_ptr(), null_mut());
        // SAFETY: by this function's contract.
        self.call("cuLaunchKernel", || unsafe {
            launch(function, blocks, 1, 1, x, y, 1, shared, on, places, extra)
        })
    }
}
