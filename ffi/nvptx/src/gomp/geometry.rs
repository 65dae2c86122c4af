//! How many blocks and threads a kernel gets. The choices are the same as in GCC's plugin,
//! because programs can observe them.

use crate::error::{Failure, Outcome};

pub const WARP: u32 = 32;
/// A vector longer than a warp needs a barrier for each worker, and one of the 16 is taken.
const WORKER_BARRIERS: u32 = 15;

/// An OpenACC launch's dimensions. Until they are [chosen](Self::choose), 0 leaves one open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dims {
    pub gangs: u32,
    pub workers: u32,
    pub vector: u32,
}

/// The launch that best fills the device with one kernel.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    pub blocks: u32,
    pub threads: u32,
}

impl From<[u32; 3]> for Dims {
    fn from([gangs, workers, vector]: [u32; 3]) -> Self {
        Self {
            gangs,
            workers,
            vector,
        }
    }
}

impl Dims {
    /// These dimensions, with the open ones taken from `other`.
    pub fn or(self, other: Self) -> Self {
        let first = |mine, other| if mine == 0 { other } else { mine };
        Self {
            gangs: first(self.gangs, other.gangs),
            workers: first(self.workers, other.workers),
            vector: first(self.vector, other.vector),
        }
    }

    pub fn is_chosen(self) -> bool {
        self.gangs != 0 && self.workers != 0 && self.vector != 0
    }

    /// Threads in a block; 0 while that is open.
    pub fn threads(self) -> u32 {
        self.workers.saturating_mul(self.vector)
    }

    /// Fills in the open dimensions from the user's defaults, and else from the occupancy.
    pub fn choose(self, defaults: Self, best: Occupancy) -> Self {
        let vector = if self.vector == 0 { WARP } else { self.vector };
        let most_workers = if vector > WARP {
            WORKER_BARRIERS
        } else {
            u32::MAX
        };
        self.or(defaults).or(Self {
            gangs: 2 * best.blocks * (best.threads / WARP),
            workers: (best.threads / vector).clamp(1, most_workers),
            vector,
        })
    }

    /// Refuses a launch that the kernel cannot take. Programs' tests match these openings.
    pub fn check(self, kernel: &str, max_threads: u32) -> Outcome<()> {
        let (workers, vector) = (self.workers, self.vector);
        let launch =
            || format!("'{kernel}' with num_workers = {workers} and vector_length = {vector}");
        if self.threads() > max_threads {
            return Err(Failure::Refused(format!(
                "The Nvidia accelerator has insufficient resources to launch {}; keep their \
                 product at or below {max_threads}, by clauses or by -fopenacc-dim",
                launch()
            )));
        }
        if workers > WORKER_BARRIERS && vector > WARP {
            return Err(Failure::Refused(format!(
                "The Nvidia accelerator has insufficient barrier resources to launch {}; use at \
                 most {WORKER_BARRIERS} workers or a vector length of {WARP}",
                launch()
            )));
        }
        Ok(())
    }
}

/// What an OpenMP region asks for: 0 leaves it open, and less means that only the device knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub teams: i32,
    pub threads: i32,
}

const VALUE_FOLLOWS: isize = 1 << 7;
const NUM_TEAMS: isize = 1 << 8;
const THREAD_LIMIT: isize = 2 << 8;
const VALUE_SHIFT: u32 = 16;

impl Request {
    /// Reads libgomp's list of options, which ends with a zero word.
    pub fn decode(mut words: impl Iterator<Item = isize>) -> Self {
        let mut request = Self::default();
        while let Some(word) = words.next().filter(|word| *word != 0) {
            let value = match word & VALUE_FOLLOWS {
                0 => word >> VALUE_SHIFT,
                _ => words.next().unwrap_or(0),
            };
            let value = value.clamp(-1, i32::MAX as isize) as i32;
            // The low bits name a kind of device, and only options for all kinds apply.
            match word & 0xffff & !VALUE_FOLLOWS {
                NUM_TEAMS => request.teams = value,
                THREAD_LIMIT => request.threads = value,
                _ => {}
            }
        }
        request
    }

    pub fn encode_thread_limit(limit: u32) -> isize {
        (limit as isize) << VALUE_SHIFT | THREAD_LIMIT
    }

    /// Teams, and threads in each. `resident` gives the blocks of a size that fit on the device.
    pub fn choose(self, max_threads: u32, resident: impl Fn(u32) -> u32) -> (u32, u32) {
        let given = |value: i32| u32::try_from(value).ok().filter(|value| *value > 0);
        // Each OpenMP thread is a whole warp.
        let threads = given(self.threads)
            .unwrap_or(8)
            .min((max_threads / WARP).clamp(1, 32));
        let most_teams = resident(threads * WARP).max(1);
        (
            given(self.teams).unwrap_or(u32::MAX).min(most_teams),
            threads,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEST: Occupancy = Occupancy {
        blocks: 264,
        threads: 1024,
    };

    #[test]
    fn open_dimensions_come_from_the_user_and_then_from_the_occupancy() {
        let choose = |dims: [u32; 3], user: [u32; 3]| Dims::from(dims).choose(user.into(), BEST);
        assert_eq!(choose([0, 0, 0], [0; 3]), [16896, 32, 32].into());
        assert_eq!(choose([0, 0, 64], [0; 3]), [16896, 15, 64].into());
        assert_eq!(choose([0, 2, 0], [7, 9, 0]), [7, 2, 32].into());
    }

    #[test]
    fn launches_beyond_the_kernel_are_refused() {
        let check = |dims: [u32; 3]| Dims::from(dims).check("k", 1024).map_err(|e| e.to_string());
        assert_eq!(check([1, 32, 32]), Ok(()));
        assert!(
            check([1, 33, 32])
                .unwrap_err()
                .contains("insufficient resources")
        );
        assert!(
            check([1, 16, 64])
                .unwrap_err()
                .contains("insufficient barrier")
        );
    }

    #[test]
    fn options_are_read_inline_and_from_the_next_word() {
        let for_another_device = 9 << VALUE_SHIFT | NUM_TEAMS | 5;
        let words = [
            NUM_TEAMS | VALUE_FOLLOWS,
            0,
            for_another_device,
            Request::encode_thread_limit(4),
            0,
            77,
        ];
        let request = Request::decode(words.into_iter());
        assert_eq!((request.teams, request.threads), (0, 4));
        assert_eq!(request.choose(1024, |threads| 65536 / threads), (512, 4));
    }
}
