//! The blocks and the declared variables that the program has on a device.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use offmap_places::Site;

use crate::sync::lock;

/// How much of a block's start is remembered from uploads.
const HEAD_BYTES: u64 = 1024;

/// libgomp adds to a mapping one byte less than its alignment, so that it can round the start up.
/// Blocks are well aligned already, so those bytes are left at the end. The alignment is at least 8,
/// and at least 32 for a block that starts with a kernel's arguments.
const PADDING: u64 = 7;
pub const PADDING_WITH_ARGUMENTS: u64 = 31;

/// Where a block comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// libgomp allocated it for the variables of one directive or one call such as `acc_copyin`.
    Mapping,
    /// The program asked for it with `acc_malloc` or `omp_target_alloc`.
    Allocation,
    /// It is a declared variable of an image.
    Variable,
}

pub struct Block {
    /// Blocks are numbered in order of allocation, since addresses are reused.
    pub number: u64,
    /// What libgomp asked for.
    pub data: Range<u64>,
    /// How much of the end of that is known to be unused. It belongs to the guard zone.
    pub padding: AtomicU64,
    /// The size of the guard zone on each side.
    pub guard: u64,
    pub origin: Origin,
    /// The call that allocated it.
    call: Site,
    /// The `nowait` region that it is for. libgomp may map the data of one from some later call.
    pub region: OnceLock<Site>,
    /// What uploads have put at its start. Argument arrays and attached pointers are there.
    head: Mutex<Vec<Option<u8>>>,
    /// How many kernels had started when its guard zones were last examined.
    pub examined_at: AtomicU64,
    /// This is set when it is freed or found overrun. Its guard zones mean nothing after that.
    pub is_retired: AtomicBool,
}

impl Block {
    pub fn new(number: u64, data: Range<u64>, guard: u64, origin: Origin, site: Site) -> Self {
        // Variables nearly always have an even size. An even total may mean that an allocation has
        // been taken for a mapping, and then nothing is taken off.
        let size = data.end - data.start;
        let is_padded = origin == Origin::Mapping && size % 2 == 1 && size >= PADDING;
        Self {
            number,
            padding: AtomicU64::new(if is_padded { PADDING } else { 0 }),
            data,
            guard,
            origin,
            call: site,
            region: OnceLock::new(),
            head: Mutex::default(),
            examined_at: AtomicU64::new(0),
            is_retired: AtomicBool::new(guard == 0),
        }
    }

    /// The line that mapped or allocated it.
    pub fn site(&self) -> Site {
        *self.region.get().unwrap_or(&self.call)
    }

    /// The data and both guard zones.
    pub fn whole(&self) -> Range<u64> {
        self.data.start - self.guard..self.data.end + self.guard
    }

    /// The part of the data that holds the program's variables.
    pub fn used(&self) -> Range<u64> {
        self.data.start..self.data.end - self.padding.load(SeqCst)
    }

    /// Notes an upload of `len` bytes to `to`. `source` gives as many of the first as are wanted.
    pub fn note_upload<'a>(&self, to: u64, len: u64, source: impl FnOnce(usize) -> &'a [u8]) {
        let start = to - self.data.start;
        let end = (start + len).min(HEAD_BYTES);
        if start < end {
            let (mut head, start, end) = (lock(&self.head), start as usize, end as usize);
            if head.len() < end {
                head.resize(end, None);
            }
            let sent = head[start..end].iter_mut().zip(source(end - start));
            sent.for_each(|(known, byte)| *known = Some(*byte));
        }
    }

    /// Notes the first bytes that no upload has set, which hold the gap that aligns the first variable.
    /// `read` fetches bytes from an address, and returns whether that worked. Uploads may still be on
    /// their way, so nothing else is read.
    pub fn complete_head(&self, read: impl FnOnce(u64, &mut [u8]) -> bool) {
        let (used, mut head) = (self.used(), lock(&self.head).clone());
        head.resize((used.end - used.start).min(HEAD_BYTES) as usize, None);
        let start = head.iter().take_while(|byte| byte.is_some()).count();
        let mut gap = vec![0; head[start..].iter().take_while(|b| b.is_none()).count()];
        let address = used.start + start as u64;
        if !gap.is_empty() && read(address, &mut gap) {
            self.note_upload(address, gap.len() as u64, |_| &gap);
        }
    }

    /// The words that uploads have put at its start.
    pub fn head(&self) -> Vec<u64> {
        let bytes: Vec<_> = lock(&self.head).iter().map(|b| b.unwrap_or(0)).collect();
        words(&bytes).collect()
    }

    /// For a block that starts with a kernel's argument array: that array, if variables follow it.
    /// Each of them has its address in the array, so the array ends where the first begins.
    pub fn arguments_before_variables(&self) -> Option<Vec<u64>> {
        let (mut head, mut end) = (self.head(), None);
        for (count, word) in (1..).zip(&head) {
            if self.data.contains(word) {
                let words_before = ((word - self.data.start) / 8) as usize;
                end = Some(words_before.min(end.unwrap_or(usize::MAX)));
            }
            if end.is_some_and(|end| end <= count) {
                break;
            }
        }
        head.truncate(end.filter(|end| *end <= head.len())?);
        Some(head)
    }
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    (bytes.as_chunks().0.iter()).map(|&word| u64::from_ne_bytes(word))
}

/// By the start of their front guard zones. No two overlap.
#[derive(Default)]
pub struct Blocks(BTreeMap<u64, Arc<Block>>);

impl Blocks {
    pub fn insert(&mut self, block: Arc<Block>) {
        self.0.insert(block.whole().start, block);
    }

    pub fn remove(&mut self, block: &Block) {
        self.0.remove(&block.whole().start);
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Block>> {
        self.0.values()
    }

    /// The block whose data or guard zones hold `address`.
    pub fn holding(&self, address: u64) -> Option<&Arc<Block>> {
        let (_, block) = self.0.range(..=address).next_back()?;
        block.whole().contains(&address).then_some(block)
    }

    /// Up to `limit` blocks, the likeliest to be used by a kernel with these arguments first: those
    /// that they point to, those that the starts of these point to, and then the others if all fit.
    pub fn near(&self, arguments: &[u64], limit: usize) -> Vec<Arc<Block>> {
        let mut found = Vec::<Arc<Block>>::new();
        let add = |found: &mut Vec<Arc<Block>>, block: &Arc<Block>| {
            if found.len() < limit && !found.iter().any(|known| Arc::ptr_eq(known, block)) {
                found.push(block.clone());
            }
        };
        let (mut pointers, mut followed) = (arguments.to_vec(), 0);
        loop {
            let targets = pointers.iter().filter_map(|&word| self.holding(word));
            targets.for_each(|block| add(&mut found, block));
            let Some(next) = found.get(followed) else {
                break;
            };
            (pointers, followed) = (next.head(), followed + 1);
        }
        if self.0.len() <= limit {
            self.all().for_each(|block| add(&mut found, block));
        }
        found
    }
}
