//! What a signal handler needs that depends on the processor.

use std::ffi::c_void;

/// Whether a process can have itself stopped after one instruction.
pub const CAN_STEP: bool = cfg!(target_arch = "x86_64");

/// The saved registers of the code that a signal interrupted.
pub struct Interrupted<'a>(
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))] &'a mut libc::ucontext_t,
);

impl Interrupted<'_> {
    /// # Safety
    ///
    /// `context` is the third argument of a handler that is still running.
    pub unsafe fn new(context: *mut c_void) -> Self {
        // SAFETY: by this function's contract.
        Self(unsafe { &mut *context.cast() })
    }
}

#[cfg(target_arch = "x86_64")]
impl Interrupted<'_> {
    /// The address of the next instruction.
    pub fn instruction(&self) -> u64 {
        self.0.uc_mcontext.gregs[libc::REG_RIP as usize] as u64
    }

    /// Sets whether SIGTRAP is raised after the next instruction.
    pub fn set_stepping(&mut self, is_on: bool) {
        const TRAP_FLAG: i64 = 1 << 8;
        let flags = &mut self.0.uc_mcontext.gregs[libc::REG_EFL as usize];
        *flags = *flags & !TRAP_FLAG | if is_on { TRAP_FLAG } else { 0 };
    }
}

/// On other processors, findings name the region but not the statement.
#[cfg(not(target_arch = "x86_64"))]
impl Interrupted<'_> {
    pub fn instruction(&self) -> u64 {
        0
    }

    pub fn set_stepping(&mut self, _: bool) {}
}
