//! Edits an image's PTX, loads it on a GPU, and finds what is in it.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use offmap::Error;
use offmap::backend::cuda::driver::{Handle, OUT_OF_MEMORY};
use offmap_protocol::Settings;
use offmap_ptx::lanes::Region;
use offmap_ptx::memory::{self, StackSizes};
use offmap_ptx::{Edits, heap, watch};

use super::api::call;
use super::gpu::Gpu;
use crate::engine::kernel::{Kernel, Module};
use crate::error::{Failure, Outcome};
use crate::gomp::{self, image::Image};

const MAX_THREADS_PER_BLOCK: c_int = 0;
const REGISTERS: c_int = 4;

impl Gpu {
    pub fn load(&self, image: &Image, settings: &Settings) -> Outcome<Module> {
        let untouched = |why: &Failure| {
            gomp::get().debug(format_args!("offmap: linking the image untouched: {why}"));
        };
        let edits = Edits {
            compute_major: self.compute_major,
            lanes: settings.lanes,
            tuning: settings.tuning,
            heap: settings.heap,
        };
        let mut edited = offmap_ptx::edit(&image.objects, edits);
        let mut stacks = StackSizes::measure(&edited.objects, settings.kernel_stack);
        memory::add_alarms(&mut edited.objects, &stacks, settings.heap);
        if settings.check {
            watch::instrument_all(&mut edited.objects);
        }
        let tuned = edited.tuned;
        gomp::get().debug(format_args!("offmap: tuned {tuned} of the image's objects"));
        let linked = edited.is_changed().then(|| self.link(&edited.objects));
        let handle = match linked.and_then(|linked| linked.inspect_err(untouched).ok()) {
            Some(handle) => handle,
            None => {
                stacks = StackSizes::measure(&image.objects, settings.kernel_stack);
                edited.regions.retain(|region| !region.is_spread());
                self.link(&image.objects)?
            }
        };
        let module = self.describe(image, handle, &stacks);
        module
            .and_then(|module| self.with_lanes(module, edited.regions))
            .inspect_err(|_| {
                // SAFETY: nothing has been launched from the module.
                let _ = unsafe { call!(self.api.cuModuleUnload(handle)) };
            })
    }

    pub fn unload(&self, module: &Module) -> Outcome<()> {
        // SAFETY: the caller has waited for the module's work, and unloads it once.
        Ok(unsafe { call!(self.api.cuModuleUnload(module.handle)) }?)
    }

    fn function_attribute(&self, function: Handle, which: c_int) -> Outcome<u32> {
        let mut value = 0;
        // SAFETY: the driver writes one integer.
        unsafe { call!(self.api.cuFuncGetAttribute(&mut value, which, function)) }?;
        Ok(value as u32)
    }

    /// Finds the image's kernels and variables in its loaded module, and sets its runtime's globals.
    fn describe(&self, image: &Image, handle: Handle, stacks: &StackSizes) -> Outcome<Module> {
        let lacks = |what, name| Failure::Refused(format!("the image lacks its {what} {name:?}"));
        let mut module = Module::default();
        (module.key, module.handle) = (image.key, handle);
        module.stack_bytes = stacks.unproved;
        let order = Arc::default();
        for &(name, dims) in &image.kernels {
            let function = self.function(handle, name)?;
            let function = function.ok_or_else(|| lacks("kernel", name))?;
            module.kernels.push(Kernel {
                registers: self.function_attribute(function, REGISTERS)?.max(1),
                max_threads: self.function_attribute(function, MAX_THREADS_PER_BLOCK)?,
                stack_bytes: stacks.of(&name.to_string_lossy()),
                ..Kernel::new(name, dims, function, &order)
            });
        }
        for &name in &image.variables {
            let variable = self.global(handle, name)?;
            (module.variables).push(variable.ok_or_else(|| lacks("variable", name))?);
        }
        let icvs = self.global(handle, gomp::get().release.icv_variable)?;
        module.icvs = icvs.unwrap_or_default();
        self.connect_alarms(handle)?;
        if let Some(tick) = self.global(handle, c"__nvptx_clocktick")? {
            self.initialise(tick, &(1e-3 / f64::from(self.clock_khz)).to_ne_bytes())?;
        }
        if let Some(global) = self.global(handle, heap::HANDLE)?
            && let Some(arena) = self.arena()?
        {
            self.initialise(global, &heap::handle(arena, self.multiprocessors))?;
        }
        Ok(module)
    }

    /// Tells each kernel what became of its region.
    fn with_lanes(&self, mut module: Module, regions: Vec<Region>) -> Outcome<Module> {
        let named = |region: Region| (region.kernel.clone().into_bytes(), region);
        let regions: HashMap<_, _> = regions.into_iter().map(named).collect();
        for kernel in &mut module.kernels {
            if let Some(region) = regions.get(kernel.symbol.to_bytes()) {
                kernel.one_lane = region.one_lane().map(ToString::to_string);
                if region.is_spread() {
                    kernel.spread_blocks = Some(self.spread_blocks(kernel)?);
                    kernel.stack_bytes = 0;
                }
            }
        }
        Ok(module)
    }

    /// The arena that all images share. Without room for it, they use the driver's heap alone.
    /// libgomp loads one image at a time.
    fn arena(&self) -> Outcome<Option<u64>> {
        let mut arena = self.arena.load(Ordering::Acquire);
        if arena == 0 {
            let bytes = heap::arena_bytes(self.multiprocessors) as usize;
            arena = match self.alloc(bytes) {
                Err(Error::Driver { code, .. }) if code == OUT_OF_MEMORY => return Ok(None),
                allocated => allocated?,
            };
            self.arena.store(arena, Ordering::Release);
            let flags = heap::bytes_to_clear(self.multiprocessors) as usize;
            let stream = self.side_stream;
            // SAFETY: these bytes start the arena. `initialise` waits for the stream next.
            unsafe { call!(self.driver.cuMemsetD8Async(arena, 0, flags, stream)) }?;
        }
        Ok(Some(arena))
    }
}
