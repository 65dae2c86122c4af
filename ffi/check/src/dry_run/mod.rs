//! Dry runs, which show what a kernel on the host device does with memory.
//!
//! Such a kernel is ordinary machine code with no instrumentation. So before it runs, it is run once
//! more in a throw-away copy of the process, where device memory is protected and each fault is an
//! observation. The program itself keeps its signal handlers, its page protections and its data, and
//! nothing that goes wrong in the copy can harm it.
//!
//! A dry run costs a fork and the kernel's own time, and it is cut short after two seconds of
//! processor time.

mod accesses;
mod child;
mod cpu;
mod log;
mod mapping;
mod pages;
mod pointers;

pub use self::accesses::accesses;
pub use self::pages::forbid_writes;
pub use self::pointers::{Followed, Outcome, pointers};

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::sync::atomic::Ordering::Relaxed;

    use super::mapping::Words;
    use super::*;
    use crate::ranges::Ranges;

    fn range_of(words: &[std::sync::atomic::AtomicU64]) -> std::ops::Range<u64> {
        words.as_ptr_range().start as u64..words.as_ptr_range().end as u64
    }

    #[test]
    fn accesses_are_seen_and_have_no_effect() {
        let device = Words::private(1 << 20).unwrap();
        let (input, output) = device.split_at(1 << 19);
        let kernel = || {
            let value = input[7].load(Relaxed) + 1.5_f64.to_bits();
            output[1..].iter().for_each(|to| to.store(value, Relaxed));
        };
        // SAFETY: the memory is a mapping of its own.
        let seen = unsafe { accesses(&range_of(&device).into(), &[], &kernel) }.unwrap();
        let read: Ranges = seen.reads.within(range_of(input)).collect();
        let seventh = range_of(&input[7..]).start;
        assert_eq!(read, (seventh..seventh + 1).into());
        let written = range_of(&output[1..]);
        assert_eq!(seen.writes.ends(), Some([written.start, written.end - 1]));
        assert_eq!((output[1].load(Relaxed), seen.crash), (0, None));
    }

    #[test]
    fn threads_that_only_read_are_not_taken_for_writers() {
        let device = Words::private(1 << 18).unwrap();
        let words = &*device;
        let read_all = || words.iter().for_each(|word| _ = word.load(Relaxed));
        let kernel = || {
            std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(read_all)));
        };
        // SAFETY: the memory is a mapping of its own.
        let seen = unsafe { accesses(&range_of(&device).into(), &[], &kernel) }.unwrap();
        assert_eq!(seen.writes, Ranges::default());
    }

    #[test]
    fn only_a_pointer_that_is_followed_counts() {
        let (device, host) = (Words::private(512).unwrap(), Words::private(512).unwrap());
        device[3].store(range_of(&host[16..]).start, Relaxed);
        device[5].store(range_of(&host).start, Relaxed);
        let run = |kernel: &dyn Fn()| {
            let (device, host) = (range_of(&device).into(), range_of(&host).into());
            // SAFETY: the memory is a mapping of its own.
            unsafe { pointers(&device, &host, &|_| false, kernel) }.unwrap()
        };
        let pointer = || black_box(device[3].load(Relaxed)) as *const u64;
        assert!(matches!(run(&|| _ = pointer()), Outcome::Finished));
        // SAFETY: the pointer leads into `host`, or else this is the child, where it may crash.
        let Outcome::Followed(followed) = run(&|| _ = unsafe { pointer().add(2).read_volatile() })
        else {
            panic!("the pointer was missed");
        };
        assert_eq!(followed.address, range_of(&host[18..]).start);
        assert_eq!(followed.stored_at, range_of(&device[3..]).start);
    }
}
