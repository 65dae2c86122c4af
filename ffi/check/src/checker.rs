//! The checker of one device, and what the plugin tells it of blocks, copies and waits.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use offmap_places::Site;
use offmap_protocol::Finding;

use crate::blocks::{Block, Blocks, Origin, words};
use crate::budget::Budgets;
use crate::findings::{Culprit, Findings, Mistake};
use crate::footprint::Footprint;
use crate::guards::{self, Damage, Side};
use crate::host_memory;
use crate::memory::Memory;
use crate::operation::{Action, Operation, Queue, Transfer};
use crate::order::Order;
use crate::ranges::Ranges;
use crate::sync::lock;

/// The size of the largest descriptor of a Fortran array.
const DESCRIPTOR_BYTES: u64 = 400;

/// Finds the mistakes that a program makes on one device.
///
/// Each method is called before the plugin does what it describes.
pub struct Checker {
    pub(crate) memory: Arc<dyn Memory>,
    pub(crate) findings: Findings,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub blocks: Blocks,
    pub order: Order,
    pub budgets: Budgets,
    /// How many kernels have started, and how many of those are still running.
    pub started: u64,
    pub running: usize,
    /// How many kernels are in their dry runs.
    pub dry_runs: usize,
    /// When an operation was last submitted, or a kernel last ended.
    pub last_active: Option<Instant>,
    /// A pointer into the heap may be one that a GPU could follow, as when a kernel has allocated it.
    pub shares_heap: bool,
    /// The last number given to a block or an operation.
    last_number: u64,
    /// The size of all the guard zones.
    guard_bytes: u64,
    /// A write has gone beyond a guard zone, so it has damaged others that are not to blame.
    has_spilled: bool,
}

impl State {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn submit(&mut self, queue: Queue, action: Action, site: Site) -> Arc<Operation> {
        let operation = Operation::new(self.next_number(), queue, action, site);
        self.order.submit(&operation);
        self.last_active = Some(Instant::now());
        operation
    }

    /// The block whose data holds all of `range`.
    fn block_of(&self, range: &Range<u64>) -> Option<Arc<Block>> {
        let holds = |b: &&Arc<Block>| b.data.start <= range.start && range.end <= b.data.end;
        self.blocks.holding(range.start).filter(holds).cloned()
    }
}

impl Checker {
    /// `deliver` gets each finding as soon as it is made, on any thread.
    pub fn new(memory: Arc<dyn Memory>, deliver: impl Fn(Finding) + Send + Sync + 'static) -> Self {
        Self {
            memory,
            findings: Findings::new(Box::new(deliver)),
            state: Mutex::default(),
        }
    }

    /// No call to the driver and no finding is made under this lock.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// How much to allocate on each side of a block of `bytes`.
    pub fn guard_bytes(&self, bytes: u64) -> u64 {
        guards::size(bytes, self.state().guard_bytes)
    }

    /// Notes a new block, and fills its guard zones.
    ///
    /// # Safety
    ///
    /// `data` and `guard` bytes on each side of it have just been allocated, and stay so until
    /// [`Self::forget`] is called.
    pub unsafe fn allocate(&self, data: Range<u64>, guard: u64, origin: Origin, site: Site) {
        let block = Block::new(self.state().next_number(), data, guard, origin, site);
        // SAFETY: by this function's contract.
        if !unsafe { guards::fill(&block, &*self.memory) } {
            block.is_retired.store(true, SeqCst);
        }
        let state = &mut *self.state();
        block.examined_at.store(state.started, SeqCst);
        state.guard_bytes += 2 * guard;
        state.blocks.insert(Arc::new(block));
    }

    /// Notes a declared variable of an image.
    ///
    /// # Safety
    ///
    /// It is in the device's memory until [`Self::forget`] is called.
    pub unsafe fn declare(&self, variable: Range<u64>) {
        let state = &mut *self.state();
        let number = state.next_number();
        let block = Block::new(number, variable, 0, Origin::Variable, Site::UNKNOWN);
        state.blocks.insert(Arc::new(block));
    }

    /// The data of the block whose data or guard zones hold `address`.
    pub fn data_at(&self, address: u64) -> Option<Range<u64>> {
        Some(self.state().blocks.holding(address)?.data.clone())
    }

    /// The program frees the block at `address` at once, and not in the order of a queue.
    pub fn free(&self, address: u64, site: Site) {
        if let Some(data) = self.data_at(address) {
            self.access(Queue::Synchronous, Action::Free, site, 0..0, data);
        }
    }

    /// The block or the variable at `address` is about to go, at the request of `site`.
    pub fn forget(&self, address: u64, site: Site) {
        let Some(block) = self.state().blocks.holding(address).cloned() else {
            return;
        };
        self.examine(std::slice::from_ref(&block), Culprit::Before(site));
        block.is_retired.store(true, SeqCst);
        let state = &mut *self.state();
        state.guard_bytes -= 2 * block.guard;
        state.blocks.remove(&block);
    }

    /// The device is about to close.
    pub fn finish(&self) {
        let blocks = self.state().blocks.all().cloned().collect();
        self.examine_if_stale(blocks, Site::UNKNOWN);
    }

