//! Shows that a function means the same when one lane runs it alone, whatever the others do.
//!
//! GCC has all 32 lanes of a warp run the same code on the same values. Code that only computes,
//! loads, stores and branches does not depend on that. Its frame and its atomics do, and the edit
//! replaces those. Everything else is refused.

use super::frames::{Fork, Frames};
use super::updates::{self, Update};
use crate::lanes::refusal::{Refusal, require};
use crate::syntax::{Function, Graph, Kind, Line, bits, names};

/// The opcodes that compute a value from registers.
const ARITHMETIC: &str = "abs add and bfe bfi brev clz cnot copysign cos cvt cvta div ex2 fma lg2 \
    mad max min mov mul neg not or popc prmt rcp rem rsqrt selp set setp shf shl shr sin sqrt sub \
    tanh testp vadd vsub xor";

/// What the edit has to change in any function.
pub struct Statements<'a> {
    pub frames: Frames<'a>,
    pub updates: Vec<Update<'a>>,
    /// The atomics whose result is used.
    pub captures: Vec<usize>,
    /// The local memory that it needs.
    pub frame_bytes: u64,
}

/// `simd` tells the statements that belong to a `simd` loop which has been proved apart.
pub fn check<'a>(
    graph: &Graph<'a, 'a>,
    fork: Fork,
    simd: impl Fn(usize) -> bool,
) -> Result<Statements<'a>, Refusal> {
    let function = graph.function;
    let is_reachable = graph.after(0, |_| false);
    let (frames, mut frame_bytes) = (Frames::of(function, fork), 0);
    for at in (0..function.len()).filter(|&at| at == 0 || is_reachable[at]) {
        let line = &function.lines[at];
        match &function.kinds[at] {
            Kind::Assembly => return Err(Refusal::Assembly),
            Kind::Frame(frame) if frames.has_escaped(at) => {
                frame_bytes += frame.bytes + frame.stack_bytes;
            }
            Kind::Frame(frame) => frame_bytes += frame.stack_bytes,
            Kind::Directive => frame_bytes += local_bytes(line.text).unwrap_or(0),
            _ if is_simt(function, at) => require(simd(at), Refusal::InnerSimd)?,
            Kind::Instruction => instruction(function, at)?,
            _ => {}
        }
    }
    let (updates, captures) = updates::find(function, &frames)?;
    Ok(Statements {
        updates,
        captures,
        frames,
        frame_bytes,
    })
}

/// The size that a call of `memcpy` or its like is given, or the largest one if that is not known.
pub fn copied_bytes(graph: &Graph, at: usize) -> Option<u64> {
    let call = graph.function.call(at)?;
    let ("memcpy" | "memmove" | "memset", &[_, _, size]) = (call.callee, &call.arguments[..])
    else {
        return None;
    };
    let bytes = graph.constant(size, at).and_then(|text| text.parse().ok());
    Some(bytes.unwrap_or(u64::MAX))
}

fn local_bytes(directive: &str) -> Option<u64> {
    let (_, size) = directive.strip_prefix(".local ")?.split_once('[')?;
    size.split(']').next()?.parse().ok()
}

/// Whether a statement is part of GCC's way of giving the lanes a `simd` loop's iterations.
pub fn is_simt(function: &Function, at: usize) -> bool {
    let line = &function.lines[at];
    match function.kinds[at] {
        Kind::ModeSwitch | Kind::SimtStack(_) => true,
        Kind::Instruction if line.verb() == "shfl" => !is_broadcast(function, line),
        Kind::Instruction => {
            line.opcode == "vote.sync.ballot.b32"
                || line.opcode == "mov.u32" && line.operands.get(1) == Some(&"%laneid")
        }
        _ => false,
    }
}

/// Whether a shuffle only hands the other lanes what the chosen one got from an atomic or a call.
fn is_broadcast(function: &Function, shuffle: &Line) -> bool {
    let [to, from, lane, ..] = shuffle.operands[..] else {
        return false;
    };
    let prologues = function.lines.iter().zip(&function.kinds);
    let mut prologues = prologues.filter(|(_, kind)| matches!(kind, Kind::Mode));
    to == from && prologues.any(|(line, _)| names(line.text).any(|(_, name)| name == lane))
}

fn instruction(function: &Function, at: usize) -> Result<(), Refusal> {
    let line = &function.lines[at];
    let is_plain = |modifier| {
        matches!(modifier, "param" | "global" | "const" | "v2") || bits(modifier).is_some()
    };
    let moves_stack = |register: &&str| register.starts_with("%stack");
    require(
        !function.writes(at).iter().any(moves_stack),
        Refusal::VariableFrame,
    )?;
    let is_allowed = match line.verb() {
        "ld" | "st" => line.opcode.split('.').skip(1).all(is_plain),
        "atom" | "shfl" | "trap" => true,
        "bar" => line.opcode == "bar.warp.sync",
        verb => ARITHMETIC.split(' ').any(|known| known == verb),
    };
    let is_own = |register: &&str| {
        let is_parameter = register.starts_with("%in_ar") || *register == "%value_out";
        is_parameter || function.types.contains_key(register)
    };
    match function.reads(at).into_iter().find(|r| !is_own(r)) {
        Some(special) => Err(Refusal::Instruction(special.into())),
        None if is_allowed && !line.opcode.contains(".shared") => Ok(()),
        None => Err(Refusal::Instruction(line.opcode.into())),
    }
}
