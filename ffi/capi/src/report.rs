//! What a plugin needs to answer `offmap run --report` and `--check`.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Mutex;

use offmap_protocol::{
    DeviceReport, Kernel, Report, Reporter, Settings, Unwaited, Waits, kernel_name,
};

use crate::abi::{read_text, required, write_if_wanted};
use crate::device::{DEVICES, offmap_device};
use crate::handles::{Table, lock};
use crate::status::{Failure, OFFMAP_ERROR_SETTING, Outcome, guard, offmap_status};

/// One plugin's report on its devices, which it knows by index. The caller delivers it, and ends
/// the handle, with offmap_report_close.
pub type offmap_report = u64;

struct Draft {
    /// `None` if nobody wants the report.
    reporter: Option<Reporter>,
    backend: String,
    devices: Mutex<BTreeMap<u32, DeviceReport>>,
    /// What the program has waited for on each open device. Kernels are named by their symbols.
    waits: Mutex<BTreeMap<u32, Waits>>,
}

static REPORTS: Table<Draft> = Table::new(0xd5, "report");

impl Draft {
    fn edit(&self, index: u32, edit: impl FnOnce(&mut DeviceReport)) {
        let new = || DeviceReport {
            backend: self.backend.clone(),
            index,
            ..DeviceReport::default()
        };
        edit(lock(&self.devices).entry(index).or_insert_with(new));
    }

    fn deliver(&self, how: impl FnOnce(&Reporter, Report)) {
        if let Some(reporter) = &self.reporter {
            let mut devices: Vec<_> = lock(&self.devices).values().cloned().collect();
            for device in &mut devices {
                (device.kernels).sort_by_key(|kernel| std::cmp::Reverse(kernel.launches));
            }
            how(reporter, Report::new(devices));
        }
    }
}

fn edit(report: offmap_report, index: u32, edit: impl FnOnce(&mut DeviceReport)) -> Outcome {
    REPORTS.get(report).map(|draft| draft.edit(index, edit))
}

fn track(report: offmap_report, index: u32, change: impl FnOnce(&mut Waits)) -> Outcome {
    let draft = REPORTS.get(report)?;
    change(lock(&draft.waits).entry(index).or_default());
    Ok(())
}

fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

/// Starts a report for the back end called `backend`. `*wanted` says whether the environment asks
/// for one; if not, nothing is ever written. `wanted` may be null.
///
/// Blocks: on files.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_report_open(
    backend: *const c_char,
    report: Option<&mut MaybeUninit<offmap_report>>,
    wanted: Option<&mut MaybeUninit<bool>>,
) -> offmap_status {
    guard(|| {
        // SAFETY: the caller passes a C string.
        let backend = required(unsafe { read_text(backend) }, "backend")?.into();
        let report = required(report, "report")?;
        let settings = Settings::from_env();
        let settings = settings.map_err(|e| Failure::new(OFFMAP_ERROR_SETTING, e.to_string()))?;
        report.write(REPORTS.insert(Draft {
            reporter: Reporter::new(&settings),
            backend,
            devices: Mutex::default(),
            waits: Mutex::default(),
        })?);
        write_if_wanted(wanted, settings.observed());
        Ok(())
    })
}

/// Records that device `index`, whose product name is `name`, has started. If the process is killed
/// before offmap_report_end_device, `offmap run` reports it as incomplete. `name` may be null.
///
/// Blocks: on files.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_report_begin_device(
    report: offmap_report,
    index: u32,
    name: *const c_char,
) -> offmap_status {
    guard(|| {
        let draft = REPORTS.get(report)?;
        draft.edit(index, |entry| {
            // SAFETY: the caller passes a C string.
            entry.name = unsafe { read_text(name) }.unwrap_or_default().into();
            entry.incomplete = true;
        });
        draft.deliver(Reporter::update);
        Ok(())
    })
}

