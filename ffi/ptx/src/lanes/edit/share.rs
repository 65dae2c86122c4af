//! Answers the questions with which a team or a thread finds its share of a loop.

use std::fmt::Write;

use super::function::Edit;
use crate::lanes::proof::{Division, Share};

/// Puts `choice` before a division. It finds the iterations, or 1 if there are none, in
/// `%offmap_iterations`, and sets the two `results`, which then stand for the count and the number.
pub fn choose(
    edit: &mut Edit,
    share: &Share,
    division: &Division,
    choice: &str,
    results: [&str; 2],
) {
    let (data_type, iterations) = (division.data_type, division.iterations);
    let sign = &data_type[..1];
    let mut text = format!(
        "cvt.{sign}64.{data_type} %offmap_iterations,{iterations};\n\
         max.{sign}64 %offmap_iterations,%offmap_iterations,1;\n{choice}"
    );
    for (query, result) in [&share.count, &share.number].into_iter().zip(results) {
        query.copies.iter().for_each(|&at| edit.texts[at].clear());
        for register in &query.registers {
            let _ = writeln!(
                text,
                "cvt.{}.u64 {register},{result};",
                edit.function.types[register]
            );
        }
    }
    edit.texts[division.first()].insert_str(0, &text);
}

/// Has the two calls give `values`, which are the count and the number.
pub fn answer(edit: &mut Edit, share: &Share, values: [&str; 2]) {
    for (query, value) in [&share.count, &share.number].into_iter().zip(values) {
        edit.texts[query.call] = format!("cvt.u32.u64 {},{value};\n", query.registers[0]);
    }
}
