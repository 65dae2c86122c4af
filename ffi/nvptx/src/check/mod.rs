//! Connects a device to the sanitizer of `--check`, which is the crate `offmap-check`.
//!
//! The rest of the plugin sees only the methods of [`Check`]. Without `--check`, each costs a branch.
//! They name an OpenACC queue by its number, and use 0 for synchronous work.

mod kernels;
mod leaks;
mod memory;
mod sanitizer;

use std::ops::Range;
use std::sync::Arc;

use offmap::{Device, Map, Stream};
use offmap_check::{Checker, Origin, Queue};
use offmap_places::Site;
use offmap_protocol::{Finding, Settings};

pub use self::sanitizer::Checked;
use self::sanitizer::Sanitizer;
use crate::engine::{Engine, Kernel, Module};
use crate::error::Outcome;
use crate::gomp;
use crate::sys::thread::IN_CALLBACK;

pub use offmap_check::Arguments;

/// How a kernel is launched.
#[derive(Clone, Copy)]
pub enum Mode {
    OpenAcc(u32),
    Region,
    Nowait,
    /// The kernel may need the calling thread for a reverse offload, so it cannot be waited for here.
    Served,
}

pub struct Check(Option<Sanitizer>);

fn queue(number: u32) -> Queue {
    match number {
        0 => Queue::Synchronous,
        _ => Queue::OpenAcc(number),
    }
}

fn range(start: u64, len: usize) -> Range<u64> {
    start..start.saturating_add(len as u64)
}

impl Check {
    pub fn new(
        settings: &Settings,
        device: &Device,
        engine: &Arc<Engine>,
        deliver: impl Fn(Finding) + Send + Sync + 'static,
    ) -> Self {
        Self((settings.check).then(|| Sanitizer::new(device, engine, deliver)))
    }

    #[inline]
    fn checker(&self) -> Option<&Checker> {
        self.0.as_ref().map(|sanitizer| &*sanitizer.checker)
    }

    /// Allocates a block, between guard zones if it is checked.
    #[inline]
    pub fn alloc(&self, device: &Device, bytes: u64) -> offmap::Result<Map> {
        let Some(sanitizer) = &self.0 else {
            return device.alloc_untracked(bytes);
        };
        let guard = sanitizer.checker.guard_bytes(bytes);
        let mut map = device.alloc_untracked(bytes.saturating_add(2 * guard))?;
        (map.address, map.size) = (map.address + guard, bytes);
        let origin = match offmap_places::calling_functions().first() {
            Some(caller) if !gomp::get().allocators.contains(caller) => Origin::Mapping,
            _ => Origin::Allocation,
        };
        let data = map.address..map.address + bytes;
        // SAFETY: the map has just been allocated, and `free` is called before its release.
        unsafe {
            sanitizer.poison(data.clone());
            (sanitizer.checker).allocate(data, guard, origin, Site::here());
        }
        Ok(map)
    }

    /// Whether a leak of the block that is being allocated would be GCC's, and not the program's.
    #[inline]
    pub fn is_libgomps(&self, bytes: u64) -> bool {
        self.0.is_some() && leaks::is_libgomps(bytes)
    }

    /// The block that holds `address`, without its guard zones.
    #[inline]
    pub fn block_at(&self, device: &Device, address: u64) -> Option<Map> {
        let mut map = device.find_untracked(address)?;
        if let Some(data) = self.checker().and_then(|checker| checker.data_at(address)) {
            (map.address, map.size) = (data.start, data.end - data.start);
            return data.contains(&address).then_some(map);
        }
        Some(map)
    }

    /// A live block is about to be released.
    #[inline]
    pub fn free(&self, block: Map) {
        let Some(sanitizer) = &self.0 else { return };
        let (address, site) = (block.address, Site::here());
        // A callback runs in the order of its queue, at some later call of the program's.
        if !IN_CALLBACK.get() {
            sanitizer.checker.free(address, site);
            sanitizer.kernels.catch_up(None);
        }
        sanitizer.checker.forget(address, site);
        // SAFETY: the block is live.
        unsafe { sanitizer.poison(address..address + block.size) };
    }

    pub fn load(&self, module: &Module) {
        self.0.as_ref().inspect(|sanitizer| sanitizer.load(module));
    }

