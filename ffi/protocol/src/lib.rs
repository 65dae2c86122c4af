//! What the `offmap` command and the plugins agree on.
//!
//! The command hands [`Settings`] to a plugin through the environment. The plugin answers with a
//! [`Report`], which a [`Reporter`] delivers, and with a [`Trace`].

mod clock;
mod delivery;
mod gcc;
mod names;
mod pattern;
mod report;
mod settings;
mod summary;
mod trace;
mod variables;
mod waits;

pub use clock::now_ns;
pub use delivery::{Reporter, check_writable, collect, write_report};
pub use gcc::{LIBGOMP_MARKERS, PTX_MARKERS};
pub use names::{Printable, kernel_name};
pub use pattern::PathPattern;
pub use report::{DeviceReport, Fini, Kernel, Process, REPORT_VERSION, Report, Unfreed, Unwaited};
pub use settings::{DeviceChoice, ReportTarget, SettingError, Settings};
pub use summary::{Bytes, Findings, Summary};
pub use trace::Trace;
pub use variables::{COLLECT, VARIABLES, Variable};
pub use waits::Waits;
