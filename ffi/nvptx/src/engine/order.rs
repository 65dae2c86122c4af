//! Keeps apart the regions of one image that would disturb each other.
//!
//! GCC's device runtime keeps the number of teams and of threads in globals of the image, which
//! every kernel writes as it starts. Regions overlap only if they write the same values.

use offmap::Ticket;
use smallvec::SmallVec;

use crate::error::Outcome;
use crate::gomp::geometry::Request;
use crate::sys::lock::Mutex;
use crate::sys::thread::poll_until;

/// The numbers of teams and threads that a region writes to those globals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchSize {
    teams: u32,
    threads: u32,
}

impl LaunchSize {
    /// Returns `None` if only the device can work the numbers out. Such a region runs alone.
    pub fn of(request: Request, teams: u32, threads: u32) -> Option<Self> {
        let is_known = request.teams == 0 || u32::try_from(request.teams) == Ok(teams);
        is_known.then_some(Self { teams, threads })
    }
}

type Tickets = SmallVec<[Ticket; 2]>;

#[derive(Default)]
struct State {
    size: Option<LaunchSize>,
    /// The regions of this size, and those of the previous size, which they all have to follow.
    current: Tickets,
    previous: Tickets,
    /// The number of regions of this size that are being launched and have no ticket yet.
    launching: usize,
}

#[derive(Default)]
pub struct RegionOrder(Mutex<State>);

impl RegionOrder {
    /// Calls `launch` with the tickets that the region has to follow. The ordering is on the device;
    /// the host waits only for another thread's call to the driver.
    pub fn launch(
        &self,
        size: Option<LaunchSize>,
        launch: impl FnOnce(&[Ticket]) -> Outcome<Ticket>,
    ) -> Outcome<Ticket> {
        let joins = |state: &State| size.is_some() && state.size == size;
        let may_start = |state: &State| joins(state) || state.launching == 0;
        let mut state = poll_until(|| Some(self.0.lock()).filter(|state| may_start(state)))?;
        if !joins(&state) {
            let current = std::mem::take(&mut state.current);
            if !current.is_empty() {
                state.previous = current;
            }
            state.size = size;
        }
        state.previous.retain(|ticket| !ticket.is_known_complete());
        state.launching += 1;
        let earlier = state.previous.clone();
        drop(state);
        scopeguard::defer!(self.0.lock().launching -= 1);
        let ticket = launch(&earlier)?;
        let current = &mut self.0.lock().current;
        if current.len() == current.capacity() {
            current.retain(|ticket| !ticket.is_known_complete());
            current.reserve(current.len());
        }
        current.push(ticket.clone());
        Ok(ticket)
    }
}
