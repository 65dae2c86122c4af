//! Puts a call to the function in `record.ptx` before each access that may be to global memory.
//!
//! The call reads the access's address and writes only to the table's bitmaps, so the kernel computes
//! what it did before.

use std::borrow::Cow;
use std::ffi::CStr;

use super::own::own_text;
use crate::syntax::{Line, address, bits};

/// The global that holds the address of a [`Table`](super::Table), or 0.
pub const TABLE: &CStr = c"__offmap_watch_table";

const PREAMBLE_END: &str = "// END PREAMBLE\n";

/// The instructions that record the access of `line`, if it has one.
fn record(line: &Line) -> Option<String> {
    let column = match line.verb() {
        "ld" => 0,
        "st" | "atom" | "red" => 4,
        _ => return None,
    };
    let has = |modifier| line.opcode.split('.').any(|each| each == modifier);
    if ["param", "shared", "local", "const"].into_iter().any(has) {
        return None;
    }
    let (base, offset) = line.operands.iter().find_map(|operand| address(operand))?;
    if matches!(base, "%frame" | "%stack") {
        return None;
    }
    let elements = 1 << (u32::from(has("v2")) + 2 * u32::from(has("v4")));
    let bytes = bits(line.data_type())? / 8 * elements;
    // An access is aligned to its size, so its bits lie in one word of the bitmap.
    let mask = u32::MAX.checked_shr(32_u32.checked_sub(bytes)?)?;
    let choose = match line.guard {
        Some(guard) if guard.when => format!("selp.u32 %watch_m,{mask},0,{};", guard.register),
        Some(guard) => format!("selp.u32 %watch_m,0,{mask},{};", guard.register),
        None => format!("mov.u32 %watch_m,{mask};"),
    };
    let convert = if has("global") { "cvta.global" } else { "mov" };
    Some(format!(
        "{{\n.reg .u64 %watch_a;\n.reg .u32 %watch_m;\n\
         .param .u64 %watch_0;\n.param .u32 %watch_1;\n.param .u64 %watch_2;\n\
         {convert}.u64 %watch_a,{base};\nadd.u64 %watch_a,%watch_a,{offset};\n{choose}\n\
         st.param.u64 [%watch_0],%watch_a;\nst.param.u32 [%watch_1],%watch_m;\n\
         st.param.u64 [%watch_2],{column};\n\
         call __offmap_watch,(%watch_0,%watch_1,%watch_2);\n}}\n"
    ))
}

/// `object` with its accesses recorded, or `None` if it is not one of the program's own.
fn instrument(object: &[u8]) -> Option<Vec<u8>> {
    let text = own_text(object)?;
    let (preamble, rest) = text.split_once(PREAMBLE_END)?;
    let mut edited = [preamble, PREAMBLE_END, include_str!("record.ptx")].concat();
    for line in rest.split_inclusive('\n') {
        // Inline assembly may have several statements on a line.
        if line.matches(';').count() == 1 {
            edited.extend(record(&Line::parse(line)));
        }
        edited += line;
    }
    Some(edited.into_bytes())
}

/// Has the program's own objects among `objects` record their accesses. This edit comes last.
pub fn instrument_all(objects: &mut [Cow<[u8]>]) {
    for object in objects {
        if let Some(edited) = instrument(object) {
            *object = edited.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_access_is_recorded_with_its_address_size_kind_and_guard() {
        let recorded = |line| record(&Line::parse(line)).unwrap();
        let store = recorded("@ ! %r5 st.v2.f32 [%r7+-8],{%r1,%r2};");
        assert!(store.contains("mov.u64 %watch_a,%r7;\nadd.u64 %watch_a,%watch_a,-8;"));
        assert!(store.contains("selp.u32 %watch_m,0,255,%r5;") && store.contains("[%watch_2],4;"));
        let load = recorded("ld.global.u8 %r1,[table];");
        assert!(load.contains("cvta.global.u64 %watch_a,table;"));
        assert!(load.contains("mov.u32 %watch_m,1;") && load.contains("[%watch_2],0;"));
    }

    #[test]
    fn other_memory_and_other_objects_are_left_alone() {
        let lines = [
            "ld.param.u64 %r1,[%arg];",
            "st.shared.u32 [%r1],0;",
            "st.u32 [%frame+8],0;",
        ];
        assert!(lines.iter().all(|l| record(&Line::parse(l)).is_none()));
        let library = format!("{PREAMBLE_END}.func memcpy\n{{\nst.u8 [%r1],%r2;\n}}\n");
        assert_eq!(instrument(library.as_bytes()), None);
        let own = instrument(library.replace("memcpy", "f$_omp_fn$0").as_bytes()).unwrap();
        assert!(
            String::from_utf8(own)
                .unwrap()
                .contains("%watch_2);\n}\nst.u8")
        );
    }
}
