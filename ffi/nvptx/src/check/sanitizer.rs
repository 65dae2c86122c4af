//! A device's checker, and how kernels are run under it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use offmap::{Device, Operation, Stream};
use offmap_check::{Arguments, Checker, Memory, Queue, Running, Watch};
use offmap_places::Site;
use offmap_protocol::Finding;

use super::kernels::Kernels;
use super::memory::DeviceMemory;
use crate::engine::{Engine, HostCall, Kernel, Launch, Module};
use crate::error::{Outcome, warn};
use crate::sys::lock::Mutex;

/// A `nowait` region is kept from libgomp until the program has been quiet for a while, but for no
/// more than `HOLDS` such whiles. This gives that while by the count of the region's launches.
fn quiet_time(launches: u64) -> Duration {
    Duration::from_millis(match launches {
        ..=2 => 100,
        3..=128 => 5,
        _ => 0,
    })
}
const HOLDS: u32 = 20;

/// It reads as NaN, or as -1.
const POISON: u8 = 0xff;

pub struct Sanitizer {
    pub checker: Arc<Checker>,
    pub kernels: Kernels,
    memory: Arc<DeviceMemory>,
    /// The declared variables of each image.
    variables: Mutex<BTreeMap<usize, Vec<Range<u64>>>>,
    /// How often each `nowait` region has been launched.
    launches: Mutex<HashMap<usize, u64>>,
    /// The program has a CUDA stream. It may be capturing that, so no stream is polled any more.
    has_shared_stream: AtomicBool,
}

/// A launch that the checker knows of.
#[derive(Clone)]
pub struct Checked {
    launch: Arc<offmap_check::Launch>,
    queue: Queue,
    quiet: Duration,
    submitted: Instant,
}

impl Checked {
    /// Queues the kernel on the host device, with the checker's runs of it.
    pub fn launch_on_host(&self, on: &mut Operation, kernel: &Kernel, how: Launch) -> Outcome<()> {
        static WARNING: Once = Once::new();
        let (launch, call) = (self.launch.clone(), HostCall::new(kernel, how));
        Ok(on.run(move || {
            // SAFETY: the kernel's memory and its image outlive the operation.
            unsafe {
                let alone = || call.with_one_thread().run();
                if let Err(error) = offmap_check::dry_run(&launch, call.arguments(), &alone) {
                    let what = "--check cannot watch every kernel, and may miss mistakes";
                    WARNING.call_once(|| warn(format_args!("{what}: {error}")));
                }
                let running = launch.start(true);
                call.run();
                running.end();
            }
        })?)
    }

    /// Call this for a `nowait` region that has ended, just before libgomp is told. It blocks.
    pub fn complete(&self) {
        let deadline = self.submitted + HOLDS * self.quiet;
        (self.launch).complete(self.quiet, || {
            Instant::now() >= deadline || offmap_exit::has_begun()
        });
    }
}

impl Sanitizer {
    pub fn new(
        device: &Device,
        engine: &Arc<Engine>,
        deliver: impl Fn(Finding) + Send + Sync + 'static,
    ) -> Self {
        let memory = Arc::new(DeviceMemory {
            device: device.clone(),
            engine: engine.clone(),
            is_closed: AtomicBool::new(false),
        });
        Self {
            checker: Arc::new(Checker::new(memory.clone(), deliver)),
            kernels: Kernels::new(device),
            memory,
            variables: Mutex::default(),
            launches: Mutex::default(),
            has_shared_stream: AtomicBool::new(false),
        }
    }

    pub fn is_on_host(&self) -> bool {
        self.memory.engine.uses_host_memory()
    }

    /// On the host device, fills a fresh or freed block so that a use of it gives a wrong answer.
    ///
    /// # Safety
    ///
    /// The range is in a live map.
    pub unsafe fn poison(&self, data: Range<u64>) {
        if self.is_on_host() && !offmap_exit::has_begun() {
            // SAFETY: by this function's contract, and the host device's memory is addressable.
            unsafe {
                (data.start as *mut u8).write_bytes(POISON, (data.end - data.start) as usize)
            };
        }
    }

