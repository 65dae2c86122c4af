//! Fini drains or abandons, always ends, and may be entered from anywhere.

#![allow(clippy::unwrap_used)]

mod support;

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use offmap::{Config, Device, Error, FiniPolicy, FiniReport, Stream};
use support::{GIB, KIB, MIB, Stepped, config, eventually, host, lazy_host, stall};

const DRAIN: FiniPolicy = FiniPolicy::Drain(None);
const BRIEFLY: FiniPolicy = FiniPolicy::Drain(Some(Duration::from_millis(20)));

fn counts(report: &FiniReport) -> [u64; 4] {
    [
        report.active,
        report.drained,
        report.abandoned,
        report.never_freed,
    ]
}

/// A device with one idle map, and one live and one released map that its stream still uses.
fn busy(backend: &Stepped, config: Config) -> (Device, Stream) {
    let device = backend.open(config);
    let stream = device.create_stream().unwrap();
    let [_idle, live, released] = [(); 3].map(|()| stream.alloc(KIB).unwrap());
    stream.copy(live, released, 8).unwrap();
    stream.release(released.id).unwrap();
    (device, stream)
}

fn wait_until_closing(device: &Device) {
    eventually(|| device.lookup(offmap::HostRange::of(&0u8)) == Err(Error::Closed));
}

#[test]
fn a_drain_completes_the_work_and_frees_everything() {
    let backend = Stepped::new(GIB);
    let report = busy(&backend, Config::default()).0.fini(DRAIN);
    assert_eq!(counts(&report), [2, 2, 0, 1]);
    assert_eq!((report.never_freed_bytes, report.error), (KIB, None));
    backend.assert_nothing_left();
}

#[test]
fn dropping_the_last_handle_applies_the_configured_policy() {
    for policy in [DRAIN, FiniPolicy::Abandon] {
        let backend = Stepped::new(GIB);
        let (_, stream) = busy(&backend, config(|config| config.fini = policy));
        assert!(!backend.counts().closed && !backend.counts().abandoned);
        drop(stream);
        assert_eq!(
            (backend.counts().closed, backend.counts().abandoned),
            (policy == DRAIN, policy != DRAIN)
        );
    }
}

#[test]
fn abandoned_blocks_are_never_freed_even_after_their_work_completes() {
    let backend = Stepped::new(GIB);
    let (device, stream) = busy(&backend, Config::default());
    let report = device.fini(FiniPolicy::Abandon);
    assert_eq!(
        (counts(&report), report.abandoned_bytes),
        ([2, 0, 2, 1], 2 * KIB)
    );
    let at_fini = backend.counts();
    backend.finish(offmap::backend::RawStream(0));
    let _ = (device.collect(), device.trim(0), device.give_way());
    assert_eq!(device.fini(DRAIN), report);
    drop((device, stream));
    assert_eq!((backend.counts(), at_fini.frees), (at_fini, 0));
}

#[test]
fn untracked_maps_released_while_the_device_was_idle_do_not_count_as_active() {
    let backend = Stepped::new(GIB);
    let device = backend.open(Config::default());
    let stream = device.create_stream().unwrap();
    for waits in [true, true, true, false, false] {
        let map = device.alloc_untracked(KIB).unwrap();
        backend.read_unnamed(&stream, map).unwrap();
        if waits {
            stream.synchronize().unwrap();
        }
        device.release(map.id).unwrap();
    }
    assert_eq!(counts(&device.fini(DRAIN)), [2, 2, 0, 0]);
}

#[test]
fn abandoning_an_idle_device_frees_everything() {
    let backend = Stepped::new(GIB).eager();
    let report = busy(&backend, Config::default())
        .0
        .fini(FiniPolicy::Abandon);
    assert_eq!(counts(&report), [0, 0, 0, 2]);
    backend.assert_nothing_left();
}

#[test]
fn at_the_deadline_only_the_stuck_stream_is_abandoned_and_it_is_named() {
    let backend = Stepped::new(GIB);
    let device = backend.open(Config::default());
    let [(stuck, raw), (fine, _)] = [(); 2].map(|()| backend.stream(&device));
    backend.hold(raw);
    for stream in [&stuck, &fine] {
        backend.read(stream, stream.alloc(KIB).unwrap()).unwrap();
    }
    let label = "slow_kernel".into();
    stuck.begin().unwrap().label(&label);
    let report = device.fini(BRIEFLY);
    assert_eq!((counts(&report), report.error), ([2, 1, 1, 0], None));
    let [named] = &report.abandoned_streams[..] else {
        panic!("{:?}", report.abandoned_streams)
    };
    assert_eq!(
        (&*named.name, &named.labels[..]),
        ("stream 1", &["slow_kernel".into()][..])
    );
}

