//! Chooses the launches that are watched, since watching one can take much longer than running it.

use std::collections::HashMap;
use std::time::Duration;

use offmap_places::Site;

/// For each reason, a kernel is watched until it has had this many turns or they have taken this
/// long. After that it is watched each time that its count of launches doubles.
const TURNS: u64 = 128;
const TIME: Duration = Duration::from_millis(500);

/// Why a launch might be watched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    /// It may follow a host pointer.
    Pointers,
    /// It is asynchronous, so it may yet get rivals.
    Asynchronous,
    /// It has a rival from this line. A rare pair, such as a kernel and the download for a checkpoint,
    /// is thus watched however often the kernel has run before.
    Rival(Site),
}

/// The launches and the time so far, by kernel and reason.
#[derive(Default)]
pub struct Budgets(HashMap<(usize, Reason), (u64, Duration)>);

impl Budgets {
    /// Counts a launch, and says whether to watch it.
    pub fn admits(&mut self, kernel: usize, reason: Reason) -> bool {
        let (launches, spent) = self.0.entry((kernel, reason)).or_default();
        *launches += 1;
        *launches <= TURNS && *spent < TIME || launches.is_power_of_two()
    }

    pub fn charge(&mut self, kernel: usize, reasons: &[Reason], time: Duration) {
        for &reason in reasons {
            self.0.entry((kernel, reason)).or_default().1 += time;
        }
    }
}
