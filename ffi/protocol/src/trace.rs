//! Writes a timeline in the Trace Event format, which Perfetto opens.
//!
//! Events gather in a buffer of fixed size. Each flush replaces the file's closing brackets with
//! the events and new brackets, under a file lock. So the file is whole JSON between flushes, even
//! if the program is killed, and the processes of one run can share it. The command adds
//! the events that a killed process still had in its buffer, from a [`Backup`].

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use crate::clock::now_ns;
use crate::files::is_stream;
use crate::trace_backup::{self, Backup, flock};

const BUFFER: usize = 256 << 10;
const CLOSING: &[u8] = b"\n]}\n";

/// One process's way into a trace file. Times are those of [`now_ns`](crate::now_ns).
///
/// After a failed write it drops further events, and [`Trace::flush`] returns the error. Dropping
/// it does not flush.
#[derive(Debug)]
pub struct Trace {
    file: File,
    pid: u32,
    buffer: Vec<u8>,
    backup: Option<Backup>,
    failed: Option<(io::ErrorKind, String)>,
}

impl Trace {
    /// Joins the trace at `path` if the same `run` began it, and otherwise replaces it.
    ///
    /// `run` is [`Settings::collect`](crate::Settings::collect). `None` joins nothing.
    pub fn open(path: &Path, run: Option<&Path>) -> io::Result<Self> {
        if is_stream(path) {
            return Err(io::Error::other("a trace needs a regular file"));
        }
        let name = run.and_then(Path::file_name).unwrap_or_default();
        let name = serde_json::to_string(&name.to_string_lossy())?;
        let opening = format!(
            "{{\"displayTimeUnit\":\"ns\",\"otherData\":{{\"offmap_trace_version\":1,\"run\":{name}}},\
             \"traceEvents\":["
        );
        let mut options = File::options();
        let file = (options.read(true).write(true).create(true).truncate(false)).open(path)?;
        let lock = Lock::take(&file)?;
        if run.is_none() || !holds(&file, 0, opening.as_bytes()) {
            file.set_len(0)?;
            file.write_all_at(&[opening.as_bytes(), CLOSING].concat(), 0)?;
        }
        drop(lock);
        let pid = std::process::id();
        let stem = run.map(|run| run.join(format!("{}-{pid}", now_ns())));
        Ok(Self {
            file,
            pid,
            backup: stem.and_then(|stem| Backup::new(&stem, path, BUFFER)),
            buffer: Vec::new(),
            failed: None,
        })
    }

    /// Names this process's group of tracks.
    pub fn name_process(&mut self, name: &str) {
        self.name("process_name", 0, name);
    }

    /// Names a track. Tracks are numbered from 1.
    pub fn name_track(&mut self, track: u32, name: &str) {
        self.name("thread_name", track, name);
    }

    /// Adds a slice. Slices on one track must not overlap. `place` is left out if it is empty.
    pub fn slice(
        &mut self,
        track: u32,
        category: &str,
        name: &str,
        time: std::ops::Range<u64>,
        place: &str,
        args: &[(&str, u64)],
    ) {
        self.event('X', name, |out| {
            text(out, "cat", category)?;
            write!(out, ",\"tid\":{track}")?;
            micros(out, "ts", time.start)?;
            micros(out, "dur", time.end.saturating_sub(time.start))?;
            arguments(out, place, args)
        });
    }

    /// Begins the life of the map `id`. Lives may overlap; those of one `name` are drawn together.
    pub fn begin_life(&mut self, name: &str, id: u64, at: u64, place: &str, args: &[(&str, u64)]) {
        self.life('b', name, id, at, place, args);
    }

    /// Ends what [`Trace::begin_life`] began with the same `name` and `id`.
    pub fn end_life(&mut self, name: &str, id: u64, at: u64, args: &[(&str, u64)]) {
        self.life('e', name, id, at, "", args);
    }

    /// Sets the counters `values` of the group `name`.
    pub fn counters(&mut self, name: &str, at: u64, values: &[(&str, u64)]) {
        self.event('C', name, |out| {
            micros(out, "ts", at)?;
            arguments(out, "", values)
        });
    }

