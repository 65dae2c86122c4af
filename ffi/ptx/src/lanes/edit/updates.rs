//! Writes the atomic updates that a lane makes on its own, and the ends of reductions.
//!
//! Every iteration is now a team that ends by combining its result with the program's variable. A
//! lane keeps a running result in a register instead, for as long as the address stays the same. When
//! the kernel ends, each block combines its lanes' results and makes one atomic update.

use crate::lanes::proof::{Proof, Update};
use crate::retry::Term;
use crate::syntax::{Line, address, bits};
use crate::target::LEAST_FLOAT;

const COMBINE: &str = include_str!("combine.ptx");
const ACCUMULATE: &str = include_str!("accumulate.ptx");
const GATHER: &str = include_str!("gather.ptx");
const GATHER_WARP: &str = include_str!("gather_warp.ptx");

/// The memory through which a block's threads hand each other their addresses and results.
pub const SHARED: &str = ".shared .align 16 .b8 %offmap_results[4096];\n";

/// The function that combines a term with memory.
fn combiner_name(term: &Term) -> String {
    format!(
        "__offmap_{}_{}",
        term.operator.replace('.', "_"),
        term.data_type
    )
}

/// `template` with its words in capitals filled in.
fn fill(template: &str, update: &Update) -> String {
    let Term {
        operator,
        data_type,
        ..
    } = update.term;
    template
        .replace("HAND_IN", HAND_IN)
        .replace("AT_ONCE", AT_ONCE)
        .replace("COMBINER", &combiner_name(&update.term))
        .replace("OPERATION", &format!("{operator}.{data_type}"))
        .replace("TYPE", data_type)
        .replace("BITS", &format!("b{}", bits(data_type).unwrap_or(0)))
        .replace("SITE", &update.at.to_string())
}

/// The definition of the function that an update calls.
pub fn combiner(update: &Update) -> String {
    let is_float = update.term.data_type.starts_with('f');
    let has_instruction = match (update.term.operator, update.term.data_type) {
        ("add", "f32") => format!("abs.f32 %new,%term;\nsetp.ge.f32 %p,%new,{LEAST_FLOAT};"),
        ("mul" | "mul.lo", _) => String::new(),
        ("min" | "max", _) if is_float => String::new(),
        _ => "setp.eq.u32 %p,0,0;".into(),
    };
    let shortcut = match has_instruction.is_empty() {
        true => has_instruction,
        false => has_instruction + "\n@%p red.OPERATION [%at],%term;\n@%p ret;",
    };
    fill(&COMBINE.replace("SHORTCUT", &shortcut), update)
}

/// A block that runs `steps` with the update's address in `%offmap_at` and its term in `%offmap_term`.
pub fn with_operands(update: &Update, steps: &str) -> String {
    let load_term = match (
        update.term.is_subtracted,
        update.term.data_type.starts_with('f'),
    ) {
        (false, _) => "mov.TYPE %offmap_term,",
        (true, true) => "neg.TYPE %offmap_term,",
        (true, false) => "sub.TYPE %offmap_term,0,",
    };
    let [load_term, steps] = [load_term, steps].map(|template| fill(template, update));
    format!(
        "{{\n.reg .u64 %offmap_at;\n.reg .{} %offmap_term,%offmap_old,%offmap_new;\n\
         {}{load_term}{};\n{steps}}}\n",
        update.term.data_type,
        load_address(update.address),
        update.term.operand
    )
}

/// What puts the generic address of an operand such as `[%r1+8]` in `%offmap_at`.
pub fn load_address(operand: &str) -> String {
    let (base, offset) = address(operand).unwrap_or_default();
    let verb = if base.starts_with('%') {
        "mov"
    } else {
        "cvta.global"
    };
    format!("{verb}.u64 %offmap_at,{base};\nadd.u64 %offmap_at,%offmap_at,{offset};\n")
}

/// The steps that combine `%offmap_term` with the memory at `%offmap_at`.
pub const AT_ONCE: &str = "{\n.param .u64 %at;\n.param .TYPE %term;\n\
    st.param.u64 [%at],%offmap_at;\nst.param.TYPE [%term],%offmap_term;\n\
    call COMBINER,(%at,%term);\n}\n";

/// The steps that combine the running result with its memory, and forget it.
const HAND_IN: &str = "mov.u64 %offmap_at,%offmap_atSITE;\nmov.TYPE %offmap_term,%offmap_resultSITE;\n\
    mov.u64 %offmap_atSITE,0;\nAT_ONCE";

/// The steps that combine `%offmap_term` with the running result instead. An update may wait only
/// while its variable lives, and one in shared memory lives as long as its team.
pub fn accumulation(ends_at_join: bool) -> String {
    let test = match ends_at_join {
        true => "isspacep.local %offmap_private, %offmap_at;",
        false => {
            "isspacep.global %offmap_private, %offmap_at;\nnot.pred %offmap_private, %offmap_private;"
        }
    };
    ACCUMULATE.replace("TEST_SPACE", test)
}

/// The updates that wait until the threads are joined, or those that wait until the kernel ends.
pub fn waiting<'p, 'a>(
    proof: &'p Proof<'a>,
    ends_at_join: bool,
) -> impl Iterator<Item = &'p Update<'a>> + Clone {
    proof.statements.updates.iter().filter(move |update| {
        let mut reductions = proof.reductions.iter();
        reductions.any(|r| r.at == update.at && r.ends_at_join == ends_at_join)
    })
}

/// What hands in the running result of `update` if `access` is about to use its memory at `operand`.
pub fn before_access(update: &Update, access: &Line, operand: &str) -> String {
    let bytes = |data_type| bits(data_type).unwrap_or(64) / 8;
    let parts = if access.opcode.contains(".v2.") { 2 } else { 1 };
    // Both are aligned to their size, so they overlap if they differ only within the larger one.
    let larger = bytes(update.term.data_type).max(parts * bytes(access.data_type()));
    let steps = format!(
        ".reg .TYPE %offmap_term;\nxor.b64 %offmap_at,%offmap_at,%offmap_atSITE;\n\
         setp.ge.u64 %offmap_test,%offmap_at,{larger};\n@%offmap_test bra $offmap_apart;\n\
         HAND_IN$offmap_apart:\n"
    );
    format!(
        "{{\n.reg .u64 %offmap_at;\n{}{}}}\n",
        load_address(operand),
        fill(&steps, update)
    )
}

/// What declares a reduction's running result, which starts with no address.
pub fn start(update: &Update) -> String {
    let template = ".reg .u64 %offmap_atSITE;\n.reg .TYPE %offmap_resultSITE;\n\
        mov.u64 %offmap_atSITE,0;\nmov.BITS %offmap_resultSITE,0;\n";
    fill(template, update)
}

/// What all the threads of a block run at the end, to hand in the running results.
pub fn gather(update: &Update) -> String {
    fill(&GATHER.replace("ACCUMULATE", &accumulation(false)), update)
}

/// What all the lanes of a warp run when threads are joined, for the same purpose.
pub fn gather_warp(update: &Update) -> String {
    let halves = match bits(update.term.data_type) {
        Some(64) => "{%offmap_low, %offmap_high}",
        _ => "%offmap_low",
    };
    let template = GATHER_WARP.replace("ACCUMULATE", &accumulation(true));
    fill(&template.replace("HALVES", halves), update)
}
