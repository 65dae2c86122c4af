//! Writes the atomic operations whose result is used. A lane makes each one itself, at once.

use super::{frames, updates};
use crate::lanes::proof::Frames;
use crate::syntax::Line;

/// No atomic instruction reaches a lane's own memory, and none is needed there.
const IN_ANY_MEMORY: &str = "isspacep.local %offmap_p,%offmap_at;\n@%offmap_p bra $offmap_own;\n\
    ATOMIC\nbra $offmap_done;\n$offmap_own:\nld.TYPE %offmap_old,[%offmap_at];\nCHANGE\n\
    st.TYPE [%offmap_at],%offmap_new;\n$offmap_done:\n";

/// What takes the place of `line`, an addition or a compare-and-swap.
pub fn edit<'a>(line: &Line<'a>, frames: &Frames<'a>) -> String {
    let (result, place, operand) = (line.operands[0], line.operands[1], line.operands[2]);
    let (change, atomic) = match line.operands.get(3) {
        None => (
            format!("add.TYPE %offmap_new,%offmap_old,{operand};"),
            format!("atom.add.TYPE %offmap_old,[%offmap_at],{operand};"),
        ),
        // A swap that would change nothing is a load, for which the lanes need not queue.
        Some(offered) => (
            format!(
                "setp.eq.TYPE %offmap_p,%offmap_old,{operand};\n\
                 selp.TYPE %offmap_new,{offered},%offmap_old,%offmap_p;"
            ),
            format!(
                "ld.volatile.TYPE %offmap_old,[%offmap_at];\n\
                 setp.eq.TYPE %offmap_p,%offmap_old,{operand};\n\
                 setp.ne.and.TYPE %offmap_p,%offmap_old,{offered},%offmap_p;\n\
                 @%offmap_p atom.cas.TYPE %offmap_old,[%offmap_at],{operand},{offered};"
            ),
        ),
    };
    let data_type = line.data_type();
    let steps = match frames::load_and_store(place, data_type, frames) {
        Some([load, store]) => format!("{load}{change}\n{store}"),
        None => IN_ANY_MEMORY
            .replace("ATOMIC", &atomic)
            .replace("CHANGE", &change),
    };
    // The address may name a variable, so nothing is filled in after it is there.
    format!(
        "{{\n.reg .u64 %offmap_at;\n.reg .{data_type} %offmap_old,%offmap_new;\n\
         .reg .pred %offmap_p;\n{}{}mov.{data_type} {result},%offmap_old;\n}}\n",
        updates::load_address(place),
        steps.replace("TYPE", data_type)
    )
}
