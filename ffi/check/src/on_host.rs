//! Watches a kernel on the host device, by dry runs just before it runs.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use offmap_places::Site;

use crate::blocks::{Block, Origin};
use crate::budget::Reason;
use crate::dry_run::{self, Followed, Outcome};
use crate::findings::{Culprit, Mistake, StrayAccess};
use crate::footprint::Footprint;
use crate::guards::{self, Side};
use crate::host_memory::Writable;
use crate::launch::Launch;
use crate::ranges::Ranges;

/// An access below this address goes through a null pointer. Linux maps nothing there.
const NULL_PAGES: u64 = 1 << 20;

/// What a dry run needs to know of the device's memory.
struct Scene<'a> {
    launch: &'a Launch,
    kernel: &'a dyn Fn(),
    blocks: Vec<Arc<Block>>,
    /// The kernel's arguments, if they are in no block.
    arguments: Range<u64>,
    writable: &'a Writable,
}

/// Looks for races and stray pointers in a launch on the host device. Call this before
/// [`Launch::start`], on the thread that is about to run the kernel.
///
/// `arguments` is the address of the kernel's argument array. An error means that a dry run could
/// not be started.
///
/// # Safety
///
/// `kernel` runs the kernel. The arguments and the blocks stay mapped until this returns.
pub unsafe fn dry_run(launch: &Launch, arguments: u64, kernel: &dyn Fn()) -> io::Result<()> {
    let (checker, reasons) = (&launch.checker, launch.reasons_to_watch());
    // Under unified shared memory, libgomp leaves the arguments and all else in host memory.
    let has_own_memory = launch.own_block.is_some() || launch.bytes_apart.is_some();
    let follows_pointers =
        has_own_memory && (checker.state().budgets).admits(launch.kernel, Reason::Pointers);
    if !follows_pointers && reasons.is_empty() {
        return Ok(());
    }
    let blocks = checker.state().blocks.all().cloned().collect();
    let writable = Writable::read()?;
    let scene = Scene {
        launch,
        kernel: &|| {
            // SAFETY: only the child of a dry run calls this.
            unsafe { dry_run::forbid_writes(&writable.shared) };
            kernel();
        },
        blocks,
        arguments: arguments..arguments + launch.bytes_apart.unwrap_or(0),
        writable: &writable,
    };
    checker.state().dry_runs += 1;
    // SAFETY: by this function's contract.
    let outcome = unsafe { scene.run(follows_pointers, &reasons) };
    let state = &mut *checker.state();
    (state.dry_runs, state.last_active) = (state.dry_runs - 1, Some(Instant::now()));
    outcome
}

impl Scene<'_> {
    /// # Safety
    ///
    /// As for [`dry_run`].
    unsafe fn run(&self, follows_pointers: bool, reasons: &[Reason]) -> io::Result<()> {
        let mut has_crashed = false;
        if follows_pointers {
            let since = Instant::now();
            // SAFETY: by this function's contract.
            has_crashed = unsafe { self.follow_pointers() }?;
            self.launch.charge(&[Reason::Pointers], since);
        }
        if has_crashed || !reasons.is_empty() {
            let since = Instant::now();
            // SAFETY: by this function's contract.
            unsafe { self.follow_accesses() }?;
            self.launch.charge(reasons, since);
        }
        Ok(())
    }

    fn memory(&self, wanted: impl Fn(&Block) -> bool) -> Ranges {
        let blocks = self.blocks.iter().filter(|block| wanted(block));
        let blocks = blocks.map(|block| block.whole());
        blocks.chain([self.arguments.clone()]).collect()
    }

    fn stray(&self, address: u64, instruction: u64) -> StrayAccess {
        StrayAccess {
            region: self.launch.operation.site,
            statement: Site::at(instruction as usize),
            address,
        }
    }

    /// Returns whether the kernel crashed for a reason that is not known.
    ///
    /// # Safety
    ///
    /// As for [`dry_run`].
    unsafe fn follow_pointers(&self) -> io::Result<bool> {
        let checker = &self.launch.checker;
        // The host device shares declared variables with the host, so they may hold its pointers.
        let searched = self.memory(|block| block.origin != Origin::Variable);
        let device = self.memory(|_| true);
        let host = match checker.state().shares_heap {
            true => &self.writable.outside_heaps,
            false => &self.writable.all,
        };
        let is_device = |address| device.holding(address).is_some();
        // SAFETY: by this function's contract, and the pool's pages hold only device memory.
        match unsafe { dry_run::pointers(&searched, host, &is_device, self.kernel) }? {
            // A block that has been freed is in the pool still, and is no host memory.
            Outcome::Followed(followed) if checker.memory.is_in_pool(followed.address) => Ok(true),
            Outcome::Followed(followed) => {
                self.report(followed);
                Ok(false)
            }
            Outcome::Crashed => Ok(true),
            Outcome::Finished => Ok(false),
        }
    }

    fn report(&self, followed: Followed) {
        let at = followed.stored_at;
        let is_argument = self.launch.own_block.as_ref().is_some_and(|block| {
            let count = block.arguments_before_variables().map(|array| array.len());
            let end = count.map_or(block.data.end, |count| block.data.start + 8 * count as u64);
            (block.data.start..end).contains(&at)
        });
        let holder = (self.blocks.iter()).find(|block| !is_argument && block.data.contains(&at));
        let stored = holder.map(|block| (block.clone(), at - block.data.start));
        let access = self.stray(followed.address, followed.instruction);
        (self.launch.checker.findings).add(Mistake::HostPointer(access, stored));
    }

    /// # Safety
    ///
    /// As for [`dry_run`].
    unsafe fn follow_accesses(&self) -> io::Result<()> {
        let (checker, operation) = (&self.launch.checker, &self.launch.operation);
        // A constant variable may share its pages with code.
        let memory = self.memory(|block| self.writable.all.holding(block.data.start).is_some());
        let rivals = operation.rivals();
        let footprints = rivals.iter().filter_map(|rival| rival.footprint());
        let focus: Vec<_> = footprints.flat_map(Footprint::edges).collect();
        // SAFETY: by this function's contract. Declared variables are the program's, so their pages
        // hold nothing of the plugin's.
        let seen = unsafe { dry_run::accesses(&memory, &focus, self.kernel) }?;
        checker.resolve(
            operation,
            Footprint::new(&self.blocks, &seen.reads, &seen.writes),
        );
        // The real run is about to crash too, and then its guard zones will never be examined.
        match seen.crash {
            Some((address @ ..NULL_PAGES, instruction)) => {
                (checker.findings).add(Mistake::NullPointer(self.stray(address, instruction)));
            }
            Some(_) => self.report_writes_to_guards(&seen.writes),
            None => {}
        }
        Ok(())
    }

    fn report_writes_to_guards(&self, writes: &Ranges) {
        let damage = |block: &Arc<Block>| {
            [Side::After, Side::Before].into_iter().find_map(|side| {
                let written: Ranges = writes.within(guards::zone(block, side)).collect();
                let [first, last] = written.ends()?;
                Some((block.clone(), guards::damage(block, side, first..last + 1)))
            })
        };
        let found = self
            .launch
            .likely_blocks()
            .iter()
            .filter_map(damage)
            .collect();
        (self.launch.checker).report_damage(found, Culprit::Region(self.launch.operation.site));
    }
}
