//! Puts the code of a small function in the place of a call.
//!
//! `ptxas` inlines nothing in code that is linked afterwards, and GCC calls functions even for
//! `fmin` and `fabs`. A block in braces has registers and labels of its own, so nothing is renamed:
//! the parameters of the call become registers, and the function's statements use those.

use crate::syntax::{Function, Kind, Line, address, bits};

/// A larger function gains little, and would make each of its callers slower to compile.
const MOST_INSTRUCTIONS: usize = 250;

/// `body`, the statements of a function in braces, as they are to be inlined. `None` if they should
/// not be. One that needs local memory is not, since that would add up over all its calls.
pub fn prepare(body: &str, has_frame: bool) -> Option<String> {
    let function = Function::parse(body);
    let instructions = body.lines().filter(|line| !line.starts_with('.'));
    if has_frame || instructions.count() > MOST_INSTRUCTIONS {
        return None;
    }
    let mut text = String::from("{\n");
    let mut depth = 0;
    for (line, kind) in function.lines.iter().zip(&function.kinds) {
        depth += i32::from(line.text == "{\n") - i32::from(line.text == "}\n");
        match kind {
            Kind::Return => text += &line.text.replace("ret", "bra $offmap_return"),
            Kind::Instruction if depth == 0 => text += &as_move(line)?,
            _ => text += line.text,
        }
    }
    Some(text + "$offmap_return:\n}\n")
}

/// The block of a call, with `prepared` in the place of the `call` itself.
pub fn splice(block: &str, prepared: &str) -> Option<String> {
    let step = |text| {
        let line = Line::parse(text);
        match line.verb() {
            "call" => line.guard.is_none().then(|| prepared.into()),
            "" => Some(text.replace(".param ", ".reg ")),
            _ => as_move(&line),
        }
    };
    block.split_inclusive('\n').map(step).collect()
}

/// `line`, as a move if it loads or stores a parameter.
fn as_move(line: &Line) -> Option<String> {
    let (true, &[to, from]) = (line.opcode.contains(".param."), &line.operands[..]) else {
        return Some(line.text.into());
    };
    let register = |operand| {
        let name = address(operand).map_or(operand, |(name, _)| name);
        // GCC numbers a function's parameters from 0, and the arguments of a call from 1.
        match name.strip_prefix("%in_ar").map(str::parse::<u32>) {
            Some(Ok(index)) => format!("%out_arg{}", index + 1),
            _ => name.replace("%value_out", "%value_in"),
        }
    };
    let data_type = line.data_type();
    let is_whole = matches!(bits(data_type), Some(32 | 64)) && !line.opcode.contains(".v2.");
    is_whole.then(|| format!("mov.{data_type} {},{};\n", register(to), register(from)))
}
