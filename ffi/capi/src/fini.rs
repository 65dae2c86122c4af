//! The end of a device.

use std::ffi::c_char;

use offmap::{BusyStream, FiniReport};
use offmap_protocol::{Bytes, Printable, kernel_name};

use crate::abi::{SizedStruct, unsafe_sized_struct};
use crate::config::{offmap_fini_policy, read_policy};
use crate::device::{DEVICES, offmap_device};
use crate::status::{OFFMAP_OK, guard, offmap_status, status_of, write_text};

/// What fini found and did.
#[repr(C)]
pub struct offmap_fini_report {
    /// sizeof(offmap_fini_report).
    pub size: usize,
    /// Maps with unfinished uses when fini began: drained + abandoned.
    pub active: u64,
    /// Those whose work completed.
    pub drained: u64,
    /// Those whose work did not. They are never freed or reused.
    pub abandoned: u64,
    /// The bytes of the abandoned maps.
    pub abandoned_bytes: u64,
    /// Maps that were idle and had never been released.
    pub never_freed: u64,
    /// Their bytes.
    pub never_freed_bytes: u64,
    /// Streams whose work was left unfinished. If there are any, do not destroy an adopted stream
    /// or context: a driver would wait for that work.
    pub abandoned_streams: u32,
    /// The device's fault, or else the error that cut the drain short, or else OFFMAP_OK.
    pub error: offmap_status,
    /// One line for a person about the error or the abandoned work; "" if there is neither.
    pub summary: [c_char; 512],
}

// SAFETY: it is `repr(C)`, starts with its size and holds only integers.
unsafe_sized_struct!(offmap_fini_report, 576);

fn describe(stream: &BusyStream) -> String {
    match stream.labels.last() {
        Some(label) => format!("{} on {}", kernel_name(label), stream.name),
        None => format!("work on {}", stream.name),
    }
}

fn summary(report: &FiniReport) -> String {
    if let Some(error) = &report.error {
        return error.to_string();
    }
    if report.abandoned_streams.is_empty() {
        return String::new();
    }
    let work: Vec<_> = report.abandoned_streams.iter().map(describe).collect();
    let (count, bytes) = (report.abandoned, Bytes(report.abandoned_bytes));
    let maps = if count == 1 { "map" } else { "maps" };
    format!(
        "abandoned {count} {maps} ({bytes}) with {}",
        work.join(", ")
    )
}

/// Starts the deadline of fini ahead of fini itself, from an exit handler. The device stays open.
/// At the deadline, every other thread's wait ends with OFFMAP_ERROR_INTERRUPTED. The report of
/// fini counts the maps that are active now, and fini writes to none of the caller's memory.
/// `timeout_ms` is read only with OFFMAP_FINI_DRAIN.
///
/// Blocks: in the driver. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_device_begin_exit(
    device: offmap_device,
    policy: offmap_fini_policy,
    timeout_ms: u64,
) -> offmap_status {
    guard(|| {
        let device = DEVICES.get(device)?;
        device.begin_exit(read_policy(policy, timeout_ms, device.config().fini)?);
        Ok(())
    })
}

/// Waits for all work so far, but not past the deadline of offmap_device_begin_exit. No download
/// lands.
///
/// Blocks: until the deadline.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_device_drain(device: offmap_device) -> offmap_status {
    guard(|| Ok(DEVICES.get(device)?.drain()?))
}

/// Drains or abandons the active maps, and frees everything; if any work is left unfinished, it
/// frees nothing. It succeeds either way, and `report`, which may be null, tells which.
/// `timeout_ms` is read only with OFFMAP_FINI_DRAIN.
///
/// It may be called again, from any thread or from a deferred callback, and gives the same report.
/// In a forked child it does nothing. Handles stay valid: releases succeed, and calls that need the
/// device fail with OFFMAP_ERROR_CLOSED.
///
/// Blocks: until the deadline. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_device_fini(
    device: offmap_device,
    policy: offmap_fini_policy,
    timeout_ms: u64,
    report: *mut offmap_fini_report,
) -> offmap_status {
    guard(|| {
        // SAFETY: the caller passes a sized struct.
        let (device, output) = (DEVICES.get(device)?, unsafe { SizedStruct::at(report) }?);
        let found = device.fini(read_policy(policy, timeout_ms, device.config().fini)?);
        let mut report = offmap_fini_report {
            size: size_of::<offmap_fini_report>(),
            active: found.active,
            drained: found.drained,
            abandoned: found.abandoned,
            abandoned_bytes: found.abandoned_bytes,
            never_freed: found.never_freed,
            never_freed_bytes: found.never_freed_bytes,
            abandoned_streams: found.abandoned_streams.len() as u32,
            error: found.error.as_ref().map_or(OFFMAP_OK, status_of),
            summary: [0; 512],
        };
        write_text(
            &mut report.summary,
            &Printable(&summary(&found)).to_string(),
        );
        if let Some(output) = output {
            output.write(&report);
        }
        Ok(())
    })
}
