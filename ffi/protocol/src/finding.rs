//! A mistake that `--check` has seen a program make.

use serde::{Deserialize, Serialize};

use crate::place::Place;

/// One mistake, however often the program made it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    /// `race`, `overrun` or `unmapped`. Later releases may add kinds.
    pub kind: String,
    /// What happened.
    pub message: String,
    /// The lines that took part.
    pub places: Vec<Involved>,
    /// What to change.
    pub advice: String,
}

/// A line that took part in a mistake.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Involved {
    /// A word for its part, such as `writes` or `mapped`.
    pub role: String,
    /// Where it is.
    pub place: Place,
}
