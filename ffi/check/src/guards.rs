//! Guard zones, which show a write just before or after a block.
//!
//! The pool packs blocks side by side, so such a write silently damages a neighbour, and no other
//! tool can tell. Under `--check` each block lies between two zones that hold a known pattern.
//!
//! A read leaves no mark, and nor does a write that jumps over the zone. libgomp puts the variables
//! of one directive into one block, so a write from one of them into the next is not seen either.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use crate::blocks::{Block, words};
use crate::memory::Memory;

/// A zone is as large as its block, within these limits.
const USUAL: Range<u64> = 4 << 10..64 << 10;
/// Once the zones of the live blocks take this much, new blocks get the smallest.
const TOTAL: u64 = 16 << 20;
/// This keeps the data aligned as the driver would.
const SMALLEST: u64 = 256;

/// The size of each zone for a block of `bytes`, when the live blocks' zones take `in_use`.
pub fn size(bytes: u64, in_use: u64) -> u64 {
    match in_use {
        ..TOTAL => (bytes.clamp(USUAL.start, USUAL.end)).next_multiple_of(SMALLEST),
        _ => SMALLEST,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    After,
    Before,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    pub side: Side,
    /// How many bytes from the block it reaches.
    pub distance: u64,
    /// It reaches the far end of the zone, so it may go further.
    pub is_beyond: bool,
}

pub fn zone(block: &Block, side: Side) -> Range<u64> {
    match side {
        Side::After => block.used().end..block.whole().end,
        Side::Before => block.whole().start..block.data.start,
    }
}

/// What `zone` should hold. It differs between blocks, so that a loop which copies one zone to
/// another shows. As a floating-point number it is moderate, so that adding to it shows too.
fn pattern(block: &Block, zone: &Range<u64>) -> Vec<u8> {
    let digit = |place: u64| 0x81 + (block.number / place % 113) as u8;
    let mut unit = [digit(1), digit(113), 0x5a, 0xbf];
    unit.rotate_left((zone.start % 4) as usize);
    let len = (zone.end - zone.start) as usize;
    let mut pattern = unit.repeat(len.div_ceil(4));
    pattern.truncate(len);
    pattern
}

/// Fills a block's zones, and returns whether that worked.
///
/// # Safety
///
/// The block has just been allocated.
pub unsafe fn fill(block: &Block, memory: &dyn Memory) -> bool {
    [Side::Before, Side::After].into_iter().all(|side| {
        let zone = zone(block, side);
        // SAFETY: by this function's contract.
        unsafe { memory.write(zone.start, &pattern(block, &zone)) }
    })
}

/// Extends the zone after a block over the last `padding` bytes of its data.
///
/// # Safety
///
/// The block is live, and those bytes are unused.
pub unsafe fn extend(block: &Block, padding: u64, memory: &dyn Memory) {
    let more = block.data.end - padding..block.used().end;
    // SAFETY: by this function's contract.
    if unsafe { memory.write(more.start, &pattern(block, &more)) } {
        block.padding.store(padding, SeqCst);
    }
}

/// What it means that `written`, which lies in a zone of the block, was written.
pub fn damage(block: &Block, side: Side, written: Range<u64>) -> Damage {
    let zone = zone(block, side);
    let distance = match side {
        Side::After => written.end - zone.start,
        Side::Before => zone.end - written.start,
    };
    Damage {
        side,
        distance,
        is_beyond: distance + 16 > zone.end - zone.start,
    }
}

/// # Safety
///
/// As for [`Memory::read`].
pub unsafe fn examine(block: &Block, memory: &dyn Memory) -> Option<Damage> {
    [Side::After, Side::Before].into_iter().find_map(|side| {
        let zone = zone(block, side);
        let expected = pattern(block, &zone);
        let mut found = vec![0; expected.len()];
        // SAFETY: by this function's contract.
        if !unsafe { memory.read(zone.start, &mut found) } || found == expected {
            return None;
        }
        let differs = found.iter().zip(&expected).map(|(a, b)| a != b);
        let first = differs.clone().position(|differs| differs)? as u64;
        let last = differs.clone().rposition(|differs| differs)? as u64;
        let written = zone.start + first..zone.start + last + 1;
        Some(damage(block, side, written))
    })
}

/// libgomp may put a kernel's argument array in front of the variables of its directive. Kernels
/// never write to the array, so it serves as a zone before the first of those.
///
/// # Safety
///
/// As for [`Memory::read`].
pub unsafe fn examine_arguments(block: &Block, memory: &dyn Memory) -> Option<Damage> {
    let expected = block.arguments_before_variables()?;
    let mut found = vec![0; 8 * expected.len()];
    // SAFETY: by this function's contract.
    unsafe { memory.read(block.data.start, &mut found) }.then_some(())?;
    let (word, (now, before)) =
        (words(&found).zip(&expected).enumerate()).find(|(_, (a, b))| a != *b)?;
    let byte = (now ^ before)
        .to_ne_bytes()
        .iter()
        .position(|bits| *bits != 0)?;
    Some(Damage {
        side: Side::Before,
        distance: (found.len() - 8 * word - byte) as u64,
        is_beyond: false,
    })
}
