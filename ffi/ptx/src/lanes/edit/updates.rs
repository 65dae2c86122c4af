//! Writes the atomic updates that a lane makes on its own, and the ends of reductions.
//!
//! Every iteration is now a team that ends by combining its result with the program's variable. A
//! lane keeps a running result in a register instead, for as long as the address stays the same. When
//! the kernel ends, each block combines its lanes' results and makes one atomic update.

use crate::lanes::proof::Update;
use crate::retry::Term;
use crate::syntax::{address, bits};
use crate::target::LEAST_FLOAT;

const COMBINE: &str = include_str!("combine.ptx");
const ACCUMULATE: &str = include_str!("accumulate.ptx");
const GATHER: &str = include_str!("gather.ptx");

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
        false => has_instruction + "\n@%p red.global.OPERATION [%at],%term;\n@%p ret;",
    };
    fill(&COMBINE.replace("SHORTCUT", &shortcut), update)
}

/// A block that runs `steps` with the update's address in `%offmap_at` and its term in `%offmap_term`.
pub fn with_operands(update: &Update, steps: &str) -> String {
    let (operand, (base, offset)) = (
        update.term.operand,
        address(update.address).unwrap_or_default(),
    );
    let load_base = if base.starts_with('%') {
        "mov"
    } else {
        "cvta.global"
    };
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
        "{{\n.reg .u64 %offmap_at;\n.reg .{} %offmap_term,%offmap_old;\n\
         {load_base}.u64 %offmap_at,{base};\nadd.u64 %offmap_at,%offmap_at,{offset};\n\
         {load_term}{operand};\n{steps}}}\n",
        update.term.data_type
    )
}

/// The steps that combine `%offmap_term` with the memory at `%offmap_at`.
pub const AT_ONCE: &str = "{\n.param .u64 %at;\n.param .TYPE %term;\n\
    st.param.u64 [%at],%offmap_at;\nst.param.TYPE [%term],%offmap_term;\n\
    call COMBINER,(%at,%term);\n}\n";

/// The steps that combine it with the running result instead.
pub fn accumulation() -> String {
    ACCUMULATE.replace("AT_ONCE", AT_ONCE)
}

/// What declares a reduction's running result, which starts with no address.
pub fn start(update: &Update) -> String {
    let template = ".reg .u64 %offmap_atSITE;\n.reg .TYPE %offmap_resultSITE;\n\
        mov.u64 %offmap_atSITE,0;\nmov.BITS %offmap_resultSITE,0;\n";
    fill(template, update)
}

/// What all the threads of a block run at the end, to hand in the running results.
pub fn gather(update: &Update) -> String {
    let template = GATHER.replace("ACCUMULATE", &accumulation());
    fill(&template.replace("AT_ONCE", AT_ONCE), update)
}
