//! What the `offmap` command and the plugins agree on.
//!
//! The command hands [`Settings`] to a plugin through the environment. The plugin answers with a
//! [`Report`], which a [`Reporter`] delivers, and with a [`Trace`].

mod advice;
mod clock;
mod counters;
mod delivery;
mod failure_text;
mod files;
mod finding;
mod findings_text;
mod gcc;
mod loss;
mod names;
mod pattern;
mod place;
mod profile;
mod report;
mod settings;
mod summary;
mod trace;
mod trace_backup;
mod units;
mod variables;
mod waits;

pub use clock::{now_ns, process_start_ns};
pub use counters::{Counters, Counts, Resolve, RowKey, Tally, Totals};
pub use delivery::{Reporter, check_writable, collect, leave_piece, read_report, write_report};
pub use files::is_stream;
pub use finding::{Finding, Involved};
pub use findings_text::Findings;
pub use gcc::{LIBGOMP_MARKERS, PTX_MARKERS};
pub use loss::{is_any_lost, watch_for_loss};
pub use names::{Printable, function_name, kernel_name, queue_letters};
pub use pattern::PathPattern;
pub use place::{CodeAddress, Place, debug_hint};
pub use profile::{Failure, HostRange, Line, Mapped, Operation, Time};
pub use report::{DeviceReport, Fini, Kernel, Process, REPORT_VERSION, Report, Unfreed, Unwaited};
pub use settings::{DeviceChoice, ReportTarget, SettingError, Settings};
pub use summary::{JobSummary, Summary};
pub use trace::{Trace, complete_traces};
pub use units::Bytes;
pub use variables::{COLLECT, VARIABLES, Variable};
pub use waits::Waits;
