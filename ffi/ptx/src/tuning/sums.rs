//! Turns GCC's compare-and-swap loops that add into the GPU's own atomic addition.
//!
//! GCC ends a `+` reduction with such a loop in every team or gang. Of all the threads that try at
//! once only one succeeds, so a thousand teams take a thousand trips to memory, one after another.
//!
//! The swap is replaced by an addition that reports success, and the loop around it stays.

use crate::retry::{Retries, Term};
use crate::syntax::{Line, edit_functions};
use crate::target::{LEAST_FLOAT, with_atomic_addition};

const SUITS_UNLESS_LOCAL: &str = "not.pred %offmap_suits,%offmap_local;";

/// `None` if `text` has no such loop.
pub fn rewrite(text: &str) -> Option<String> {
    if !text.contains(".cas.") {
        return None;
    }
    let rewritten = edit_functions(text, |_, function| rewrite_function(function))?;
    with_atomic_addition(&rewritten)
}

fn rewrite_function(text: &str) -> Option<String> {
    if !text.contains(".cas.") {
        return None;
    }
    let lines: Vec<_> = text.split_inclusive('\n').map(Line::parse).collect();
    let retries = Retries::new(&lines);
    let sum_at = |at| Some(retries.term(at)?.0).filter(|term| term.operator == "add");
    let mut rewritten = String::with_capacity(text.len());
    for (at, line) in lines.iter().enumerate() {
        match space_of_swap(line).and_then(|space| Some((space, sum_at(at)?))) {
            Some((space, term)) => rewritten += &addition(line, space, term),
            None => rewritten += line.text,
        }
    }
    (rewritten != text).then_some(rewritten)
}

/// The state space of a compare-and-swap that has no other modifier.
fn space_of_swap<'a>(line: &Line<'a>) -> Option<&'a str> {
    let (space, size) = line.opcode.strip_prefix("atom")?.split_once(".cas.")?;
    (matches!(space, "" | ".global" | ".shared") && matches!(size, "b32" | "b64")).then_some(space)
}

fn addition(swap: &Line, space: &str, term: Term) -> String {
    let (bits, kind, operand) = (swap.data_type(), term.data_type, term.operand);
    let [result, address, expected, offered] = [0, 1, 2, 3].map(|index| swap.operands[index]);
    let mut steps = vec![
        format!(".reg .{kind} %offmap_term;"),
        ".reg .pred %offmap_adds,%offmap_swaps,%offmap_suits;".into(),
        match (term.is_subtracted, kind.starts_with('f')) {
            (false, _) => format!("mov.{kind} %offmap_term,{operand};"),
            (true, true) => format!("neg.{kind} %offmap_term,{operand};"),
            (true, false) => format!("sub.{kind} %offmap_term,0,{operand};"),
        },
        match swap.guard {
            Some(guard) if guard.when => format!("mov.pred %offmap_adds,{};", guard.register),
            Some(guard) => format!("not.pred %offmap_adds,{};", guard.register),
            None => "setp.eq.u32 %offmap_adds,0,0;".into(),
        },
    ];
    // Each sets `%offmap_suits`. Unless all do, the swap runs after all.
    let mut conditions = Vec::new();
    if kind == "f32" {
        conditions.push(format!(
            ".reg .f32 %offmap_size;\nabs.f32 %offmap_size,%offmap_term;\n\
             setp.ge.f32 %offmap_suits,%offmap_size,{LEAST_FLOAT};"
        ));
    }
    let add = |guard: &str, space: &str, at: &str| {
        format!("@%offmap_{guard} atom{space}.add.{kind} %offmap_found,{at},%offmap_term;")
    };
    // ptxas 13 expands a generic addition into loops for shared memory. Beside those it often
    // schedules the main loop's loads one after another, which costs up to half its speed. In the
    // two forms here, each of 72 reduction loops kept the schedule of its loads.
    let addition = if !space.is_empty() || !address.starts_with("[%") {
        add("adds", space, address)
    } else if swap.guard.is_some() {
        // OpenMP: one lane of a warp swaps, and hardly ever in shared memory.
        conditions.push(
            locate(address)
                + "or.pred %offmap_local,%offmap_local,%offmap_shared;\n"
                + SUITS_UNLESS_LOCAL,
        );
        add("adds", ".global", "[%offmap_at]")
    } else {
        // OpenACC: all the lanes of a long vector meet in shared memory.
        conditions.push(locate(address) + SUITS_UNLESS_LOCAL);
        [
            "and.pred %offmap_shared,%offmap_shared,%offmap_adds;".into(),
            "xor.pred %offmap_global,%offmap_shared,%offmap_adds;".into(),
            add("shared", ".shared", "[%offmap_near]"),
            add("global", ".global", "[%offmap_at]"),
        ]
        .join("\n")
    };
    if !conditions.is_empty() {
        steps.push("mov.pred %offmap_swaps,%offmap_adds;".into());
        let narrow = |test| test + "\nand.pred %offmap_adds,%offmap_adds,%offmap_suits;";
        steps.extend(conditions.into_iter().map(narrow));
        steps.push(format!(
            "xor.pred %offmap_swaps,%offmap_swaps,%offmap_adds;\n\
             @%offmap_swaps {} {result},{address},{expected},{offered};",
            swap.opcode
        ));
    }
    // The loop waited for its swap, and programs order their next atomic by that. A fence that may
    // depend on the result, and all but never runs, makes the GPU wait here too.
    steps.extend([
        format!(".reg .{bits} %offmap_found;"),
        addition,
        format!("@%offmap_adds mov.{bits} {result},{expected};"),
        format!("setp.eq.and.{bits} %offmap_adds,%offmap_found,-1,%offmap_adds;"),
        "@%offmap_adds membar.cta;".into(),
    ]);
    format!("{{\n{}\n}}\n", steps.join("\n"))
}

