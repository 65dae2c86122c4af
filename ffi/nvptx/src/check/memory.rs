//! The checker's own reads and writes of device memory, which no report counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use offmap::Device;
use offmap_check::Memory;

use crate::engine::Engine;

pub struct DeviceMemory {
    pub device: Device,
    pub engine: Arc<Engine>,
    /// This is set when the device begins to close.
    pub is_closed: AtomicBool,
}

impl DeviceMemory {
    fn is_usable(&self) -> bool {
        !self.is_closed.load(Ordering::Acquire) && self.device.fault().is_none()
    }
}

impl Memory for DeviceMemory {
    unsafe fn read(&self, from: u64, to: &mut [u8]) -> bool {
        let Some(gpu) = self.engine.gpu() else {
            // SAFETY: by this function's contract. The pool keeps a freed block mapped until the
            // kernels that were running have ended, and others' blocks are read only by kernels' threads.
            let copy = || unsafe { std::ptr::copy(from as *const u8, to.as_mut_ptr(), to.len()) };
            return self.is_usable().then(copy).is_some();
        };
        self.is_usable() && gpu.read(from, to).is_ok()
    }

    unsafe fn write(&self, to: u64, from: &[u8]) -> bool {
        let Some(gpu) = self.engine.gpu() else {
            // SAFETY: by this function's contract.
            let copy = || unsafe { std::ptr::copy(from.as_ptr(), to as *mut u8, from.len()) };
            return self.is_usable().then(copy).is_some();
        };
        // SAFETY: by this function's contract.
        self.is_usable() && unsafe { gpu.write(to, from) }.is_ok()
    }

    fn is_in_pool(&self, address: u64) -> bool {
        self.device.owns(address)
    }
}
