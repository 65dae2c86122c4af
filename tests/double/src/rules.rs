//! The rules that the double holds its client to, and how a breach ends the test.

use std::fmt::Arguments;
use std::sync::LazyLock;

use crate::code::Code;
use crate::settings;
use crate::stop::stop;

/// The rules that `DOUBLE_ALLOW` lets the client break.
pub static ALLOWED: LazyLock<Vec<Rule>> =
    LazyLock::new(|| settings::read("DOUBLE_ALLOW", parse).unwrap_or_default());

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Free,
    Reuse,
    Shutdown,
    Context,
    Handle,
    Callback,
    Fork,
    Leak,
}

impl Rule {
    pub const ALL: [Self; 8] = [
        Self::Free,
        Self::Reuse,
        Self::Shutdown,
        Self::Context,
        Self::Handle,
        Self::Callback,
        Self::Fork,
        Self::Leak,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Free => "free",
            Self::Reuse => "reuse",
            Self::Shutdown => "shutdown",
            Self::Context => "context",
            Self::Handle => "handle",
            Self::Callback => "callback",
            Self::Fork => "fork",
            Self::Leak => "leak",
        }
    }

    /// Ends the process, unless the test allows this rule to be broken.
    pub fn broken(self, detail: Arguments) {
        if !ALLOWED.contains(&self) {
            stop(format_args!("{}: {detail}", self.name()));
        }
    }

    /// As [`Rule::broken`], for a call that the real driver answers with `code`.
    pub fn refuse(self, code: Code, detail: Arguments) -> Code {
        self.broken(detail);
        code
    }
}

fn parse(text: &str) -> Option<Vec<Rule>> {
    if text == "all" {
        return Some(Rule::ALL.to_vec());
    }
    let find = |name| Rule::ALL.into_iter().find(|rule| rule.name() == name);
    text.split(',').map(find).collect()
}
