//! Counts a device's operations by the line that made them.
//!
//! There is one row for each combination of call site, kind of operation and subject, so the size
//! follows the program's source and not the length of the run.

use std::ffi::CString;

use offmap_places::Site;
use offmap_protocol::{Counters, Counts, Operation, RowKey, kernel_name};
use rustc_hash::FxHashMap;

use crate::engine::Kernel;

/// The number of a row.
pub type Row = usize;

/// Timing costs an operation several microseconds. So without a trace, only a row's first
/// operations are all timed, and then one in each stride. A prime stride keeps out of step with loops.
const ALWAYS_TIMED: u64 = 16;
pub const STRIDE: u64 = 31;

pub struct Profile {
    pub counters: Counters,
    /// The last part of a key is the site that mapped the data of a copy.
    rows: FxHashMap<(Site, Operation, Site), Row>,
    /// A kernel has one call site, unless its function was inlined or its loop unrolled.
    kernel_rows: FxHashMap<CString, Vec<Row>>,
    sites: Vec<Site>,
}

impl Profile {
    pub fn new(counters: Counters) -> Self {
        Self {
            counters,
            rows: FxHashMap::default(),
            kernel_rows: FxHashMap::default(),
            sites: Vec::new(),
        }
    }

    /// The row of an operation that is not a launch.
    pub fn row(&mut self, site: Site, operation: Operation, mapped_at: Site) -> Row {
        if let Some(&row) = self.rows.get(&(site, operation, mapped_at)) {
            return row;
        }
        let row = self.add_row(site, operation, mapped_at, None);
        self.rows.insert((site, operation, mapped_at), row);
        row
    }

    pub fn kernel_row(&mut self, site: Site, kernel: &Kernel) -> Row {
        let symbol = kernel.symbol.as_c_str();
        let mut known = self.kernel_rows.get(symbol).into_iter().flatten();
        if let Some(&row) = known.find(|&&row| self.sites[row] == site) {
            return row;
        }
        let row = self.add_row(site, Operation::Kernel, Site::UNKNOWN, Some(kernel));
        self.kernel_rows.entry(symbol.into()).or_default().push(row);
        row
    }

    fn add_row(
        &mut self,
        site: Site,
        operation: Operation,
        mapped_at: Site,
        kernel: Option<&Kernel>,
    ) -> Row {
        self.sites.push(site);
        self.counters.add_row(RowKey {
            operation,
            site: site.address(),
            mapped_at: mapped_at.address(),
            symbol: kernel.map_or_else(String::new, |k| k.symbol.to_string_lossy().into()),
            spread: kernel.is_some_and(|kernel| kernel.spread_blocks.is_some()),
            one_lane: kernel.and_then(|kernel| kernel.one_lane.clone()),
        })
    }

    pub fn counts(&mut self, row: Row) -> &mut Counts {
        self.counters.row(row)
    }

    pub fn site(&self, row: Row) -> Site {
        self.sites[row]
    }

    pub fn operation(&self, row: Row) -> Operation {
        self.counters.key(row).operation
    }

    /// The name of the row's kernel, or else of its kind of operation.
    pub fn name(&self, row: Row) -> String {
        match self.counters.key(row) {
            key if key.operation == Operation::Kernel => kernel_name(&key.symbol),
            key => key.operation.name().into(),
        }
    }

    /// How many operations the row's latest stands for as a sample; 0 if it is not to be timed.
    pub fn sample_weight(&mut self, row: Row) -> u64 {
        match self.counts(row).tally.count.saturating_sub(ALWAYS_TIMED) {
            0 => 1,
            later if later.is_multiple_of(STRIDE) => STRIDE,
            _ => 0,
        }
    }

    /// The name and the site of each kernel that has been launched.
    pub fn kernels(&self) -> impl Iterator<Item = (String, Site)> {
        let rows = self.kernel_rows.values().flatten();
        rows.map(|&row| (self.name(row), self.sites[row]))
    }
}
