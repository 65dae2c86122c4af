//! A CUDA driver that shut down before the plugin did, which is not a fault.

use offmap::{Error, FiniReport};

/// `CUDA_ERROR_DEINITIALIZED` and `CUDA_ERROR_CONTEXT_IS_DESTROYED`.
const DRIVER_HAS_GONE: [i32; 2] = [4, 709];

/// Corrects the report of a CUDA device's fini if the driver had already shut down, and returns
/// whether it had. Fini could then not ask about the work, so `was_drained` says whether the drain
/// at exit saw all of it complete.
pub fn excuse_missing_driver(report: &mut FiniReport, was_drained: bool) -> bool {
    let has_gone = |error: &mut _| matches!(error, Error::Fault { code, .. } if DRIVER_HAS_GONE.contains(code));
    let has_gone = report.error.take_if(has_gone).is_some();
    if has_gone && was_drained {
        report.drained += std::mem::take(&mut report.abandoned);
        report.abandoned_bytes = 0;
        report.abandoned_streams.clear();
    }
    has_gone
}
