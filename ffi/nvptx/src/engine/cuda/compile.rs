//! Has the driver compile and link PTX.
//!
//! The driver's linker compiles one object after another, which takes seconds, but it keeps the result
//! for each in a cache on disk. So before an image's first link, threads compile the objects side by
//! side, each into a linker that is then thrown away, and the real link finds them all in the cache.
//! One large object still takes as long as before. Without a cache there is only the real link.

use std::cmp::Reverse;
use std::ffi::{CStr, c_int};
use std::io::IsTerminal;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use offmap::backend::cuda::driver::Handle;

use super::api::call;
use super::gpu::Gpu;
use super::jit_cache::Slot;
use crate::error::{Failure, Outcome, warn};
use crate::gomp;
use crate::sys::helpers;
use crate::sys::lock::Mutex;

const INPUT_PTX: c_int = 1;
const ERROR_LOG: c_int = 5;
const ERROR_LOG_BYTES: c_int = 6;
const OPTIMIZATION_LEVEL: c_int = 7;

/// More threads gain nothing, because a few large objects take most of the time.
const MOST_THREADS: usize = 8;
/// A link that takes longer than this says on a terminal what it is doing.
const QUIET_FOR: Duration = Duration::from_secs(2);
/// How long to wait for another process that is compiling the same image. It may have been stopped.
const LONGEST_TURN: Duration = Duration::from_secs(60);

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

struct Progress {
    started: Instant,
    has_spoken: bool,
}

impl Progress {
    fn show(&mut self, activity: &str) {
        if !self.has_spoken && self.started.elapsed() > QUIET_FOR {
            self.has_spoken = true;
            std::io::stderr().is_terminal().then(|| warn(activity));
        }
    }
}

impl Gpu {
    /// Has the driver load its compiler now, by linking an empty object. An error is left for a real
    /// link to meet.
    pub fn load_compiler(&self) {
        let _ = self.with_linker(|linker| {
            self.add(linker, b".version 6.0\n.target sm_30\n.address_size 64\n\0")?;
            // SAFETY: the driver writes one address and one size.
            unsafe { call!(self.api.cuLinkComplete(linker, &mut null(), &mut 0)) }
        });
    }

    /// Links `objects`, which end in a NUL, and loads the result.
    pub(super) fn link(&self, objects: &[impl AsRef<[u8]>]) -> Outcome<Handle> {
        let objects: Vec<&[u8]> = objects.iter().map(AsRef::as_ref).collect();
        let (started, has_spoken) = (Instant::now(), false);
        let mut progress = Progress {
            started,
            has_spoken,
        };
        let slot = Slot::open((&objects, &self.name, &self.driver_version, *JIT_LEVEL));
        let activity = match slot {
            Some(_) => {
                "compiling the program's kernels for this GPU; later runs will find them cached"
            }
            None => {
                "compiling the program's kernels for this GPU; with a CUDA_CACHE_PATH that can be \
                     written, only the first run would"
            }
        };
        let mut slot = slot.filter(|slot| !slot.was_linked());
        if let Some(slot) = &slot {
            while !slot.try_lock() && !slot.was_linked() && started.elapsed() < LONGEST_TURN {
                progress.show("waiting for another process to compile the program's kernels");
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        slot.take_if(|slot| slot.was_linked());
        if slot.is_some() {
            self.fill_cache(&objects, || progress.show(activity));
        }
        scopeguard::defer!(slot.iter().for_each(Slot::note_linked));
        self.with_linker(|linker| {
            for object in objects {
                progress.show(activity);
                self.add(linker, object)?;
            }
            let (mut code, mut size, mut module) = (null(), 0, 0);
            // SAFETY: the linked code is loaded before the linker that owns it is destroyed.
            unsafe {
                call!(self.api.cuLinkComplete(linker, &mut code, &mut size))?;
                call!(self.api.cuModuleLoadData(&mut module, code)).map(|()| module)
            }
        })
    }

    /// Compiles the objects side by side, the largest first. The real link meets any error again.
    fn fill_cache(&self, objects: &[&[u8]], meanwhile: impl FnMut()) {
        let mut objects = objects.to_vec();
        objects.sort_by_key(|object| Reverse(object.len()));
        let left: Mutex<_> = Mutex::new(objects.into_iter());
        let next = || left.lock().next();
        let compile = || {
            while let Some(object) = next() {
                let _ = self.with_linker(|linker| self.add(linker, object));
            }
        };
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        helpers::run(cpus.min(MOST_THREADS), compile, meanwhile);
    }

    /// Calls `link` with a new linker, and adds the linker's log to an error.
    fn with_linker<T>(&self, link: impl FnOnce(Handle) -> offmap::Result<T>) -> Outcome<T> {
        let (mut log, level) = (vec![0_u8; 4096], JIT_LEVEL.unwrap_or(0));
        let mut options = [ERROR_LOG, ERROR_LOG_BYTES, OPTIMIZATION_LEVEL];
        let mut values = [log.as_mut_ptr() as usize, log.len() - 1, level];
        let count = if JIT_LEVEL.is_some() { 3 } else { 2 };
        let (options, values, mut state) = (options.as_mut_ptr(), values.as_mut_ptr(), 0);
        // SAFETY: the options and the log outlive the linker.
        unsafe { call!(self.api.cuLinkCreate_v2(count, options, values, &mut state)) }?;
        let linked = link(state);
        // SAFETY: nothing uses the linker afterwards.
        let _ = unsafe { call!(self.api.cuLinkDestroy(state)) };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        linked.map_err(|error| match &*log.to_string_lossy() {
            "" => error.into(),
            log => Failure::Refused(format!("Link error log {log}\n{error}")),
        })
    }

    fn add(&self, linker: Handle, object: &[u8]) -> offmap::Result<()> {
        let (add, text, len) = (self.api.cuLinkAddData_v2, object.as_ptr(), object.len());
        let (name, options, values) = (null(), null_mut(), null_mut());
        // SAFETY: the linker is alive, and the text ends in a NUL.
        let add = || unsafe { add(linker, INPUT_PTX, text, len, name, 0, options, values) };
        self.call("cuLinkAddData_v2", add)
    }
}
