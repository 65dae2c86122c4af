//! File names with placeholders for the process that writes them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use offmap::parse::Parsed;

use crate::report::Process;

/// A path in which `%p` is the process id, `%r` the MPI rank, `%h` the host name and `%%` is `%`.
///
/// It is made absolute when it is read, so a program that changes directory does not move it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathPattern(OsString);

impl PathPattern {
    /// Checks the placeholders in `text`.
    pub fn parse(text: &OsStr) -> Parsed<Self> {
        let known = |code: &u8| b"prh%".contains(code);
        if !codes(text).all(|code| code.is_some_and(known)) {
            return Err(
                "a file name in which % is followed by p (process), r (rank), h (host) or %",
            );
        }
        // A % in the working directory's name is no placeholder. An absolute `text` replaces it.
        let directory = std::env::current_dir().unwrap_or_default().into_os_string();
        let parts: Vec<_> = directory.as_bytes().split(|&byte| byte == b'%').collect();
        let directory = PathBuf::from(OsString::from_vec(parts.join(&b"%%"[..])));
        Ok(Self(directory.join(text).into()))
    }

    /// The pattern as a value for the environment.
    pub fn as_os_str(&self) -> &OsStr {
        &self.0
    }

    /// Whether the ranks of a job each get a file of their own.
    pub fn separates_ranks(&self) -> bool {
        codes(&self.0).any(|code| matches!(code, Some(b'p' | b'r')))
    }

    /// Whether every process gets a file of its own.
    pub fn separates_processes(&self) -> bool {
        codes(&self.0).any(|code| code == Some(&b'p'))
    }

    /// The file of `process`. Outside MPI its rank is 0.
    pub fn expand(&self, process: &Process) -> PathBuf {
        let mut path = Vec::new();
        let mut bytes = self.0.as_bytes().iter();
        while let Some(&byte) = bytes.next() {
            match (byte == b'%').then(|| bytes.next()).flatten() {
                Some(b'p') => path.extend(process.pid.to_string().bytes()),
                Some(b'r') => path.extend(process.rank.unwrap_or(0).to_string().bytes()),
                Some(b'h') => path.extend(process.host.replace('/', "_").bytes()),
                _ => path.push(byte),
            }
        }
        OsString::from_vec(path).into()
    }
}

/// What follows each `%`; `None` for one that ends the text.
fn codes(text: &OsStr) -> impl Iterator<Item = Option<&u8>> {
    let mut bytes = text.as_bytes().iter();
    std::iter::from_fn(move || bytes.find(|&&byte| byte == b'%').map(|_| bytes.next()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Parsed<PathPattern> {
        PathPattern::parse(text.as_ref())
    }

    #[test]
    fn placeholders_name_the_process() {
        let process = Process {
            pid: 41,
            rank: Some(3),
            host: "node7".into(),
            ..Process::default()
        };
        let path = pattern("/out/%h/100%%p.%r.%p").unwrap().expand(&process);
        assert_eq!(path, PathBuf::from("/out/node7/100%p.3.41"));
        let relative = pattern("r.json").unwrap().expand(&process);
        assert_eq!(relative, std::env::current_dir().unwrap().join("r.json"));
    }

    #[test]
    fn an_escaped_percent_separates_nothing() {
        assert!(pattern("/%r").unwrap().separates_ranks());
        assert!(!pattern("/%%r.%h").unwrap().separates_ranks());
        assert!(pattern("/50%").is_err());
    }
}
