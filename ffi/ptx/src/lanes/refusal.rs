//! Why a region is not spread over the lanes. There is one reason for each condition of the proof.

use std::fmt;

/// The most that a lane's frames may add up to. The driver sets that much memory aside for every
/// lane that the GPU can hold, which makes about 1 GiB on an H100.
pub const MOST_FRAME_BYTES: u64 = 4096;

/// A condition that a region does not meet. It displays as words that follow "the region".
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the words that each displays describe it")]
pub enum Refusal {
    UntestedVersion,
    UnknownShape,
    NoTeams,
    NoDistribution,
    InnerParallel,
    NumbersTeams,
    NumbersThreads,
    EarlyEffect,
    CostlySetup,
    LimitedSimd,
    LimitedTeams,
    InnerSimd,
    RowWalk,
    Runtime(String),
    Callee(String, Box<Refusal>),
    IndirectCall,
    Recursion,
    Assembly,
    Instruction(String),
    VariableFrame,
    LargeFrames,
    AtomicUpdate,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::UntestedVersion => "is in a version of PTX that the edits were not tested with",
            Self::UnknownShape => "is not laid out as GCC 12 to 16 lay out a region",
            Self::NoTeams => "has no `teams` construct",
            Self::NoDistribution => "has no `distribute` loop, or has `dist_schedule` with a chunk",
            Self::InnerParallel => "has more than one `parallel` construct",
            Self::NumbersTeams => "numbers or counts its teams, or has several `distribute` loops",
            Self::NumbersThreads => {
                "numbers or counts its threads, or does not have exactly one worksharing loop"
            }
            Self::EarlyEffect => "writes to memory or calls a function before its loop",
            Self::CostlySetup => {
                "has a loop or a large copy outside its worksharing loop, as a large \
                 `firstprivate` or `reduction` variable or a non-rectangular `collapse` needs"
            }
            Self::LimitedSimd => {
                "has `simd` with `thread_limit` or `num_threads`, and `num_teams` or an inner `parallel`"
            }
            Self::LimitedTeams => {
                "has its teams limited by `omp_set_num_teams` or a variable such as `OMP_NUM_TEAMS_DEV`"
            }
            Self::InnerSimd => "has a `simd` loop that could not be shown to be its outermost loop",
            Self::RowWalk => "has `simd` with `collapse` in a form that could not be cut short",
            Self::Runtime(name) => return write!(f, "calls `{name}`"),
            Self::Callee(name, why) => return write!(f, "calls `{name}`, which {why}"),
            Self::IndirectCall => "calls a function through a pointer",
            Self::Recursion => "is recursive",
            Self::Assembly => "has inline assembly",
            Self::Instruction(opcode) => {
                return write!(f, "has `{opcode}`, which may depend on other threads");
            }
            Self::VariableFrame => "has an array whose size is not known at compile time",
            Self::LargeFrames => {
                return write!(f, "has over {MOST_FRAME_BYTES} bytes of private variables");
            }
            Self::AtomicUpdate => {
                "has an atomic or a reduction that is not a sum, a product, a minimum, a maximum or \
                 a bitwise operation on 32 or 64 bits, or that captures anything but an integer sum"
            }
        })
    }
}

/// `Ok` if the condition holds.
pub fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}
