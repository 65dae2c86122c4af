//! One launch of a kernel, from its submission to its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use offmap_places::Site;
use offmap_ptx::watch::Facts;

use crate::blocks::{Block, PADDING_WITH_ARGUMENTS, words};
use crate::budget::Reason;
use crate::checker::Checker;
use crate::findings::Culprit;
use crate::footprint::Footprint;
use crate::guards;
use crate::operation::{Action, Operation, Queue};

/// The most blocks that are examined after one kernel. Others are examined when they are freed.
const BLOCKS: usize = 32;

/// The array of addresses and values that a kernel takes.
#[derive(Clone, Copy)]
pub enum Arguments<'a> {
    /// libgomp has uploaded it to the start of a block.
    InBlock(u64),
    /// The plugin will upload it to memory of its own.
    Apart(&'a [u8]),
}

/// A launch that has been submitted. If it is dropped unwatched, it takes part in no race.
pub struct Launch {
    pub(crate) checker: Arc<Checker>,
    pub(crate) operation: Arc<Operation>,
    /// A number that tells its kernel from the others.
    pub(crate) kernel: usize,
    facts: Facts,
    /// The arguments if they are apart, and otherwise their address alone.
    arguments: Vec<u64>,
    /// The size of the arguments if they are apart.
    pub(crate) bytes_apart: Option<u64>,
    /// The block that starts with the arguments.
    pub(crate) own_block: Option<Arc<Block>>,
}

/// A kernel that is about to run or is running.
pub struct Running<'a> {
    pub(crate) launch: &'a Launch,
    /// The blocks that it is likeliest to use.
    pub(crate) blocks: Vec<Arc<Block>>,
    /// How many kernels have started with this one, unless another was running then.
    started_alone: Option<u64>,
}

impl Launch {
    /// Notes that the program submits a kernel. It comes with a number that tells it from the others.
    pub fn new(
        checker: &Arc<Checker>,
        queue: Queue,
        (kernel, facts): (usize, Facts),
        arguments: Arguments,
        site: Site,
    ) -> Self {
        let uses_atomics = facts.uses_atomics;
        let mut state = checker.state();
        let (arguments, bytes_apart, own_block) = match arguments {
            Arguments::InBlock(address) => {
                let block = state.blocks.holding(address).cloned();
                (
                    vec![address],
                    None,
                    block.filter(|b| b.data.start == address),
                )
            }
            Arguments::Apart(bytes) => (words(bytes).collect(), Some(bytes.len() as u64), None),
        };
        if let (Some(block), Queue::Nowait) = (&own_block, queue) {
            block.region.get_or_init(|| site);
        }
        let operation = state.submit(queue, Action::Kernel { uses_atomics }, site);
        drop(state);
        if let Some(block) = &own_block
            && block.data.end - block.data.start > PADDING_WITH_ARGUMENTS
        {
            // SAFETY: libgomp has padded the block, and frees it only after the kernel.
            unsafe {
                guards::extend(block, PADDING_WITH_ARGUMENTS, &*checker.memory);
                block.complete_head(|from, to| checker.memory.read(from, to));
            }
        }
        Self {
            checker: checker.clone(),
            operation,
            kernel,
            facts,
            arguments,
            bytes_apart,
            own_block,
        }
    }

    /// The blocks that the kernel is likeliest to use.
    pub(crate) fn likely_blocks(&self) -> Vec<Arc<Block>> {
        self.checker.state().blocks.near(&self.arguments, BLOCKS)
    }

    /// Call this just before the kernel runs. It `may_end` unless the caller knows that it will not
    /// wait for the kernel.
    pub fn start(&self, may_end: bool) -> Running<'_> {
        let blocks = self.likely_blocks();
        // Earlier damage must not be blamed on this kernel.
        if may_end && self.checker.state().running == 0 {
            (self.checker).examine_if_stale(blocks.clone(), self.operation.site);
        }
        let state = &mut *self.checker.state();
        (state.started, state.running) = (state.started + 1, state.running + 1);
        state.shares_heap |= self.facts.allocates;
        Running {
            launch: self,
            blocks,
            started_alone: (state.running == 1).then_some(state.started),
        }
    }

    /// For a `target nowait` region that has ended: waits until the program has submitted and run
    /// nothing for `quiet`, or until `gives_up`. The region then counts as waited for, so call
    /// this just before libgomp is told.
    ///
    /// A plugin is not told of a `taskwait`. But whatever the program submits until libgomp knows of
    /// the region's end is certainly not ordered after it.
    pub fn complete(&self, quiet: Duration, gives_up: impl Fn() -> bool) {
        let is_quiet = || {
            let state = self.checker.state();
            let is_long_ago = state.last_active.is_none_or(|then| then.elapsed() >= quiet);
            is_long_ago && state.running + state.dry_runs == 0
        };
        while !gives_up() && !is_quiet() {
            std::thread::sleep(quiet / 10);
        }
        self.checker.state().order.complete(&self.operation);
    }

    /// The reasons, if any, for which to learn this launch's footprint.
    pub(crate) fn reasons_to_watch(&self) -> Vec<Reason> {
        let rivals = self.operation.rivals();
        let mut reasons: Vec<_> = rivals.iter().map(|r| Reason::Rival(r.site)).collect();
        reasons
            .extend((self.operation.queue != Queue::Synchronous).then_some(Reason::Asynchronous));
        reasons.sort_unstable();
        reasons.dedup();
        let budgets = &mut self.checker.state().budgets;
        reasons.retain(|&reason| budgets.admits(self.kernel, reason));
        reasons
    }

    pub(crate) fn charge(&self, reasons: &[Reason], since: Instant) {
        (self.checker.state().budgets).charge(self.kernel, reasons, since.elapsed());
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        self.checker.resolve(&self.operation, Footprint::default());
    }
}

impl Running<'_> {
    /// Whether no other kernel has run since this one started.
    pub(crate) fn is_alone(&self) -> bool {
        self.started_alone == Some(self.launch.checker.state().started)
    }

    /// The kernel has ended, so its blocks' guard zones are examined. If it was not waited for, drop
    /// this instead.
    pub fn end(self) {
        let (checker, site) = (&self.launch.checker, self.launch.operation.site);
        let culprit = match self.is_alone() {
            true => Culprit::Region(site),
            false => Culprit::RegionOrAnother(site),
        };
        if let Some(block) = &self.launch.own_block
            // SAFETY: libgomp frees this block only after the kernel.
            && let Some(damage) = unsafe { guards::examine_arguments(block, &*checker.memory) }
        {
            checker.report_damage(vec![(block.clone(), damage)], Culprit::Region(site));
        }
        checker.examine(&self.blocks, culprit);
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let state = &mut *self.launch.checker.state();
        (state.running, state.last_active) = (state.running - 1, Some(Instant::now()));
    }
}
