//! Walks a few known libraries' frames quickly, with framehop.
//!
//! libgcc's unwinder interprets the unwind tables again for every frame, which would add half again
//! to the cost of a small region. framehop remembers the rule for each return address.

use std::arch::asm;
use std::sync::{Mutex, PoisonError};

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use gimli::{BaseAddresses, EhFrameHdr, NativeEndian};

use crate::loaded::{self, Object};

/// Can step out of the frames of the objects that it was made for.
pub struct Walker {
    unwinder: UnwinderX86_64<&'static [u8]>,
    code: Vec<std::ops::Range<u64>>,
    cache: Mutex<CacheX86_64>,
}

impl Walker {
    /// # Safety
    ///
    /// The objects whose code holds `addresses` are never unloaded.
    pub unsafe fn new(addresses: &[usize]) -> Self {
        let (mut unwinder, mut code) = (UnwinderX86_64::new(), Vec::new());
        for &address in addresses {
            // SAFETY: by this function's contract.
            if let Some(module) = loaded::find_map(|object| unsafe { module(object, address) }) {
                code.push(module.avma_range());
                unwinder.add_module(module);
            }
        }
        let cache = Mutex::new(CacheX86_64::new());
        Self {
            unwinder,
            code,
            cache,
        }
    }

    /// Like [`super::find`], but the walk ends at the first frame of another object.
    #[inline(never)]
    pub fn find(&self, mut wanted: impl FnMut(usize) -> bool) -> Option<usize> {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let (ip, sp, bp): (u64, u64, u64);
        // SAFETY: this only copies three registers.
        unsafe {
            asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") ip, out("rcx") sp, out("rdx") bp, options(nomem, preserves_flags));
        }
        let mut read = |address: u64| match address >= sp {
            // SAFETY: the object's unwind table says that a caller's register is saved there.
            true => Ok(unsafe { (address as *const u64).read_volatile() }),
            false => Err(()),
        };
        let registers = UnwindRegsX86_64::new(ip, sp, bp);
        let mut frames = (self.unwinder).iter_frames(ip, registers, &mut cache, &mut read);
        loop {
            let address = frames.next().ok()??.address();
            if wanted(address as usize) {
                return Some(address as usize);
            }
            self.code.iter().find(|code| code.contains(&address))?;
        }
    }
}

/// The unwind tables of `object`, if its code holds `address`.
///
/// # Safety
///
/// Such an object is never unloaded.
unsafe fn module(object: &Object, address: usize) -> Option<Module<&'static [u8]>> {
    let wide = |range: &std::ops::Range<usize>| range.start as u64..range.end as u64;
    // SAFETY: the ranges below are in the object's constant segments, which stay mapped.
    let bytes = |range: &std::ops::Range<usize>| unsafe {
        std::slice::from_raw_parts(range.start as *const u8, range.len())
    };
    let code = object.segment_at(address)?;
    let index = object.extent(object.segments(libc::PT_GNU_EH_FRAME).next()?);
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.start as u64);
    let header = EhFrameHdr::new(bytes(&index), NativeEndian).parse(&bases, 8);
    let start = header.ok()?.eh_frame_ptr().direct().ok()? as usize;
    // Only the start of the table is recorded. The index leads to each entry in it.
    let table = start..object.segment_at(start)?.end;
    let sections = ExplicitModuleSectionInfo {
        // The other addresses are those in memory, so the module's base is the same in both views.
        base_svma: code.start as u64,
        eh_frame_hdr_svma: Some(wide(&index)),
        eh_frame_hdr: Some(bytes(&index)),
        eh_frame_svma: Some(wide(&table)),
        eh_frame: Some(bytes(&table)),
        ..Default::default()
    };
    let base = code.start as u64;
    Some(Module::new(String::new(), wide(&code), base, sections))
}
