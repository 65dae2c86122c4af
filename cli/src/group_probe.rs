//! Finds out whether a signal that reached the command has reached the program too.
//!
//! A terminal, `mpirun` and `timeout` signal a whole process group, and a batch system may signal
//! each process of a job. Passing such a signal on would deliver it twice, and many programs take
//! a second signal as the order to give up their checkpoint. Linux does not say to whom else a
//! signal went. So the command starts a second child, the probe, which sleeps with its signals
//! blocked. A signal that the probe has from the same sender went to the program as well.
//!
//! The probe's command line holds the program's words and not the command's name, so `pkill -f`
//! treats it as it treats the program. A signal for the command alone is passed on after
//! [`SENDER_DELAY`]. A sender that takes longer to go from the command to its children delivers twice.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::signals::{self, Received};

/// The name under which this executable acts as the probe.
pub const NAME: &str = "signal-probe";
/// How long a sender may take to get from one process of a job to the next.
const SENDER_DELAY: Duration = Duration::from_millis(50);
/// The question that makes the probe drop the signals it has so far.
const FORGET: Received = Received {
    signal: 0,
    sender: 0,
};

/// The command's end. Dropping it ends the probe.
pub struct GroupProbe {
    socket: UnixStream,
    process: Child,
}

impl GroupProbe {
    /// The caller has blocked the signals, and the probe inherits that.
    pub fn start(program: &Command) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let process = (Command::new("/proc/self/exe").arg0(NAME))
            .arg(program.get_program())
            .args(program.get_args())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { socket, process })
    }

    /// A function for the program's process to call once it exists. It is async-signal-safe.
    pub fn forget_earlier_signals(&self) -> io::Result<impl Fn() + use<>> {
        let socket = self.socket.try_clone()?;
        Ok(move || drop(ask(&socket, FORGET)))
    }

    /// Whether the probe has this signal too. A probe that was killed has none.
    pub fn has(&self, received: Received) -> bool {
        ask(&self.socket, received).unwrap_or(false)
    }
}

impl Drop for GroupProbe {
    fn drop(&mut self) {
        // It cannot be left behind: a launcher may wait for every process of the group.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn ask(mut socket: &UnixStream, question: Received) -> io::Result<bool> {
    let words = [question.signal, question.sender].map(i32::to_ne_bytes);
    socket.write_all(words.as_flattened())?;
    let mut answer = [0];
    socket.read_exact(&mut answer)?;
    Ok(answer == [1])
}

/// The probe's whole life: it answers questions on its standard input until the command has gone.
pub fn serve() -> io::Result<()> {
    let mut socket = UnixStream::from(std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?);
    let all = signals::set(signals::passed_on());
    loop {
        let mut words = [[0; 4]; 2];
        socket.read_exact(words.as_flattened_mut())?;
        let [signal, sender] = words.map(i32::from_ne_bytes);
        let question = Received { signal, sender };
        let (set, limit) = match question {
            FORGET => (all, Duration::ZERO),
            _ => (signals::set([signal]), SENDER_DELAY),
        };
        let found =
            std::iter::from_fn(|| signals::take(&set, Some(limit))).any(|had| had == question);
        socket.write_all(&[found.into()])?;
    }
}
