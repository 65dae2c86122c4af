//! Gives each lane frames of its own.
//!
//! A frame that does not escape becomes one register for each four bytes, and any other becomes an
//! array in the lane's local memory. `ptxas` does not do the former itself, and a region passes its
//! bounds and all its shared variables through a frame in every iteration.

use crate::lanes::proof::{Frames, Place};
use crate::syntax::{Access, Frame, Line, bits};

/// What takes the place of the prologue at `at`.
pub fn prologue(frame: &Frame, at: usize, frames: &Frames) -> String {
    let variables = if frames.has_escaped(at) {
        in_memory(
            frame,
            &format!("frame{at}"),
            frame.pointer,
            frame.bytes.max(1),
        )
    } else {
        // Its address is only ever compared, so any will do that nothing else has.
        let (words, address) = (frame.bytes / 4 + 1, 1 << 62 | (at as u64) << 32);
        format!(
            ".reg .b32 %offmap_frame{at}_<{words}>;\nmov.u64 {},{address};\n",
            frame.pointer
        )
    };
    variables + &stack(frame, at)
}

/// The part of that which makes room for the arguments of variadic calls.
pub fn stack(frame: &Frame, at: usize) -> String {
    match frame.stack_bytes {
        0 => format!("mov.u64 {},0;\n", frame.stack),
        bytes => in_memory(frame, &format!("stack{at}"), frame.stack, bytes),
    }
}

fn in_memory(frame: &Frame, name: &str, register: &str, bytes: u64) -> String {
    format!(
        ".local .align {} .b8 %offmap_{name}[{bytes}];\ncvta.local.u64 {register},%offmap_{name};\n",
        frame.alignment
    )
}

/// What loads `%offmap_old` from a place in the lane's own frame, and what stores `%offmap_new` there.
pub fn load_and_store<'a>(
    place: &'a str,
    data_type: &'a str,
    frames: &Frames<'a>,
) -> Option<[String; 2]> {
    let edit = |text: String| access(&Line::parse(&text), frames, |_| Some(data_type));
    Some([
        edit(format!("ld.{data_type} %offmap_old,{place};"))?,
        edit(format!("st.{data_type} {place},%offmap_new;"))?,
    ])
}

/// The load or the store in `line`, if it goes to a known place of the lane's own.
/// `type_of` gives a register's type.
pub fn access<'a>(
    line: &Line<'a>,
    frames: &Frames<'a>,
    type_of: impl Fn(&str) -> Option<&'a str>,
) -> Option<String> {
    let access = Access::of(line)?;
    let start = frames.pointee(access.base)?.plus(access.offset);
    if frames.is_shared(start.frame) {
        return None;
    }
    let steps = if frames.has_escaped(start.frame) {
        let (opcode, value) = (
            &line.opcode[3..],
            line.operands[usize::from(access.is_store)],
        );
        let place = format!("[%offmap_frame{}+{}]", start.frame, start.offset);
        match access.is_store {
            true => vec![format!("st.local.{opcode} {place},{value}")],
            false => vec![format!("ld.local.{opcode} {value},{place}")],
        }
    } else {
        let parts = access.parts.iter().zip(0..);
        let steps = parts.flat_map(|(part, index)| {
            let width = type_of(part.name)
                .and_then(bits)
                .unwrap_or(access.bytes as u32 * 8);
            in_registers(
                &access,
                start.plus(index * access.bytes),
                &part.to_string(),
                width,
            )
        });
        steps.collect()
    };
    let guard = line.guard.map_or(String::new(), |guard| guard.to_string());
    Some(
        steps
            .iter()
            .map(|step| format!("{guard}{step};\n"))
            .collect(),
    )
}

/// One part of an access, where `value` is a register of `width` bits.
fn in_registers(access: &Access, place: Place, value: &str, width: u32) -> Vec<String> {
    let word = |index| format!("%offmap_frame{}_{}", place.frame, place.offset / 4 + index);
    let (low, high) = (word(0), word(1));
    let (size, shift) = (access.bytes * 8, place.offset % 4 * 8);
    let sign = if access.data_type.starts_with('s') {
        's'
    } else {
        'u'
    };
    match (access.is_store, size, width) {
        (true, 64, _) => vec![format!("mov.b64 {{{low},{high}}},{value}")],
        (false, 64, _) => vec![format!("mov.b64 {value},{{{low},{high}}}")],
        (true, 32, 32) => vec![format!("mov.b32 {low},{value}")],
        (false, 32, 32) => vec![format!("mov.b32 {value},{low}")],
        (true, ..) => vec![
            format!("cvt.u32.u{width} %offmap_word,{value}"),
            format!("bfi.b32 {low},%offmap_word,{low},{shift},{size}"),
        ],
        (false, ..) => vec![
            format!("bfe.{sign}32 %offmap_word,{low},{shift},{size}"),
            format!("cvt.{sign}{width}.{sign}32 {value},%offmap_word"),
        ],
    }
}