    /// The program copies `host` to `device`.
    ///
    /// # Safety
    ///
    /// `host` is readable.
    pub unsafe fn upload(&self, queue: Queue, host: Range<u64>, device: u64, site: Site) {
        let (start, len) = (host.start as *const u8, host.end - host.start);
        // SAFETY: by this function's contract; no more than `len` bytes are asked for.
        let source = |count| unsafe { std::slice::from_raw_parts(start, count) };
        let Some(transfer) = self.transfer(host, device) else {
            return;
        };
        transfer.block.note_upload(device, len, source);
        // libgomp sends pointers and Fortran's descriptors again when a construct finds them
        // present. Their values stay the same, and the program has no say in it.
        let is_pointer = |word| self.data_at(word).is_some() || host_memory::is_mapped(word);
        if len > DESCRIPTOR_BYTES || !words(source(len as usize)).next().is_some_and(is_pointer) {
            self.access(
                queue,
                Action::Upload(transfer),
                site,
                0..0,
                device..device + len,
            );
        }
    }

    /// The program copies from `device` to `host`.
    pub fn download(&self, queue: Queue, host: Range<u64>, device: u64, site: Site) {
        if let Some(transfer) = self.transfer(host, device) {
            let reads = transfer.on_device(&transfer.host);
            let since_upload = self.state().order.since_upload(queue, &transfer);
            let action = Action::Download {
                transfer,
                since_upload,
            };
            self.access(queue, action, site, reads, 0..0);
        }
    }

    /// The program copies within the device. For a fill, `from` is empty.
    pub fn copy(&self, queue: Queue, to: Range<u64>, from: Range<u64>, site: Site) {
        self.access(queue, Action::Copy, site, from, to);
    }

    /// The program waits for an OpenACC queue, or has polled it and found it idle.
    pub fn wait(&self, queue: u32) {
        self.state().order.wait(queue);
    }

    /// Notes a poll, and returns whether it is the first since work that has not been waited for.
    pub fn is_first_poll(&self, queue: u32) -> bool {
        self.state().order.poll(queue)
    }

    /// The program makes the queue `follower` wait for the work so far on `leader`.
    pub fn join(&self, leader: u32, follower: u32) {
        self.state().order.join(leader, follower);
    }

    /// The program can now order its work in ways that the plugin does not see, so no more races
    /// are looked for.
    pub fn stop_finding_races(&self) {
        self.state().order.give_up();
    }

    /// The host device has given the program heap memory that stands for page-locked memory, which
    /// the kernels of a GPU can use.
    pub fn share_heap(&self) {
        self.state().shares_heap = true;
    }

    fn transfer(&self, host: Range<u64>, device: u64) -> Option<Transfer> {
        if host.is_empty() {
            return None;
        }
        let block = (self.state()).block_of(&(device..device + (host.end - host.start)))?;
        Some(Transfer {
            host,
            block,
            device,
        })
    }

    /// Submits an operation whose footprint is known from the start.
    fn access(
        &self,
        queue: Queue,
        action: Action,
        site: Site,
        reads: Range<u64>,
        writes: Range<u64>,
    ) {
        let mut state = self.state();
        let mut blocks: Vec<_> = [&reads, &writes]
            .into_iter()
            .filter_map(|range| state.block_of(range))
            .collect();
        blocks.dedup_by_key(|block| block.number);
        let operation = state.submit(queue, action, site);
        drop(state);
        let (reads, writes) = (Ranges::from(reads), Ranges::from(writes));
        self.resolve(&operation, Footprint::new(&blocks, &reads, &writes));
    }

    pub(crate) fn resolve(&self, operation: &Arc<Operation>, footprint: Footprint) {
        let races = operation.resolve(footprint).into_iter();
        races.for_each(|race| self.findings.add(Mistake::Race(race)));
    }

    /// Examines those of `blocks` that a kernel may have damaged without being examined.
    pub(crate) fn examine_if_stale(&self, mut blocks: Vec<Arc<Block>>, noticed: Site) {
        let started = self.state().started;
        blocks.retain(|block| block.examined_at.load(SeqCst) != started);
        self.examine(&blocks, Culprit::Before(noticed));
    }

    /// Examines the guard zones of `blocks`, of which the likeliest to be overrun come first.
    pub(crate) fn examine(&self, blocks: &[Arc<Block>], culprit: Culprit) {
        let started = self.state().started;
        let mut found = Vec::new();
        for block in blocks.iter().filter(|b| !b.is_retired.load(SeqCst)) {
            block.examined_at.store(started, SeqCst);
            // SAFETY: the block was live a moment ago.
            let damage = unsafe { guards::examine(block, &*self.memory) };
            found.extend(damage.map(|damage| (block.clone(), damage)));
        }
        self.report_damage(found, culprit);
    }

    pub(crate) fn report_damage(&self, mut found: Vec<(Arc<Block>, Damage)>, culprit: Culprit) {
        // What was read from a block that another thread has freed meanwhile means nothing.
        found.retain(|(block, _)| !block.is_retired.swap(true, SeqCst));
        let spills = found.iter().any(|(_, damage)| damage.is_beyond);
        let mut state = self.state();
        if state.has_spilled && matches!(culprit, Culprit::Before(_)) {
            return;
        }
        state.has_spilled |= spills;
        drop(state);
        if spills {
            // One write that has run on damages its neighbours' zones too. Loops mostly run upwards.
            found.sort_by_key(|(_, damage)| damage.side != Side::After);
            found.truncate(1);
        }
        for (block, damage) in found {
            self.findings.add(Mistake::Overrun(block, damage, culprit));
        }
    }
}
