//! Makes a function trap before it uses memory beyond the end of its soft stack.
//!
//! Each stack is aligned to its size, so its addresses differ only in their low bits. The check
//! compares the high bits of the stack pointer with those that it had when the function began, and so
//! needs no limit to be stored anywhere. Inside a `simd` loop each lane has a stack of GCC's choosing
//! in local memory, which is not checked.

use std::fmt::Write;

use crate::syntax::{Line, edit_functions};

const DECLARATION: &str = ".extern .func __offmap_stack_overflow (.param .u64 %size);\n";
const END_OF_PREAMBLE: &str = "// END PREAMBLE\n";

/// Whether `line` sets the stack pointer other than in the prologue, as `alloca` does. The switch to
/// a lane's own stack and back does not count; it keeps the old pointer just below the new stack.
pub fn moves_stack(previous: &str, line: &str) -> bool {
    if !line.contains("%stack,") || line.starts_with(".") {
        return false;
    }
    let is_switch = previous.ends_with(" + -8],%stack;") || line.ends_with(" + -8];");
    let operands = Line::parse(line).operands;
    let is_prologue = line.starts_with("sub.u64 %stack,%frame,");
    operands.first() == Some(&"%stack") && !is_switch && !is_prologue
}

/// `text` with checks for stacks of `bytes`, or `None` if no function in it uses any stack.
pub fn add(text: &str, bytes: u64) -> Option<String> {
    let check = format!(
        "{{\n.reg .u64 %offmap_old,%offmap_new;\n.reg .pred %offmap_local,%offmap_beyond;\n\
         sub.u64 %offmap_old,%sspprev,1;\n\
         sub.u64 %offmap_new,%stack,1;\n\
         xor.b64 %offmap_new,%offmap_new,%offmap_old;\n\
         isspacep.local %offmap_local,%stack;\n\
         setp.ge.and.u64 %offmap_beyond,%offmap_new,{bytes},!%offmap_local;\n\
         .param .u64 %offmap_size;\n\
         st.param.u64 [%offmap_size],{bytes};\n\
         @%offmap_beyond call __offmap_stack_overflow,(%offmap_size);\n}}"
    );
    let edited = edit_functions(text, |_, function| {
        let (mut edited, mut previous) = (String::new(), "");
        for line in function.split_inclusive('\n') {
            let code = line.trim();
            let is_empty = previous.ends_with("%sspprev,0;") && code.ends_with("%frame,0;");
            let takes_frame = code.starts_with("sub.u64 %stack,%frame,") && !is_empty;
            edited.push_str(line);
            if takes_frame || moves_stack(previous, code) {
                writeln!(edited, "{check}").ok()?;
            }
            previous = code;
        }
        (edited.len() > function.len() && function.contains("%sspprev")).then_some(edited)
    })?;
    let (preamble, rest) = edited.split_once(END_OF_PREAMBLE)?;
    Some([preamble, END_OF_PREAMBLE, DECLARATION, rest].concat())
}