/// Adds launches of the kernel whose name in the image is `symbol`.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_report_add_launches(
    report: offmap_report,
    index: u32,
    symbol: *const c_char,
    launches: u64,
) -> offmap_status {
    guard(|| {
        // SAFETY: the caller passes a C string.
        let symbol = required(unsafe { read_text(symbol) }, "symbol")?;
        edit(report, index, |entry| {
            add(&mut entry.launches, launches);
            let kernels = &mut entry.kernels;
            match kernels.binary_search_by(|kernel| kernel.symbol.as_str().cmp(&symbol)) {
                Ok(at) => add(&mut kernels[at].launches, launches),
                Err(at) => {
                    let new = Kernel {
                        name: kernel_name(&symbol),
                        symbol: symbol.into(),
                        launches,
                        ..Kernel::default()
                    };
                    kernels.insert(at, new);
                }
            }
        })
    })
}

/// Adds the bytes of copies that offmap does not count: those that it did not make, and all those
/// within the device.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_report_add_copies(
    report: offmap_report,
    index: u32,
    uploaded: u64,
    downloaded: u64,
    within: u64,
) -> offmap_status {
    guard(|| {
        edit(report, index, |entry| {
            add(&mut entry.uploaded_bytes, uploaded);
            add(&mut entry.downloaded_bytes, downloaded);
            add(&mut entry.copied_bytes, within);
        })
    })
}

/// Adds a finding for `--check`: the program never waited for the last `operations` kernels and
/// copies on `queue`, which counts from 1. `symbol` is the last such kernel, or null.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_report_add_unwaited(
    report: offmap_report,
    index: u32,
    queue: u32,
    symbol: *const c_char,
    operations: u64,
) -> offmap_status {
    guard(|| {
        let finding = Unwaited {
            queue,
            openmp: false,
            // SAFETY: the caller passes a C string.
            kernel: unsafe { read_text(symbol) }.map(|symbol| kernel_name(&symbol)),
            operations,
            ..Unwaited::default()
        };
        edit(report, index, |entry| entry.unwaited.push(finding))
    })
}

/// Counts a kernel on `queue`, or a copy if `symbol` is null. offmap_report_end_device adds a
/// finding for each queue with work that no offmap_report_wait has covered.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_report_submit(
    report: offmap_report,
    index: u32,
    queue: u32,
    symbol: *const c_char,
) -> offmap_status {
    guard(|| {
        // SAFETY: the caller passes a C string.
        let symbol = unsafe { read_text(symbol) }.map(Into::into);
        track(report, index, |waits| {
            _ = waits.submit(queue, symbol.as_ref())
        })
    })
}

/// Records that the queue `later` waits, on the device, for the work of `earlier` so far.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_report_join(
    report: offmap_report,
    index: u32,
    earlier: u32,
    later: u32,
) -> offmap_status {
    guard(|| track(report, index, |waits| waits.join(earlier, later)))
}

/// Records that the program has waited for the work of `queue` so far, and so for all that it joined.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_report_wait(
    report: offmap_report,
    index: u32,
    queue: u32,
) -> offmap_status {
    guard(|| track(report, index, |waits| waits.wait(queue)))
}

/// Adds the accounts of `device` and the outcome of its fini, which this runs if the caller has not.
/// Call it each time that device `index` shuts down.
///
/// Blocks: on files, and until the deadline.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_report_end_device(
    report: offmap_report,
    index: u32,
    device: offmap_device,
) -> offmap_status {
    guard(|| {
        let (draft, device) = (REPORTS.get(report)?, DEVICES.get(device)?);
        let (fini, stats) = (device.fini(device.config().fini), device.peek_stats());
        let maps = device.maps().into_iter();
        let unfreed = maps.filter(|map| map.id.is_some() && !map.active);
        let waits = lock(&draft.waits).remove(&index).unwrap_or_default();
        draft.edit(index, |entry| {
            entry.incomplete = false;
            entry.unwaited.extend(waits.unwaited().map(|mut finding| {
                finding.kernel = finding.kernel.as_deref().map(kernel_name);
                finding
            }));
            entry.add_life(&stats, &fini);
            entry.unfreed.add(unfreed.map(|map| map.size));
        });
        draft.deliver(Reporter::update);
        Ok(())
    })
}

/// Delivers the report to `offmap run`, or else as OFFMAP_REPORT and OFFMAP_CHECK say, and ends the
/// handle. A failure to write is printed on stderr. A forked child delivers nothing.
///
/// Blocks: on files.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_report_close(report: offmap_report) -> offmap_status {
    guard(|| (REPORTS.close(report)).map(|draft| draft.deliver(Reporter::finish)))
}
