//! Launches of OpenMP target regions.

mod lanes;
mod turns;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use offmap::{Stream, Ticket};

pub use self::lanes::Lanes;
use self::turns::Shape;
pub use self::turns::Turns;
use crate::accelerator::Accelerator;
use crate::construct::{self, Prepared};
use crate::engine::{Kernel, Kind, Launch};
use crate::failure::Outcome;
use crate::geometry::Request;
use crate::{exit, gomp};

/// Each OpenMP thread's soft stack.
pub const STACK_BYTES: u64 = 128 << 10;

/// How long `--check` holds back a `nowait` region. A plugin is not told when the program waits.
const HELD_FOR: Duration = Duration::from_millis(5);

/// A target region as libgomp hands it over.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub kernel: &'a Kernel,
    /// The device address of its arguments.
    pub variables: u64,
    pub request: Request,
}

impl Accelerator {
    /// Runs a region and waits for it.
    pub fn run(&self, region: Region) -> Outcome<()> {
        if self.has_reverse_offload() {
            return self.run_and_serve(region);
        }
        let run = || {
            let seat = self.lanes.seat(&self.device)?;
            let prepared = self.submit_region(region, seat.stream())?;
            self.finish_construct(&prepared, region.kernel, seat.stream())
        };
        self.waited(run())
    }

    /// Starts a `nowait` region, and tells libgomp when it has ended.
    ///
    /// # Safety
    ///
    /// `task` is libgomp's token for this region.
    pub unsafe fn start_region(self: &Arc<Self>, region: Region, task: usize) -> Outcome<()> {
        if self.has_reverse_offload() {
            self.run_and_serve(region)?;
            // SAFETY: by this function's contract.
            unsafe { gomp::get().complete_task(task) };
            return Ok(());
        }
        let (accelerator, has_data) = (self.clone(), region.variables != 0);
        let complete = move |result: offmap::Result<()>| {
            match result {
                Ok(()) => drop(accelerator.engine.flush_output()),
                Err(_) if has_data => accelerator
                    .lanes
                    .nowait_faulted
                    .store(true, Ordering::Release),
                // With nothing to unmap, the plugin will not see whether the program waits.
                Err(_) if exit::has_begun() => {}
                Err(fault) => drop(accelerator.waited::<()>(Err(fault.into()))),
            }
            // SAFETY: by this function's contract; the closure runs at most once.
            unsafe { gomp::get().complete_task(task) };
        };
        let start = || {
            // Later regions and copies may use these mappings, and do not follow this lane.
            construct::send_held()?;
            let seat = self.lanes.seat(&self.device)?;
            if self.is_strict() {
                let due = Instant::now() + HELD_FOR;
                let hold =
                    move || std::thread::sleep(due.saturating_duration_since(Instant::now()));
                seat.stream().begin()?.run(hold)?;
            }
            self.submit_region(region, seat.stream())?;
            self.observe_nowait(seat.number(), region.kernel, region.variables);
            Ok(Arc::new(seat))
        };
        let seat = self.waited(start())?;
        let held = seat.clone();
        Ok(seat.stream().notify(move |result| {
            drop(held);
            complete(result);
        })?)
    }

    pub fn submit_region(&self, region: Region, stream: &Stream) -> Outcome<Prepared> {
        let Region {
            kernel,
            variables,
            request,
        } = region;
        let mut prepared = self.prepare(variables, 0)?;
        self.wait_for_queues()?;
        if self.engine.kind() == Kind::Cuda {
            stream.wait_for(&self.sync.stream())?;
        }
        self.send_prepared(&mut prepared, stream, None)?;
        let resident = |threads| self.engine.resident_blocks(kernel, threads);
        let (teams, threads) = request.choose(kernel.max_threads, resident);
        gomp::get().debug(format_args!(
            "  GOMP_OFFLOAD_run: kernel {}: launch [(teams: {teams}), 1, 1] \
             [(lanes: 32), (threads: {threads}), 1]",
            kernel.symbol.to_string_lossy()
        ));
        let launch = |stacks, earlier: &[Ticket]| {
            let mut operation = stream.begin()?;
            earlier
                .iter()
                .try_for_each(|ticket| operation.after(ticket))?;
            operation.label(&kernel.label);
            let thread_limit = request.threads.max(0) as u32;
            let launch = Launch::OpenMp {
                teams,
                threads,
                thread_limit,
                variables,
                stacks,
            };
            self.launch((stream, 0), &mut operation, kernel, launch)?;
            Outcome::Ok(operation.finish())
        };
        if self.engine.kind() == Kind::Host {
            return launch(0, &[]).map(|_| prepared);
        }
        let shape = Shape::of(request, teams, threads);
        let in_turn = |stacks| kernel.turns.take(shape, |earlier| launch(stacks, earlier));
        let bytes = u64::from(teams * threads) * STACK_BYTES;
        self.lanes.with_stacks(stream, bytes, in_turn)?;
        Ok(prepared)
    }
}