#[test]
fn what_abandoned_work_owns_is_leaked_and_its_memory_stays_mapped() {
    let (device, owned) = (host(MIB), Arc::new(()));
    let stream = device.create_stream().unwrap();
    let map = stream.alloc(8).unwrap();
    let kernel = stall(&stream, &[map]);
    let [kept, deferred, notified, late] = [(); 4].map(|()| owned.clone());
    stream.begin().unwrap().keep(kept);
    stream.defer(|| drop(deferred)).unwrap();
    stream.notify(|_| drop(notified)).unwrap();
    assert_eq!(device.fini(BRIEFLY).abandoned, 1);
    assert_eq!(stream.notify(|_| drop(late)), Err(Error::Closed));
    drop((kernel, stream, device));
    assert_eq!(Arc::strong_count(&owned), 5);
    // SAFETY: the host device's addresses are pointers, and abandoned memory is never unmapped.
    unsafe { (map.address as *mut u8).write_volatile(1) };
}

#[test]
fn a_wait_for_a_stream_dropped_after_abandonment_fails() {
    let (device, stream) = busy(&Stepped::new(GIB), Config::default());
    let other = device.create_stream().unwrap();
    other.fill(device.alloc(8).unwrap(), 0, 8).unwrap();
    let tickets = [stream.ticket(), other.ticket()];
    device.fini(FiniPolicy::Abandon);
    drop((stream, other));
    for ticket in tickets {
        assert_eq!(device.wait(&ticket), Err(Error::Closed));
        assert_eq!(device.poll(&ticket), Err(Error::Closed));
    }
}

#[test]
fn after_fini_new_work_is_refused_and_a_release_is_harmless() {
    let backend = Stepped::new(GIB);
    let (device, stream) = busy(&backend, Config::default());
    let map = stream.alloc(8).unwrap();
    let report = device.fini(DRAIN);
    let results = [
        device.alloc(8).map(drop),
        stream.alloc(KIB).map(drop),
        device.create_stream().map(drop),
        stream.upload(map, &[0; 8]),
        stream.download(&mut [0; 8], map),
        stream.fill(map, 0, 8),
        stream.defer(|| ()),
        stream.synchronize(),
    ];
    assert_eq!(results, [const { Err(Error::Closed) }; 8]);
    assert_eq!(
        (stream.release(map.id), device.release(map.id)),
        (Ok(()), Ok(()))
    );
    assert_eq!(device.fini(FiniPolicy::Abandon), report);
    assert_eq!(device.stats().reserved_bytes, 0);
    drop((device, stream));
    backend.assert_nothing_left();
}

#[test]
fn a_fault_is_reported_with_its_kernel_and_ends_the_drain() {
    let device = lazy_host(MIB);
    let stream = device.create_stream().unwrap();
    let (map, label) = (stream.alloc(8).unwrap(), "bad_kernel".into());
    let mut operation = stream.begin().unwrap();
    operation.label(&label);
    operation.write(map.id).unwrap();
    operation.run(|| panic!("expected")).unwrap();
    drop(operation);
    let report = device.fini(DRAIN);
    assert_eq!(counts(&report), [1, 0, 1, 0]);
    let expected = "the device faulted: a kernel panicked: expected, in bad_kernel on stream 1";
    assert_eq!(report.error.unwrap().to_string(), expected);
}

/// Gives `callback` to the collector's thread, or defers it.
fn on_completion(stream: &Stream, notify: bool, callback: impl FnOnce() + Send + 'static) {
    match notify {
        true => stream.notify(|_| callback()).unwrap(),
        false => stream.defer(callback).unwrap(),
    }
}

#[test]
fn fini_may_be_called_from_a_callback() {
    for notify in [false, true] {
        let backend = Stepped::new(GIB);
        let (device, stream) = busy(&backend, Config::default());
        let (inner, (sender, receiver)) = (device.clone(), channel());
        on_completion(&stream, notify, move || {
            sender.send(inner.fini(DRAIN)).unwrap()
        });
        let _ = stream.synchronize();
        assert_eq!(receiver.recv().unwrap(), device.fini(DRAIN));
        backend.assert_nothing_left();
    }
}

#[test]
fn fini_may_be_entered_again_from_a_callback_that_it_runs() {
    let backend = Stepped::new(GIB);
    let (device, stream) = busy(&backend, Config::default());
    let (inner, (sender, receiver)) = (device.clone(), channel());
    stream
        .defer(move || sender.send(inner.fini(DRAIN).abandoned).unwrap())
        .unwrap();
    assert_eq!(counts(&device.fini(DRAIN)), [2, 2, 0, 1]);
    assert_eq!(receiver.try_recv(), Ok(0));
    backend.assert_nothing_left();
}

