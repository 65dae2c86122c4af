//! Explains a fault by the memory that ran out inside a kernel just before it.
//!
//! The kernels say so in two words of page-locked host memory, which all of a GPU's images share.
//! `offmap_ptx::memory` has their side.

use std::sync::atomic::{AtomicU64, Ordering};

use offmap::Error;
use offmap::backend::cuda::driver::Handle;
use offmap_protocol::Bytes;
use offmap_ptx::memory::ALARMS;

use super::api::call;
use super::gpu::Gpu;
use crate::error::Outcome;

/// The size of the driver's heap, unless it is set.
const DEFAULT_HEAP_BYTES: u64 = 8 << 20;

/// The sizes of a stack that has overflowed and of a request that `malloc` has refused, or zeroes.
type Words = [AtomicU64; 2];

impl Gpu {
    /// Sizes the heap that `malloc` uses inside kernels. No such kernel may have run.
    pub(super) fn size_heap(&self, bytes: u64) -> Outcome<()> {
        const MALLOC_HEAP_SIZE: i32 = 2;
        // SAFETY: this takes no pointer.
        unsafe { call!(self.api.cuCtxSetLimit(MALLOC_HEAP_SIZE, bytes as usize)) }.map_err(|why| {
            let size = Bytes(bytes);
            format!("cannot give kernels the heap of {size} that --kernel-heap asks for: {why}")
                .into()
        })
    }

    /// Gives a module the address of the words, if it has a use for them and there is room.
    /// libgomp loads one image at a time.
    pub(super) fn connect_alarms(&self, module: Handle) -> Outcome<()> {
        const MAPPED_TO_DEVICE: u32 = 2;
        let Some(global) = self.global(module, ALARMS)? else {
            return Ok(());
        };
        let mut words = self.alarms.load(Ordering::Acquire);
        if words.is_null() {
            words = self.alloc_pinned(size_of::<Words>(), MAPPED_TO_DEVICE)?;
            if words.is_null() {
                return Ok(());
            }
            // SAFETY: the driver has given that many aligned bytes.
            unsafe { words.cast::<Words>().write(Words::default()) };
            self.alarms.store(words, Ordering::Release);
        }
        self.initialise(global, &(words as u64).to_ne_bytes())
    }

    /// What ran out before `fault`, and the setting that would help. `heap` is the heap's set size.
    pub fn explain(&self, fault: &Error, heap: Option<u64>) -> Option<String> {
        // These are the faults of a kernel. After the others, the context and its memory may be gone.
        let is_kernels = matches!(
            fault,
            Error::Fault {
                code: 700 | 710 | 714..=719,
                ..
            }
        );
        let words = self.alarms.load(Ordering::Acquire).cast::<Words>();
        // SAFETY: only `close` frees the words, and a device that has faulted is never closed.
        let words = unsafe { words.as_ref() }.filter(|_| is_kernels)?;
        match words.each_ref().map(|word| word.load(Ordering::Acquire)) {
            [0, 0] => None,
            [0, request] => Some(format!(
                "a kernel's heap of {} ran out before the fault, at a request for {}; Fortran's \
                 automatic arrays come from that heap. Set a larger --kernel-heap (OFFMAP_KERNEL_HEAP)",
                Bytes(heap.unwrap_or(DEFAULT_HEAP_BYTES)),
                Bytes(request),
            )),
            [stack, _] => Some(format!(
                "a kernel's stack of {} overflowed, and the kernel was stopped before it could \
                 damage other memory. Set a larger --kernel-stack (OFFMAP_KERNEL_STACK)",
                Bytes(stack),
            )),
        }
    }
}