    pub fn load(&self, module: &Module) {
        let variables: Vec<_> = module.own_variables().collect();
        for variable in &variables {
            // SAFETY: `unload` is called before the image goes.
            unsafe { self.checker.declare(variable.clone()) };
        }
        self.variables.lock().insert(module.key, variables);
    }

    pub fn unload(&self, key: usize) {
        let variables = self.variables.lock().remove(&key).unwrap_or_default();
        (variables.iter()).for_each(|variable| self.checker.forget(variable.start, Site::UNKNOWN));
    }

    pub fn share_stream(&self) {
        self.has_shared_stream.store(true, Ordering::Release);
        self.checker.stop_finding_races();
    }

    pub fn finish(&self, is_idle: bool) {
        if is_idle {
            self.checker.finish();
        }
        self.memory.is_closed.store(true, Ordering::Release);
    }

    pub fn submit(
        &self,
        queue: Queue,
        kernel: &Kernel,
        arguments: Arguments,
        site: Site,
    ) -> Checked {
        let id = std::ptr::from_ref(kernel).addr();
        let launches = (queue == Queue::Nowait)
            .then(|| *(self.launches.lock().entry(id).and_modify(|n| *n += 1)).or_insert(1));
        let launch =
            offmap_check::Launch::new(&self.checker, queue, (id, kernel.facts), arguments, site);
        Checked {
            launch: Arc::new(launch),
            queue,
            quiet: launches.map_or(Duration::ZERO, quiet_time),
            submitted: Instant::now(),
        }
    }

    /// Calls `submit` once the earlier kernels have ended. On a GPU, it then waits for this one too.
    pub fn launch(
        &self,
        checked: &Checked,
        stream: &Stream,
        kernel: &Kernel,
        may_wait: bool,
        submit: impl FnOnce() -> Outcome<()>,
    ) -> Outcome<()> {
        if self.is_on_host() {
            self.kernels.catch_up(Some(stream));
            submit()?;
            if checked.queue != Queue::Synchronous {
                self.kernels.add(stream);
            }
            // The thread that would start the region may be holding back an earlier one.
            if checked.queue == Queue::Nowait {
                self.kernels.let_run(stream);
            }
            return Ok(());
        }
        let may_poll = !self.has_shared_stream.load(Ordering::Acquire);
        let is_watched = may_wait && may_poll && self.kernels.catch_up(None);
        let running = checked.launch.start(is_watched);
        let run = || {
            submit()?;
            may_poll.then(|| self.kernels.add(stream));
            Ok(is_watched && self.kernels.catch_up(None))
        };
        let watch = kernel.watch_table.filter(|_| is_watched);
        let has_ended = match watch {
            Some(global) => self.watch(&running, global, run),
            None => run(),
        };
        if has_ended? {
            running.end();
        }
        Ok(())
    }

    /// Has the kernel that `run` launches record its accesses, if the checker wants them. `global`
    /// is where its image looks for the table. `run` returns whether the kernel has ended.
    fn watch(
        &self,
        running: &Running,
        global: u64,
        run: impl FnOnce() -> Outcome<bool>,
    ) -> Outcome<bool> {
        let (memory, device) = (&self.memory, &self.memory.device);
        let Some(watch) = Watch::new(running) else {
            return run();
        };
        let Ok(map) = device.alloc_untracked(watch.table().bytes() as u64) else {
            return run();
        };
        let mut table = watch.table().empty(map.address);
        // SAFETY: the map is ours, and no kernel is running that could read the global. The map's
        // release waits for every kernel that may have seen its address.
        unsafe {
            scopeguard::defer! {
                memory.write(global, &0_u64.to_le_bytes());
                drop(device.release(map.id));
            }
            let is_set = memory.write(map.address, &table)
                && memory.write(global, &map.address.to_le_bytes());
            let has_ended = run()?;
            if is_set && has_ended && memory.read(map.address, &mut table) {
                watch.finish(&table);
            }
            Ok(has_ended)
        }
    }
}
