//! Decides whether `nowait` regions run asynchronously. GCC's plugin ignores the clause, so offmap
//! does the same wherever following it could make a program hang or race, or slow it down.
//!
//! `OFFMAP_NOWAIT=on` overrules these precautions, except for a library that is already loaded.

use std::sync::LazyLock;
use std::time::Duration;

use offmap::Stream;
use offmap_protocol::Settings;

use crate::context::Context;
use crate::gomp;
use crate::sys::loaded;

/// How long a launching thread waits for a region when no other thread could. It is several times as
/// long as libgomp spins, so that the delay of a region which outlasts it is small in proportion.
const LONGEST_WAIT: Duration = Duration::from_millis(20);

/// Whether to let libgomp start regions asynchronously. It asks once, as it loads the plugin.
///
/// libgomp runs a region that has no device code on the host, without calling the plugin. If it has
/// been told that it may start regions asynchronously, it then waits for that one for ever. So every
/// library must have device code, and that cannot be known of one that the program will load later.
pub fn is_offered(settings: &Settings) -> bool {
    let is_safe = || !loaded::may_load_more_regions() && !may_have_lost_dependences();
    settings.nowait.unwrap_or_else(is_safe)
        && loaded::object_without_image(loaded::OPENMP_LAUNCH).is_none()
}

/// gfortran drops the `depend` clauses of a combined construct such as `target teams` or
/// `target parallel`, but keeps its `nowait`. A correct program would then race.
fn may_have_lost_dependences() -> bool {
    loaded::fortran_calls(loaded::OPENMP_LAUNCH)
        && (loaded::fortran_calls(c"GOMP_teams") || loaded::fortran_calls(c"GOMP_parallel"))
}

/// Waits briefly for a region if no CPU would be free to notice its end, and returns whether it ended.
///
/// The collector's thread tells libgomp when a region has ended, while libgomp's threads wait for
/// that by spinning. If they take all the CPUs, each region costs a time slice of milliseconds.
pub fn ends_while_waited_for(context: &Context, stream: &Stream) -> bool {
    let is_automatic = context.settings.nowait.is_none() && context.engine.has_cuda_streams();
    let has_ended = || context.device.wait_timeout(&stream.ticket(), LONGEST_WAIT) == Ok(true);
    is_automatic && !has_spare_cpu() && has_ended()
}

fn has_spare_cpu() -> bool {
    /// The CPUs of the first thread to start a region, which the collector's thread inherits.
    static CPUS: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    static SPINS: LazyLock<bool> = LazyLock::new(|| {
        let policy = std::env::var("OMP_WAIT_POLICY").unwrap_or_default();
        !policy.trim().eq_ignore_ascii_case("passive")
    });
    !*SPINS || *CPUS > gomp::get().threads_sharing_cpus()
}
