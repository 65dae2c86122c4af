//! Launches of OpenMP target regions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use offmap::{Stream, Ticket};
use offmap_ptx::lanes::WARPS_PER_BLOCK;
use offmap_ptx::memory::GCC_STACK_BYTES;

use super::brief::BriefRegions;
use super::nowait;
use super::reverse::Reverse;
use super::soft_stacks::SoftStacks;
use crate::check::{Arguments, Checked, Mode};
use crate::context::Context;
use crate::engine::{Kernel, Launch, LaunchSize, Module, RegionLaunch};
use crate::error::Outcome;
use crate::gomp::{self, geometry::Request};
use crate::queues::{Construct, Queues};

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

/// Runs a device's target regions.
pub struct Regions {
    context: Arc<Context>,
    queues: Arc<Queues>,
    stacks: SoftStacks,
    brief: BriefRegions,
    pub reverse: Reverse,
}

impl Regions {
    pub fn new(context: &Arc<Context>, queues: &Arc<Queues>) -> Self {
        Self {
            context: context.clone(),
            queues: queues.clone(),
            stacks: SoftStacks::default(),
            brief: BriefRegions::default(),
            reverse: Reverse::default(),
        }
    }

    /// Runs a region and waits for it.
    pub fn run(&self, region: Region) -> Outcome<()> {
        let _call = self.context.observer.kernel_call(region.kernel, true);
        let (context, read_back) = (&self.context, &self.queues.read_back);
        scopeguard::defer!(read_back.note_write());
        let run_on = |stream: &Stream| {
            let construct = read_back.begin(context, region.kernel, Some(region.variables));
            self.submit(region, stream, Mode::Region, construct.as_ref())?;
            (construct.as_ref()).map_or_else(|| stream.synchronize(), |it| it.wait(stream))?;
            construct.into_iter().for_each(Construct::finish);
            Ok(())
        };
        let run = |is_brief| {
            if self.reverse.is_on() {
                return self
                    .reverse
                    .serve(|stream| self.submit(region, stream, Mode::Served, None).map(drop));
            }
            // The checker takes work on the default stream to be ordered with all other work.
            let may_join = context.engine.has_cuda_streams() && !context.settings.check;
            let default = self.queues.sync.stream();
            match is_brief && may_join && !default.is_known_idle() {
                true => run_on(&default),
                false => run_on(&self.queues.omp.lease(context)?.stream),
            }
        };
        context.fail_on_fault(self.brief.time(region.kernel, run))
    }

    /// Starts a `nowait` region, and tells libgomp when it has ended.
    ///
    /// # Safety
    ///
    /// `task` is libgomp's token for this region.
    pub unsafe fn start(&self, region: Region, task: usize) -> Outcome<()> {
        let queues = self.queues.clone();
        let complete_task = move || {
            queues.read_back.note_write();
            // SAFETY: by this function's contract, and this closure runs at most once.
            unsafe { gomp::get().complete_task(task) }
        };
        let _call = self.context.observer.nowait_call(region.kernel);
        if self.reverse.is_on() {
            return self.run(region).map(|()| complete_task());
        }
        let start = || {
            let lease = self.queues.omp.lease(&self.context)?;
            if self.context.checks_waits() {
                let due = Instant::now() + HELD_FOR;
                let left = move || due.saturating_duration_since(Instant::now());
                (lease.stream.begin()?).run(move || std::thread::sleep(left()))?;
            }
            let checked = self.submit(region, &lease.stream, Mode::Nowait, None)?;
            (self.context.observer).nowait(lease.number, region.kernel, region.variables);
            Outcome::Ok((lease, checked))
        };
        let (lease, checked) = self.context.fail_on_fault(start())?;
        // The checker needs the program to go on while libgomp takes the region to be running.
        if checked.is_none() && nowait::ends_while_waited_for(&self.context, &lease.stream) {
            complete_task();
            return Ok(());
        }
        let (context, queues, held) = (self.context.clone(), self.queues.clone(), lease.clone());
        let has_data = region.variables != 0;
        Ok(lease.stream.notify(move |result| {
            drop(held);
            match result {
                Ok(()) => drop(context.engine.gpu().map(|gpu| gpu.flush_output())),
                Err(_) if has_data => queues.omp.nowait_faulted.store(true, Ordering::Release),
                // With nothing to unmap, the plugin will not see whether the program waits.
                Err(_) if offmap_exit::has_begun() => {}
                fault => drop(context.fail_on_fault(fault)),
            }
            checked.inspect(Checked::complete);
            complete_task();
        })?)
    }