/// Finds the kind of memory at a generic address, and what it is as a shared and as a global one.
fn locate(address: &str) -> String {
    let inner = address.trim_matches(['[', ']']);
    let (base, offset) = inner.split_once('+').unwrap_or((inner, "0"));
    format!(
        ".reg .u64 %offmap_at,%offmap_near;\n\
         .reg .pred %offmap_shared,%offmap_local,%offmap_global;\n\
         add.u64 %offmap_at,{base},{offset};\n\
         isspacep.shared %offmap_shared,%offmap_at;\n\
         isspacep.local %offmap_local,%offmap_at;\n\
         cvta.to.shared.u64 %offmap_near,%offmap_at;\n\
         cvta.to.global.u64 %offmap_at,%offmap_at;\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::DEFINITION;

    /// One lane swaps, and tells the others what it saw.
    const WARP: &str = "\
ld.u64 %old,[%at];
bra $try;
$again:
mov.u64 %old,%seen;
$try:
mov.b64 %real,%old;
add.f64 %sum,%x,%real;
mov.b64 %bits,%sum;
@ %first atom.cas.b64 %seen,[%at],%old,%bits;
@ %all mov.b64 {%low,%high},%seen;
@ %all shfl.sync.idx.b32 %low,%low,%lane,31,0xffffffff;
@ %all shfl.sync.idx.b32 %high,%high,%lane,31,0xffffffff;
@ %all mov.b64 %seen,{%low,%high};
setp.ne.u64 %failed,%old,%seen;
@ ! %failed bra $done;
bra $again;
$done:
ret;";

    /// One thread swaps, and tells the block whether that failed.
    const BLOCK: &str = "\
$try:
@%worker bra.uni $tell;
@%lane bra $tell;
mov.u32 %copy,%old;
sub.u32 %sum,%old,%x;
atom.shared.cas.b32 %old,[total],%old,%sum;
setp.ne.u32 %failed,%copy,%old;
selp.u32 %word,1,0,%failed;
st.shared.u32 [mailbox],%word;
$tell:
barrier.sync.aligned 0;
ld.shared.u32 %word,[mailbox];
setp.ne.u32 %failed,%word,0;
barrier.sync.aligned 0;
@%failed bra.uni $try;
ret;";

    fn rewritten(version: &str, body: &str) -> Option<String> {
        let preamble = format!("//\n.version {version}\n.target sm_35\n");
        rewrite(&format!(
            "{preamble}// BEGIN{DEFINITION}f\n{{\n{body}\n}}\n\0"
        ))
    }

    #[test]
    fn a_loop_that_only_adds_becomes_an_addition() {
        let warp = rewritten("6.0", WARP).unwrap_or_default();
        assert!(warp.contains("\n.target sm_60\n"));
        assert!(warp.contains("mov.f64 %offmap_term,%x;\nmov.pred %offmap_adds,%first;"));
        assert!(warp.contains("atom.global.add.f64 %offmap_found,[%offmap_at],%offmap_term;"));
        assert!(warp.contains("@%offmap_adds mov.b64 %seen,%old;"));
        let block = rewritten("6.0", BLOCK).unwrap_or_default();
        assert!(block.contains("sub.u32 %offmap_term,0,%x;"));
        assert!(
            block.contains("atom.shared.add.u32 %offmap_found,[total]") && !block.contains(".cas.")
        );
    }

    #[test]
    fn a_generic_address_that_is_not_global_still_swaps() {
        let warp = rewritten("6.0", &WARP.replace("[%at]", "[%at+-8]")).unwrap_or_default();
        assert!(warp.contains("add.u64 %offmap_at,%at,-8;"));
        assert!(warp.contains("@%offmap_swaps atom.cas.b64 %seen,[%at+-8],%old,%bits;"));
    }

    #[test]
    fn lanes_that_meet_in_shared_memory_add_there() {
        let generic = BLOCK
            .replace("atom.shared.cas", "atom.cas")
            .replace("[total]", "[%at]");
        let block = rewritten("6.0", &generic).unwrap_or_default();
        assert!(block.contains("@%offmap_shared atom.shared.add.u32 %offmap_found,[%offmap_near]"));
        assert!(block.contains("@%offmap_global atom.global.add.u32 %offmap_found,[%offmap_at]"));
    }

    #[test]
    fn a_tiny_float_still_swaps() {
        let floats = rewritten("6.0", &BLOCK.replace("sub.u32", "add.f32")).unwrap_or_default();
        assert!(floats.contains("@%offmap_swaps atom.shared.cas.b32 %old,[total],%old,%sum;"));
        assert_eq!(LEAST_FLOAT, format!("0f{:08X}", 2_f32.powi(-100).to_bits()));
    }

    #[test]
    fn any_other_loop_is_left_alone() {
        for (body, from, to) in [
            // The program uses the old or the new value.
            (WARP, "ret;", "st.f64 [%out],%real;"),
            (WARP, "ret;", "mov.f64 %value,%sum;"),
            (WARP, "ret;", "@%failed trap;"),
            // It does not try again, or not with what it saw.
            (WARP, "bra $again;", ""),
            (WARP, "mov.u64 %old,%seen;", ""),
            (
                WARP,
                "mov.u64 %old,%seen;",
                "mov.u64 %old,%seen;\nmov.u64 %at,%next;",
            ),
            (
                WARP,
                "mov.u64 %old,%seen;",
                "mov.u64 %old,%seen;\nmov.f64 %x,%y;",
            ),
            (WARP, "%failed,%old,%seen", "%failed,%other,%seen"),
            // It does not add a term of its own.
            (WARP, "add.f64", "max.f64"),
            (WARP, "add.f64", "add.rz.f64"),
            (WARP, "add.f64", "sub.f64"),
            (WARP, "%sum,%x,%real", "%sum,%real,%real"),
            (WARP, "mov.b64 %bits", "$late:\nmov.b64 %bits"),
            // Something else happens on the way.
            (WARP, "$again:", "$again:\nmembar.sys;"),
            (WARP, "$again:", "$again:\n// #APP"),
            (
                WARP,
                "$again:",
                "st.u32 [%out],%tries;\n$again:\nadd.u32 %tries,%tries,1;",
            ),
            (WARP, "$again:", "$again:\n@%bored bra $done;"),
            (WARP, "$again:", "$again:\nbar.sync 0;"),
            (WARP, "atom.cas", "atom.acquire.sys.cas"),
            (BLOCK, "[mailbox],%word", "[mailbox],%old"),
            (BLOCK, "%word,[mailbox]", "%word,[elsewhere]"),
        ] {
            assert!(body.contains(from));
            assert_eq!(rewritten("6.0", &body.replace(from, to)), None, "{to}");
        }
    }
}
