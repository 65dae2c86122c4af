//! Walks the calling thread's stack.

#[cfg(target_arch = "x86_64")]
mod cached;
mod plain;

#[cfg(target_arch = "x86_64")]
pub use self::cached::Walker;
pub use self::plain::find;

/// Other processors take libgcc's unwinder for every walk.
#[cfg(not(target_arch = "x86_64"))]
pub struct Walker;

#[cfg(not(target_arch = "x86_64"))]
impl Walker {
    pub unsafe fn new(_: &[usize]) -> Self {
        Self
    }

    pub fn find(&self, wanted: impl FnMut(usize) -> bool) -> Option<usize> {
        find(wanted)
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[inline(never)]
    fn nested(depth: usize, innermost: &mut dyn FnMut()) {
        let frame = black_box([0u8; 100]);
        match depth {
            0 => innermost(),
            _ => nested(depth - 1, innermost),
        }
        black_box(frame);
    }

    #[test]
    fn both_unwinders_see_the_same_callers() {
        // SAFETY: the test's own program is never unloaded.
        let walker = unsafe { Walker::new(&[nested as *const () as usize]) };
        // The second round uses what the first has cached.
        for _ in 0..2 {
            let (mut plain, mut cached) = (Vec::new(), Vec::new());
            nested(6, &mut || {
                find(|address| (plain.push(address), false).1);
                walker.find(|address| (cached.push(address), false).1);
            });
            // The cached walk ends in libc, and then repeats the plain one.
            assert!(cached.len() > plain.len() + 6);
            // They differ in their own frames, so compare from the first of the recursive calls.
            let recursion = |frames: &[usize]| frames.windows(2).position(|w| w[0] == w[1]);
            let [plain, cached] =
                [plain, cached].map(|f| f[recursion(&f).unwrap()..][..8].to_vec());
            assert_eq!(plain, cached);
        }
    }
}