    /// The numbers of teams and of threads in each. A kernel with larger stacks than GCC's gets fewer
    /// teams, so that its stacks take no more memory in all.
    fn choose(&self, kernel: &Kernel, request: Request) -> (u32, u32) {
        if let Some(blocks) = kernel.spread_blocks {
            return (blocks, WARPS_PER_BLOCK);
        }
        let share = kernel.stack_bytes.div_ceil(GCC_STACK_BYTES).max(1) as u32;
        let resident = |threads| self.context.engine.resident_blocks(kernel, threads) / share;
        request.choose(kernel.max_threads, resident)
    }

    /// Has maps spill early enough to leave room on the device for the stacks of a module's kernels.
    pub fn keep_room_for(&self, module: &Module) {
        for kernel in &module.kernels {
            let (teams, threads) = self.choose(kernel, Request::default());
            (self.context.device).keep_room(u64::from(teams * threads + 1) * kernel.stack_bytes);
        }
    }

    fn submit(
        &self,
        region: Region,
        stream: &Stream,
        mode: Mode,
        construct: Option<&Construct>,
    ) -> Outcome<Option<Checked>> {
        let arguments = Arguments::InBlock(region.variables);
        let launch = |checked: Option<&_>| self.launch(region, stream, checked, construct);
        (self.context.check).launch((stream, mode), region.kernel, arguments, launch)
    }

    fn launch(
        &self,
        region: Region,
        stream: &Stream,
        checked: Option<&Checked>,
        construct: Option<&Construct>,
    ) -> Outcome<()> {
        let (context, kernel, request) = (&self.context, region.kernel, region.request);
        self.queues.wait_for_all()?;
        let default = self.queues.sync.stream();
        if context.engine.has_cuda_streams() && !std::ptr::eq(stream, &*default) {
            stream.wait_for(&default)?;
        }
        let (teams, threads) = self.choose(kernel, request);
        gomp::get().debug(format_args!(
            "  GOMP_OFFLOAD_run: kernel {}: launch [(teams: {teams}), 1, 1] \
             [(lanes: 32), (threads: {threads}), 1]",
            kernel.symbol.to_string_lossy()
        ));
        let launch = |stacks, earlier: &[Ticket]| {
            let mut operation = stream.begin()?;
            (earlier.iter()).try_for_each(|ticket| operation.after(ticket))?;
            let launch = Launch::OpenMp(RegionLaunch {
                teams,
                threads,
                team_limit: request.teams.max(0) as u32,
                thread_limit: request.threads.max(0) as u32,
                variables: region.variables,
                stacks,
            });
            context.launch((stream, 0), &mut operation, kernel, launch, checked)?;
            let ticket = operation.finish();
            // Once the stacks are released, an event would come between the kernel and this copy.
            construct.inspect(|construct| construct.after_launch(stream));
            Ok(ticket)
        };
        if kernel.stack_bytes == 0 {
            return context.with_room(|| launch(0, &[]).map(drop));
        }
        let size = LaunchSize::of(request, teams, threads);
        let in_order = |stacks| kernel.order.launch(size, |earlier| launch(stacks, earlier));
        let stacks = (u64::from(teams * threads), kernel.stack_bytes);
        context.with_room(|| self.stacks.with(stream, stacks, in_order).map(drop))
    }
}
