//! Futures and timed waits.

#![allow(clippy::unwrap_used)]

mod support;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use offmap::{Buffer, Error, FiniPolicy};
use support::{MIB, eventually, host, lazy_host, stall};

/// Only turns a hang into a failure.
const LONG: Duration = Duration::from_secs(60);

struct Signal(Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// A future that has been polled and found pending. It is polled again only when it is woken.
struct Task<F> {
    future: Pin<Box<F>>,
    waker: Waker,
    woken: Receiver<()>,
}

impl<F: Future> Task<F> {
    fn start(future: impl IntoFuture<IntoFuture = F>) -> Self {
        let mut future = Box::pin(future.into_future());
        // The first waker is replaced, as happens when a future moves to another task.
        let (sender, woken) = channel();
        let waker = Waker::from(Arc::new(Signal(sender)));
        for waker in [Waker::noop(), &waker] {
            let context = &mut Context::from_waker(waker);
            assert!(future.as_mut().poll(context).is_pending());
        }
        Self {
            future,
            waker,
            woken,
        }
    }

    fn finish(mut self) -> F::Output {
        loop {
            self.woken.recv_timeout(LONG).unwrap();
            let context = &mut Context::from_waker(&self.waker);
            if let Poll::Ready(output) = self.future.as_mut().poll(context) {
                return output;
            }
        }
    }
}

#[test]
fn a_download_wakes_its_task() {
    let stream = host(64 * MIB).create_stream().unwrap();
    let buffer = Buffer::from_slice(&stream, &[1_u8, 2, 3]).unwrap();
    let stalled = stall(&stream, &[]);
    let typed = Task::start(buffer.start_download(&stream).unwrap());
    let bytes = Task::start(stream.start_download(buffer.id(), 2).unwrap());
    drop((buffer, stream, stalled));
    assert_eq!(typed.finish().unwrap(), [1, 2, 3]);
    assert_eq!(bytes.finish().unwrap(), [1, 2]);
}

#[test]
fn an_older_ticket_does_not_wait_behind_a_newer_one() {
    let stream = host(64 * MIB).create_stream().unwrap();
    let first = stall(&stream, &[]);
    let older = stream.ticket();
    let second = stall(&stream, &[]);
    let (newer, older) = (Task::start(stream.ticket()), Task::start(older));
    drop(first);
    older.finish().unwrap();
    drop(second);
    newer.finish().unwrap();
}

#[test]
fn the_future_of_an_operation_does_not_wait_for_later_work() {
    let stream = host(64 * MIB).create_stream().unwrap();
    let first = stall(&stream, &[]);
    let future = stream.begin().unwrap().finish().into_future();
    let _second = stall(&stream, &[]);
    let task = Task::start(future);
    drop(first);
    task.finish().unwrap();
}

#[test]
fn a_future_that_starts_during_fini_resolves_while_fini_still_waits() {
    let device = host(64 * MIB);
    let [first, second] = [(); 2].map(|()| device.create_stream().unwrap());
    let (stalled, stalled_longer) = (stall(&first, &[]), stall(&second, &[]));
    std::thread::scope(|scope| {
        let fini = scope.spawn(|| device.fini(FiniPolicy::Drain(Some(LONG / 2))));
        eventually(|| first.begin().is_err());
        let task = Task::start(first.ticket());
        drop(stalled);
        task.finish().unwrap();
        drop(stalled_longer);
        assert_eq!(fini.join().unwrap().abandoned_streams, []);
    });
}

#[test]
fn a_future_in_a_callback_that_fini_runs_ends_at_the_deadline() {
    let device = host(64 * MIB);
    let [first, second] = [(); 2].map(|()| device.create_stream().unwrap());
    let (stalled, _for_ever) = (stall(&first, &[]), stall(&second, &[]));
    let (ticket, (sender, outcome)) = (second.ticket(), channel());
    let wait = move || _ = sender.send(pollster::block_on(ticket.into_future()));
    first.defer(wait).unwrap();
    drop(stalled);
    std::thread::spawn(move || device.fini(FiniPolicy::Drain(Some(Duration::from_millis(500)))));
    assert_eq!(outcome.recv_timeout(LONG), Ok(Err(Error::Closed)));
}

#[test]
fn a_fault_resolves_a_future() {
    let stream = host(64 * MIB).create_stream().unwrap();
    let stalled = stall(&stream, &[]);
    stream.begin().unwrap().run(|| panic!("lost")).unwrap();
    let task = Task::start(stream.ticket());
    drop(stalled);
    assert!(matches!(task.finish(), Err(Error::Fault { .. })));
}

#[test]
fn abandonment_resolves_futures_made_before_and_after_it() {
    let device = host(64 * MIB);
    let stream = device.create_stream().unwrap();
    let buffer = Buffer::<u8>::zeroed(&stream, 4).unwrap();
    let _stalled = stall(&stream, &[]);
    let ticket = stream.ticket();
    let waiting = Task::start(ticket.clone());
    let reading = Task::start(buffer.start_download(&stream).unwrap());

    device.fini(FiniPolicy::Abandon);
    assert_eq!(waiting.finish(), Err(Error::Closed));
    assert_eq!(reading.finish(), Err(Error::Closed));
    let late = || pollster::block_on(ticket.clone().into_future());
    assert_eq!(late(), Err(Error::Closed));
    drop((buffer, stream, device));
    assert_eq!(late(), Err(Error::Closed));
}

#[test]
fn work_that_the_last_handles_drain_resolves_its_future() {
    let stream = host(64 * MIB).create_stream().unwrap();
    let stalled = stall(&stream, &[]);
    let ticket = stream.ticket();
    let task = Task::start(ticket.clone());
    drop((stalled, stream));
    task.finish().unwrap();
    pollster::block_on(ticket.into_future()).unwrap();
}

#[test]
fn a_dropped_future_lets_go_of_its_waker() {
    let stream = host(64 * MIB).create_stream().unwrap();
    let _stalled = stall(&stream, &[]);
    let Task { woken, .. } = { Task::start(stream.ticket()) };
    assert_eq!(woken.recv(), Err(std::sync::mpsc::RecvError));
}

#[test]
fn a_timed_wait_ends_with_the_work_or_without_it() {
    let device = lazy_host(64 * MIB);
    let stream = device.create_stream().unwrap();
    let stalled = stall(&stream, &[]);
    for timeout in [Duration::ZERO, Duration::from_millis(20)] {
        let started = std::time::Instant::now();
        assert_eq!(stream.synchronize_timeout(timeout), Ok(false));
        assert!(started.elapsed() >= timeout);
    }
    drop(stalled);
    assert_eq!(stream.synchronize_timeout(Duration::MAX), Ok(true));

    stream.begin().unwrap().run(|| panic!("lost")).unwrap();
    let failed = device.wait_timeout(&stream.ticket(), LONG);
    assert!(matches!(failed, Err(Error::Fault { .. })));
}
