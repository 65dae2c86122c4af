//! The in-kernel heap.
//!
//! GCC's device runtime calls `malloc` in every team of every parallel region, and the driver's is
//! slow. `heap.ptx` and `malloc.ptx` put a cache of fixed slots in front of it. The driver still gets
//! whatever does not fit, and the calls of SIMT lanes and of OpenACC kernels. All the images on a
//! device share one arena, so one may free another's blocks.
//!
//! An arena holds the flags of every class, and then the slots of every class.

mod rewrite;

use std::ffi::CStr;

pub use rewrite::link_in;

/// The module global that [`handle`] fills. While it is zero, every call goes to the driver.
pub const HANDLE: &CStr = c"__offmap_heap";

struct Class {
    slot_bytes: u32,
    slots_per_multiprocessor: u32,
}

impl Class {
    const fn new(slot_bytes: u32, slots_per_multiprocessor: u32) -> Self {
        Self {
            slot_bytes,
            slots_per_multiprocessor,
        }
    }

    fn slots(&self, multiprocessors: u32) -> u32 {
        self.slots_per_multiprocessor * multiprocessors.clamp(1, MOST_MULTIPROCESSORS)
    }

    fn flag_bytes(&self, multiprocessors: u32) -> u64 {
        u64::from(self.slots(multiprocessors)) * size_of::<u32>() as u64
    }

    fn bytes(&self, multiprocessors: u32) -> u64 {
        u64::from(self.slots(multiprocessors)) * u64::from(self.slot_bytes)
    }
}

/// A team of T threads takes about 1000 + 232 T bytes, and a multiprocessor runs at most 32 teams
/// and 64 such threads. Each class has room to spare for that, so that probes end early.
const CLASSES: [Class; 4] = [
    // Tasks, task groups and ICVs.
    Class::new(256, 96),
    // Teams of up to 4 threads.
    Class::new(2048, 44),
    // Teams of up to 8, the default.
    Class::new(3072, 24),
    // Teams of up to 32.
    Class::new(8448, 8),
];

/// Keeps each class under 4 GiB, so that the device finds a slot's number in 32 bits.
const MOST_MULTIPROCESSORS: u32 = 4096;

/// Slots start on a cache line, and share none.
const LINE: u64 = 128;

/// The size of a device's arena.
pub fn arena_bytes(multiprocessors: u32) -> u64 {
    let slots = CLASSES.iter().map(|class| class.bytes(multiprocessors));
    bytes_to_clear(multiprocessors) + slots.sum::<u64>()
}

/// How much of the start of a new arena must be zeroed before a kernel uses it.
pub fn bytes_to_clear(multiprocessors: u32) -> u64 {
    let flags = CLASSES.iter().map(|c| c.flag_bytes(multiprocessors));
    flags.sum::<u64>().next_multiple_of(LINE)
}

/// The contents of [`HANDLE`] for the arena at device address `arena`, a multiple of 16.
pub fn handle(arena: u64, multiprocessors: u32) -> Vec<u8> {
    let mut flags = arena;
    let mut slots = arena + bytes_to_clear(multiprocessors);
    let mut bytes = Vec::new();
    for class in &CLASSES {
        bytes.extend(slots.to_le_bytes());
        bytes.extend(flags.to_le_bytes());
        bytes.extend(class.slot_bytes.to_le_bytes());
        bytes.extend(class.slots(multiprocessors).to_le_bytes());
        flags += class.flag_bytes(multiprocessors);
        slots += class.bytes(multiprocessors);
    }
    bytes.extend([0; 24]);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(record: &[u8], at: usize, bytes: usize) -> u64 {
        let field = record[at..at + bytes].iter().rev();
        field.fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    #[test]
    fn the_handle_fills_the_global_that_the_device_code_declares() {
        let name = HANDLE.to_string_lossy();
        let declaration = format!(".u64 {name}[{}];", handle(0, 1).len() / 8);
        assert!(include_str!("heap.ptx").contains(&declaration));
    }

    #[test]
    fn flags_and_slots_tile_the_arena() {
        const ARENA: u64 = 0x7f00_0000_0000;
        for multiprocessors in [0, 1, 5, 132, u32::MAX] {
            let handle = handle(ARENA, multiprocessors);
            let (classes, end) = handle.split_at(CLASSES.len() * 24);
            assert_eq!(end, [0; 24]);
            let cleared = ARENA + bytes_to_clear(multiprocessors);
            let (mut flags, mut slots) = (ARENA, cleared);
            for class in classes.chunks(24) {
                let (slot_bytes, count) = (field(class, 16, 4), field(class, 20, 4));
                assert_eq!((field(class, 0, 8), field(class, 8, 8)), (slots, flags));
                assert_eq!((slots % LINE, slot_bytes % LINE), (0, 0));
                assert!((1..1 << 32).contains(&(slot_bytes * count)));
                flags += 4 * count;
                slots += slot_bytes * count;
            }
            assert!(flags <= cleared);
            assert_eq!(slots, ARENA + arena_bytes(multiprocessors));
        }
    }

    #[test]
    fn every_resident_team_has_a_slot() {
        for threads in 1..=32 {
            // GCC 12 and 16, with the 8 bytes that newlib adds.
            for bytes in [992 + 224 * threads, 984 + 232 * threads] {
                let class = CLASSES.iter().find(|class| bytes <= class.slot_bytes);
                let slots = class.map_or(0, |class| class.slots_per_multiprocessor);
                assert!(slots > (64 / threads).min(32), "{threads} threads");
            }
        }
    }
}