    /// The image is about to be unloaded.
    pub fn unload(&self, key: usize) {
        self.0.as_ref().inspect(|sanitizer| sanitizer.unload(key));
    }

    /// An upload is about to be submitted.
    ///
    /// # Safety
    ///
    /// The host range is readable.
    #[inline]
    pub unsafe fn upload(&self, on: (&Stream, u32), host: *const u8, to: u64, len: usize) {
        if let Some(sanitizer) = &self.0 {
            let host = range(host as u64, len);
            // SAFETY: by this function's contract.
            unsafe {
                sanitizer
                    .checker
                    .upload(queue(on.1), host, to, Site::here())
            };
            sanitizer.kernels.catch_up(Some(on.0));
        }
    }

    /// A download is about to be submitted.
    #[inline]
    pub fn download(&self, on: (&Stream, u32), host: *const u8, from: u64, len: usize) {
        if let Some(sanitizer) = &self.0 {
            let host = range(host as u64, len);
            (sanitizer.checker).download(queue(on.1), host, from, Site::here());
            sanitizer.kernels.catch_up(Some(on.0));
            sanitizer.kernels.let_run(on.0);
        }
    }

    /// A copy within the device is about to be submitted, or with no source a fill.
    #[inline]
    pub fn copy(&self, on: (&Stream, u32), to: u64, from: Option<u64>, len: usize) {
        if let Some(sanitizer) = &self.0 {
            let from = from.map_or(0..0, |from| range(from, len));
            (sanitizer.checker).copy(queue(on.1), range(to, len), from, Site::here());
            sanitizer.kernels.catch_up(Some(on.0));
        }
    }

    /// Wraps the submission of a kernel to `stream`. `submit` must pass on its argument to
    /// [`Context::launch`](crate::context::Context::launch).
    #[inline]
    pub fn launch(
        &self,
        (stream, mode): (&Stream, Mode),
        kernel: &Kernel,
        arguments: Arguments,
        submit: impl FnOnce(Option<&Checked>) -> Outcome<()>,
    ) -> Outcome<Option<Checked>> {
        let Some(sanitizer) = &self.0 else {
            return submit(None).map(|()| None);
        };
        let (queue, site) = match mode {
            Mode::OpenAcc(number) => (queue(number), Site::here()),
            Mode::Region | Mode::Served => (Queue::Synchronous, Site::here()),
            Mode::Nowait => (Queue::Nowait, kernel.site()),
        };
        let checked = sanitizer.submit(queue, kernel, arguments, site);
        let may_wait = !matches!(mode, Mode::Served);
        let submit = || submit(Some(&checked));
        sanitizer.launch(&checked, stream, kernel, may_wait, submit)?;
        Ok(Some(checked))
    }

    /// Whether to answer a poll of an idle queue with "busy" this once. The directive
    /// `wait(1) async(2)` polls first, and an idle queue would count as waited for by the host.
    #[inline]
    pub fn hides_idle(&self, queue: u32) -> bool {
        let on_host = self.0.as_ref().filter(|sanitizer| sanitizer.is_on_host());
        on_host.is_some_and(|sanitizer| sanitizer.checker.is_first_poll(queue))
    }

    /// The program waits for `queue`, or has polled it and found it idle.
    #[inline]
    pub fn wait(&self, queue: u32) {
        self.checker().inspect(|checker| checker.wait(queue));
    }

    /// The program makes the queue `follower` wait for the queue `leader`.
    #[inline]
    pub fn join(&self, leader: u32, follower: u32) {
        (self.checker()).inspect(|checker| checker.join(leader, follower));
    }

    /// The program now has one of the device's CUDA streams.
    pub fn share_stream(&self) {
        self.0.as_ref().inspect(|s| s.share_stream());
    }

    /// The host device gives the program heap memory in place of page-locked memory.
    pub fn share_heap(&self) {
        self.checker().inspect(|checker| checker.share_heap());
    }

    /// The device is about to close. Unless it `is_idle`, its memory is not looked at again.
    pub fn finish(&self, is_idle: impl FnOnce() -> bool) {
        self.0.as_ref().inspect(|s| s.finish(is_idle()));
    }
}