    /// Writes out the buffer, and says whether every event so far is in the file.
    pub fn flush(&mut self) -> io::Result<()> {
        // A forked child holds a copy of events that its parent will write.
        if !self.buffer.is_empty() && self.pid == std::process::id() {
            let written = append(&self.file, &mut self.buffer, self.backup.as_mut());
            self.failed = written.err().map(|e| (e.kind(), e.to_string()));
        }
        self.buffer.clear();
        (self.failed.clone()).map_or(Ok(()), |(kind, text)| Err(io::Error::new(kind, text)))
    }

    fn name(&mut self, what: &str, track: u32, name: &str) {
        self.event('M', what, |out| {
            write!(out, ",\"tid\":{track},\"args\":{{\"name\":")?;
            serde_json::to_writer(&mut *out, name)?;
            out.write_all(b"}")
        });
    }

    fn life(
        &mut self,
        phase: char,
        name: &str,
        id: u64,
        at: u64,
        place: &str,
        args: &[(&str, u64)],
    ) {
        self.event(phase, name, |out| {
            write!(out, ",\"cat\":\"map\",\"id2\":{{\"local\":\"{id:#x}\"}}")?;
            micros(out, "ts", at)?;
            arguments(out, place, args)
        });
    }

    fn event(
        &mut self,
        phase: char,
        name: &str,
        fields: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) {
        if self.failed.is_some() {
            return;
        }
        let out = &mut self.buffer;
        let start = out.len();
        // Writing to a `Vec` cannot fail.
        let _ = write!(out, ",\n{{\"ph\":\"{phase}\",\"pid\":{}", self.pid)
            .and_then(|()| text(out, "name", name))
            .and_then(|()| fields(out));
        out.push(b'}');
        if out.len() >= BUFFER {
            // The error is kept for the caller's own flush.
            let _ = self.flush();
        } else if let Some(backup) = &mut self.backup {
            backup.push(&out[start..]);
        }
    }
}

fn text(out: &mut Vec<u8>, key: &str, value: &str) -> io::Result<()> {
    write!(out, ",\"{key}\":")?;
    Ok(serde_json::to_writer(out, value)?)
}

fn micros(out: &mut Vec<u8>, key: &str, ns: u64) -> io::Result<()> {
    write!(out, ",\"{key}\":{}.{:03}", ns / 1000, ns % 1000)
}

fn arguments(out: &mut Vec<u8>, place: &str, values: &[(&str, u64)]) -> io::Result<()> {
    out.extend(b",\"args\":{");
    for (position, (key, value)) in values.iter().enumerate() {
        out.extend((position > 0).then_some(b','));
        serde_json::to_writer(&mut *out, key)?;
        write!(out, ":{value}")?;
    }
    if !place.is_empty() {
        out.extend((!values.is_empty()).then_some(b','));
        out.extend(b"\"place\":");
        serde_json::to_writer(&mut *out, place)?;
    }
    out.write_all(b"}")
}

/// Adds to their traces the events that the processes of the run in `directory` ended without
/// writing. Returns whether all of those processes have ended.
pub fn complete_traces(directory: &Path) -> io::Result<bool> {
    trace_backup::drain(directory, |mut left| {
        let file = File::options().read(true).write(true).open(&left.trace)?;
        if let Some(offset) = left.writing_at {
            let _lock = Lock::take(&file)?;
            let end = file.metadata()?.len().saturating_sub(CLOSING.len() as u64);
            // The first event of a file has no comma.
            let has_events = [0, 1]
                .iter()
                .any(|&skip| holds(&file, offset, &left.events[skip..]));
            if has_events && holds(&file, end, CLOSING) {
                return Ok(());
            }
            // A partial write also spoils whatever other processes have added since.
            file.set_len(offset)?;
            file.write_all_at(CLOSING, offset)?;
        }
        append(&file, &mut left.events, None)
    })
}

fn holds(file: &File, offset: u64, bytes: &[u8]) -> bool {
    let mut found = vec![0; bytes.len()];
    file.read_exact_at(&mut found, offset).is_ok() && found == bytes
}

