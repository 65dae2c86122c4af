//! Links an image's PTX, tuned and with the in-kernel heap, and loads it on a GPU.

use std::borrow::Cow;
use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use offmap::Error;
use offmap::backend::cuda::driver::{Handle, OUT_OF_MEMORY};
use offmap_protocol::Settings;
use offmap_ptx::{heap, tuning};

use super::api::call;
use super::gpu::Gpu;
use crate::engine::kernel::{Kernel, Module};
use crate::error::{Failure, Outcome};
use crate::gomp::{self, image::Image};

const INPUT_PTX: c_int = 1;
const ERROR_LOG: c_int = 5;
const ERROR_LOG_BYTES: c_int = 6;
const OPTIMIZATION_LEVEL: c_int = 7;
const MAX_THREADS_PER_BLOCK: c_int = 0;
const REGISTERS: c_int = 4;

/// The level that `GOMP_NVPTX_JIT` asks for, as in `-O2`.
static JIT_LEVEL: LazyLock<Option<usize>> = LazyLock::new(|| {
    let (text, mut level) = (std::env::var("GOMP_NVPTX_JIT").ok()?, None);
    for word in text.split_whitespace() {
        match word.strip_prefix("-O").map(str::parse) {
            Some(Ok(number @ 0..=4)) => level = Some(number),
            _ => {
                gomp::get().error("Error parsing GOMP_NVPTX_JIT");
                break;
            }
        }
    }
    level
});

impl Gpu {
    pub fn load(&self, image: &Image, settings: &Settings) -> Outcome<Module> {
        let untouched = |why: &Failure| {
            gomp::get().debug(format_args!("offmap: linking the image untouched: {why}"));
        };
        let edited = self.link_edited(image, settings);
        let edited = edited.and_then(|linked| linked.inspect_err(untouched).ok());
        let handle = edited.map_or_else(|| self.link(&image.objects), Ok)?;
        self.describe(image, handle).inspect_err(|_| {
            // SAFETY: nothing has been launched from the module.
            let _ = unsafe { call!(self.api.cuModuleUnload(handle)) };
        })
    }

    pub fn unload(&self, module: &Module) -> Outcome<()> {
        // SAFETY: the caller has waited for the module's work, and unloads it once.
        Ok(unsafe { call!(self.api.cuModuleUnload(module.handle)) }?)
    }

    /// Links the image with its edits, or returns `None` if none applies.
    fn link_edited(&self, image: &Image, settings: &Settings) -> Option<Outcome<Handle>> {
        let tune = |object| match settings.tuning {
            true => tuning::tune(object, self.compute_major),
            false => Cow::Borrowed(object),
        };
        let tuned: Vec<_> = image.objects.iter().copied().map(tune).collect();
        let changed = tuned.iter().filter(|o| matches!(o, Cow::Owned(_))).count();
        gomp::get().debug(format_args!(
            "offmap: tuned {changed} of the image's objects"
        ));
        let objects: Vec<&[u8]> = tuned.iter().map(AsRef::as_ref).collect();
        let with_heap = (settings.heap).then(|| heap::link_in(&objects, self.compute_major));
        match with_heap.flatten() {
            Some(objects) => Some(self.link(&objects)),
            None => (changed > 0).then(|| self.link(&objects)),
        }
    }

    fn link(&self, objects: &[impl AsRef<[u8]>]) -> Outcome<Handle> {
        let (mut log, level) = (vec![0_u8; 4096], JIT_LEVEL.unwrap_or(0));
        let mut options = [ERROR_LOG, ERROR_LOG_BYTES, OPTIMIZATION_LEVEL];
        let mut values = [log.as_mut_ptr() as usize, log.len() - 1, level];
        let count = if JIT_LEVEL.is_some() { 3 } else { 2 };
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the options and the log outlive the linker, the texts end in NUL, and the linked
        // code is loaded before the linker that owns it is destroyed.
        let linked = (|| unsafe {
            let (mut state, mut code, mut size, mut module) = (0, null(), 0, 0);
            call!(self.api.cuLinkCreate_v2(count, options, values, &mut state))?;
            scopeguard::defer!(drop(call!(self.api.cuLinkDestroy(state))));
            for text in objects.iter().map(AsRef::as_ref) {
                let (add, start, len) = (self.api.cuLinkAddData_v2, text.as_ptr(), text.len());
                let add = || {
                    add(
                        state,
                        INPUT_PTX,
                        start,
                        len,
                        null(),
                        0,
                        null_mut(),
                        null_mut(),
                    )
                };
                self.call("cuLinkAddData_v2", add)?;
            }
            call!(self.api.cuLinkComplete(state, &mut code, &mut size))?;
            call!(self.api.cuModuleLoadData(&mut module, code)).map(|()| module)
        })();
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        linked.map_err(|error| match &*log.to_string_lossy() {
            "" => error.into(),
            log => Failure::Refused(format!("Link error log {log}\n{error}")),
        })
    }

    fn function_attribute(&self, function: Handle, which: c_int) -> Outcome<u32> {
        let mut value = 0;
        // SAFETY: the driver writes one integer.
        unsafe { call!(self.api.cuFuncGetAttribute(&mut value, which, function)) }?;
        Ok(value as u32)
    }

    /// Finds the image's kernels and variables in its loaded module, and sets its runtime's globals.
    fn describe(&self, image: &Image, handle: Handle) -> Outcome<Module> {
        let lacks = |what, name| Failure::Refused(format!("the image lacks its {what} {name:?}"));
        let mut module = Module::default();
        (module.key, module.handle) = (image.key, handle);
        let order = Arc::default();
        for &(name, dims) in &image.kernels {
            let function = self.function(handle, name)?;
            let function = function.ok_or_else(|| lacks("kernel", name))?;
            module.kernels.push(Kernel {
                registers: self.function_attribute(function, REGISTERS)?.max(1),
                max_threads: self.function_attribute(function, MAX_THREADS_PER_BLOCK)?,
                ..Kernel::new(name, dims, function, &order)
            });
        }
        for &name in &image.variables {
            let variable = self.global(handle, name)?;
            (module.variables).push(variable.ok_or_else(|| lacks("variable", name))?);
        }
        let icvs = self.global(handle, gomp::get().release.icv_variable)?;
        module.icvs = icvs.unwrap_or_default();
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
