//! Walks a few known libraries' frames quickly.
//!
//! libgcc's unwinder interprets the unwind tables again for every frame, which would add half again
//! to the cost of a small region. Here gimli reads the rule for each return address once.

use std::arch::asm;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext,
    UnwindSection, X86_64,
};
use rustc_hash::FxHashMap;

use super::plain;
use crate::loaded::{self, Object};

/// Can step out of the frames of the objects that it was made for.
pub struct Walker {
    tables: Vec<Table>,
    /// By return address. `None` is a frame of another object, or one that has no such rule.
    rules: Mutex<FxHashMap<usize, Option<Rule>>>,
}

/// An object's code, and its sections `.eh_frame_hdr` and `.eh_frame`.
struct Table {
    code: Range<usize>,
    index: &'static [u8],
    entries: &'static [u8],
}

/// How to step out of a frame. Its caller's `rsp` lies just above the return address.
#[derive(Clone, Copy)]
struct Rule {
    /// The caller's `rsp` is this much more than `rbp`, or else than `rsp`.
    offset: isize,
    is_from_bp: bool,
    /// Where the caller's `rbp` is saved, counted from the caller's `rsp`.
    saved_bp: Option<isize>,
}

impl Walker {
    /// # Safety
    ///
    /// The objects whose code holds `addresses` are never unloaded.
    pub unsafe fn new(addresses: &[usize]) -> Self {
        // SAFETY: by this function's contract.
        let table = |&address| loaded::find_map(|object| unsafe { Table::new(object, address) });
        Self {
            tables: addresses.iter().filter_map(table).collect(),
            rules: Mutex::default(),
        }
    }

    /// Like [`plain::find`], to which it leaves any walk that meets a frame with no rule.
    #[inline(never)]
    pub fn find(&self, mut wanted: impl FnMut(usize) -> bool) -> Option<usize> {
        let mut rules = self.rules.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut ip, mut sp, mut bp): (usize, usize, usize);
        // SAFETY: this only copies three registers.
        unsafe {
            asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") ip, out("rcx") sp, out("rdx") bp, options(nomem, preserves_flags));
        }
        // The call is the instruction before a return address.
        let read_rule = |ip: &usize| self.tables.iter().find_map(|table| table.rule(ip - 1));
        while let Some(rule) = *rules.entry(ip).or_insert_with_key(read_rule) {
            sp = if rule.is_from_bp { bp } else { sp }.wrapping_add_signed(rule.offset);
            // SAFETY: the unwind table says that a caller's register is saved there.
            let read = |at| unsafe { (sp.wrapping_add_signed(at) as *const usize).read_volatile() };
            (ip, bp) = (read(-8), rule.saved_bp.map_or(bp, read));
            if wanted(ip) {
                return Some(ip);
            }
        }
        drop(rules);
        plain::find(wanted)
    }
}

impl Table {
    /// The tables of `object`, if its code holds `address`.
    ///
    /// # Safety
    ///
    /// Such an object is never unloaded.
    unsafe fn new(object: &Object, address: usize) -> Option<Self> {
        // SAFETY: the ranges below are in the object's constant segments, which stay mapped.
        let bytes = |range: Range<usize>| unsafe {
            std::slice::from_raw_parts(range.start as *const u8, range.len())
        };
        let code = object.segment_at(address)?;
        let index = bytes(object.extent(object.segments(libc::PT_GNU_EH_FRAME).next()?));
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
        let header = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8);
        let start = header.ok()?.eh_frame_ptr().direct().ok()? as usize;
        // Only the start of the entries is recorded. The index leads to each of them.
        let entries = bytes(start..object.segment_at(start)?.end);
        Some(Self {
            code,
            index,
            entries,
        })
    }

    /// The rule for the instruction at `address`, if it has the usual form.
    #[cold]
    fn rule(&self, address: usize) -> Option<Rule> {
        self.code.contains(&address).then_some(())?;
        let bases = BaseAddresses::default()
            .set_eh_frame_hdr(self.index.as_ptr() as u64)
            .set_eh_frame(self.entries.as_ptr() as u64);
        let header = (EhFrameHdr::new(self.index, NativeEndian).parse(&bases, 8)).ok()?;
        let (entries, mut context) = (
            EhFrame::new(self.entries, NativeEndian),
            UnwindContext::new(),
        );
        let (at, cie) = (address as u64, EhFrame::cie_from_offset);
        let row =
            (header.table()?).unwind_info_for_address(&entries, &bases, &mut context, at, cie);
        let row = row.ok()?;
        let (&CfaRule::RegisterAndOffset { register, offset }, Some(RegisterRule::Offset(-8))) =
            (row.cfa(), row.register(X86_64::RA))
        else {
            return None;
        };
        let saved_bp = match row.register(X86_64::RBP) {
            None | Some(RegisterRule::SameValue) => None,
            Some(RegisterRule::Offset(offset)) => Some(offset as isize),
            _ => return None,
        };
        matches!(register, X86_64::RSP | X86_64::RBP).then_some(Rule {
            offset: offset as isize,
            is_from_bp: register == X86_64::RBP,
            saved_bp,
        })
    }
}