/// Puts `events`, which begin with a comma, before the file's [`CLOSING`].
fn append(file: &File, events: &mut Vec<u8>, mut backup: Option<&mut Backup>) -> io::Result<()> {
    let _lock = Lock::take(file)?;
    let length = file.metadata()?.len();
    let end = length.saturating_sub(CLOSING.len() as u64).max(1);
    let mut last = [0];
    file.read_exact_at(&mut last, end - 1)?;
    let first_event = last == *b"[";
    events.extend(CLOSING);
    if let Some(backup) = &mut backup {
        backup.begin_write(end);
    }
    let written = file.write_all_at(&events[usize::from(first_event)..], end);
    // On a full disk, keep what was there.
    let written =
        written.inspect_err(|_| drop(file.set_len(length).and(file.write_all_at(CLOSING, end))));
    if let Some(backup) = backup {
        backup.clear();
    }
    written
}

/// Keeps other processes out of a file until dropped.
struct Lock<'a>(&'a File);

impl<'a> Lock<'a> {
    /// Gives up after a second, so that a stopped process cannot hold up another's exit.
    fn take(file: &'a File) -> io::Result<Self> {
        let lock = Self(file);
        for _ in 0..1000 {
            match flock(file, libc::LOCK_EX | libc::LOCK_NB) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                // Some cluster file systems have no locks; a lone writer needs none.
                _ => return Ok(lock),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        let _ = flock(self.0, libc::LOCK_UN);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn events(path: &Path) -> Vec<Value> {
        let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        trace["traceEvents"].as_array().unwrap().clone()
    }

    #[test]
    fn names_stay_text() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut trace = Trace::open(file.path(), None).unwrap();
        assert!(events(file.path()).is_empty());
        let name = "operator\"\" _x\\\n\"}]";
        trace.name_track(1, name);
        trace.slice(
            1,
            "kernel",
            name,
            1_000_005..1_002_505,
            name,
            &[("a", 1), ("b", 2)],
        );
        trace.flush().unwrap();
        let found = events(file.path());
        assert_eq!(found[0]["args"]["name"], name);
        let slice = json!({
            "ph": "X", "pid": std::process::id(), "tid": 1, "cat": "kernel", "name": name,
            "ts": 1000.005, "dur": 2.5, "args": {"a": 1, "b": 2, "place": name},
        });
        assert_eq!(found[1], slice);
    }

    #[test]
    fn a_long_trace_streams_and_is_whole_without_a_last_flush() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut trace = Trace::open(file.path(), None).unwrap();
        for at in 0..50_000 {
            trace.counters("bytes", at, &[("live", at)]);
        }
        assert!(trace.buffer.capacity() <= 4 * BUFFER);
        assert!(events(file.path()).len() > 45_000);
    }

    #[test]
    fn the_command_adds_what_a_process_left_even_in_the_middle_of_a_write() {
        for is_torn in [false, true] {
            let run = tempfile::tempdir().unwrap();
            let path = run.path().join("trace");
            let mut trace = Trace::open(&path, Some(run.path())).unwrap();
            (0..5000).for_each(|at| trace.counters("bytes", at, &[("live", at)]));
            complete_traces(run.path()).unwrap();
            assert!(
                (1..5000).contains(&events(&path).len()),
                "its owner is still running"
            );
            if is_torn {
                let end = path.metadata().unwrap().len() - CLOSING.len() as u64;
                trace.backup.as_mut().unwrap().begin_write(end);
                trace.file.write_all_at(&trace.buffer[..1000], end).unwrap();
            }
            drop(trace);
            complete_traces(run.path()).unwrap();
            let found: Vec<_> = events(&path)
                .iter()
                .map(|e| e["args"]["live"].clone())
                .collect();
            assert!(found == (0..5000).collect::<Vec<_>>(), "{}", found.len());
        }
    }

    #[test]
    fn writers_of_one_run_share_a_file_and_the_next_run_replaces_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let write = |run: &str, lives| {
            let mut trace = Trace::open(file.path(), Some(run.as_ref())).unwrap();
            for id in 0..lives {
                trace.begin_life("map", id, id, "", &[]);
                trace.flush().unwrap();
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| write("first", 200));
            }
        });
        assert_eq!(events(file.path()).len(), 800);
        write("second", 1);
        assert_eq!(events(file.path()).len(), 1);
    }
}