#[test]
fn a_fini_inside_a_callback_and_one_on_another_thread_do_not_wait_for_each_other() {
    for notify in [false, true] {
        let backend = Stepped::new(GIB);
        let (device, stream) = busy(&backend, Config::default());
        let (inner, (started, has_started), (sender, receiver)) =
            (device.clone(), channel(), channel());
        on_completion(&stream, notify, move || {
            started.send(()).unwrap();
            wait_until_closing(&inner);
            sender.send(inner.fini(DRAIN)).unwrap();
        });
        std::thread::scope(|scope| {
            scope.spawn(|| stream.synchronize());
            has_started.recv().unwrap();
            assert_eq!(device.fini(DRAIN), receiver.recv().unwrap());
        });
        backend.assert_nothing_left();
    }
}

#[test]
fn a_wait_inside_a_callback_does_not_hold_fini_past_its_deadline() {
    let backend = Stepped::new(GIB);
    let device = backend.open(Config::default());
    let [(stuck, stuck_raw), (other, raw)] = [(); 2].map(|()| backend.stream(&device));
    for stream in [&stuck, &other] {
        backend.read(stream, stream.alloc(KIB).unwrap()).unwrap();
    }
    backend.hold(stuck_raw);
    let (sender, receiver) = channel();
    other
        .defer(move || sender.send(stuck.synchronize()).unwrap())
        .unwrap();
    device.begin_exit(DRAIN);
    backend.finish(raw);
    device.fini(BRIEFLY);
    assert_eq!(receiver.try_recv(), Ok(Err(Error::Interrupted)));
}

#[test]
fn the_deadline_interrupts_other_threads_waits_and_allocations() {
    let device = host(64 * MIB);
    let stream = device.create_stream().unwrap();
    let map = stream.alloc(60 * MIB).unwrap();
    let _kernel = stall(&stream, &[map]);
    let other = device.alloc(8).unwrap();
    stream.release(map.id).unwrap();
    let results = std::thread::scope(|scope| {
        let waits = [
            scope.spawn(|| stream.synchronize()),
            scope.spawn(|| stream.download(&mut [0; 8], other)),
            scope.spawn(|| device.alloc(60 * MIB).map(drop)),
        ];
        device.begin_exit(BRIEFLY);
        waits.map(|thread| thread.join().unwrap())
    });
    assert_eq!(results, [const { Err(Error::Interrupted) }; 3]);
    assert_eq!(device.drain(), Err(Error::Interrupted));
}

#[test]
fn the_report_counts_the_maps_that_were_active_when_exit_began() {
    let (device, stream) = busy(&Stepped::new(GIB), Config::default());
    device.begin_exit(DRAIN);
    stream.synchronize().unwrap();
    assert_eq!(counts(&device.fini(DRAIN)), [2, 2, 0, 1]);
}

#[test]
fn threads_that_keep_working_through_fini_get_closed_and_leave_nothing() {
    for _ in 0..30 {
        let backend = Stepped::new(GIB);
        let device = backend.open(Config::default());
        let work = |stream: Stream| -> offmap::Result<()> {
            let map = stream.alloc(8 * KIB)?;
            stream.upload(map, &[0; 8192])?;
            stream.release(map.id)?;
            stream.expose();
            device.release(device.alloc_untracked(32 * MIB)?.id)?;
            device.synchronize()
        };
        let work_until_refused = || loop {
            if let Err(error) = device.create_stream().and_then(work) {
                return error;
            }
        };
        std::thread::scope(|scope| {
            let threads = [(); 3].map(|()| scope.spawn(work_until_refused));
            eventually(|| device.peek_stats().allocations > 20);
            assert_eq!(device.fini(DRAIN).abandoned_streams, []);
            assert_eq!(
                threads.map(|thread| thread.join().unwrap()),
                [const { Error::Closed }; 3]
            );
        });
        drop(device);
        backend.assert_nothing_left();
    }
}

#[test]
fn a_kernel_that_drops_the_last_handle_does_not_stop_later_work() {
    let policy = support::config(|config| config.fini = FiniPolicy::Drain(None));
    let device = offmap::Device::new(offmap::backend::host::Host::new(MIB), policy).unwrap();
    let stream = device.create_stream().unwrap();
    let (held, (sender, ran)) = (stall(&stream, &[]), std::sync::mpsc::channel());
    stream.begin().unwrap().run(move || drop(device)).unwrap();
    (stream
        .begin()
        .unwrap()
        .run(move || sender.send(()).unwrap()))
    .unwrap();
    drop((stream, held));
    ran.recv_timeout(Duration::from_secs(60)).unwrap();
}
