//! Finds the loads and stores that are sure to go to a known place in a frame.
//!
//! A register, or eight bytes of a frame, point to a place if every value that they are ever given
//! does. Zero is ignored, since nothing is loaded through it. A frame escapes when its address is
//! used in any other way than to move it, add a constant to it, compare it or access memory. Unless
//! it escapes, every access to it is known, so it can be kept in registers.

use std::collections::{HashMap, HashSet};

use crate::lanes::outline::PARALLEL;
use crate::syntax::{Access, Function, Kind, Line, Part, address, registers};

/// A larger frame is taken to escape, so that it is never kept in registers.
const MOST_REGISTER_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The statement that makes the frame.
    pub frame: usize,
    pub offset: i64,
}

impl Place {
    pub fn plus(self, bytes: i64) -> Self {
        let offset = self.offset.wrapping_add(bytes);
        Self { offset, ..self }
    }
}

/// What holds a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cell<'a> {
    Register(Part<'a>),
    Memory(Place),
}

impl Cell<'_> {
    fn around(place: Place) -> Self {
        Self::Memory(place.plus(-(place.offset & 7)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    At(Place),
    Other,
}

/// How a function passes its frame to the body of a `parallel` region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fork {
    None,
    /// The lane that makes this call runs the body itself, so its arguments go nowhere else.
    OnOneLane(usize),
    /// Other lanes run the body, which gets its argument in this statement. They share the frame.
    Shared(Option<usize>),
}

#[derive(Default)]
pub struct Frames<'a> {
    /// A cell that is missing has been given nothing but zero.
    values: HashMap<Cell<'a>, Value>,
    sizes: HashMap<usize, i64>,
    escaped: HashSet<usize>,
    /// The frame that other lanes reach too, if it escapes.
    shared: Option<usize>,
    has_changed: bool,
}

impl<'a> Frames<'a> {
    pub fn of(function: &Function<'a>, fork: Fork) -> Self {
        let mut frames = Self::default();
        for (at, kind) in function.kinds.iter().enumerate() {
            if let Kind::Frame(frame) = kind {
                frames.sizes.insert(at, frame.bytes as i64);
                frames
                    .escaped
                    .extend((frame.bytes > MOST_REGISTER_BYTES).then_some(at));
                frames.has_changed = true;
            }
        }
        while std::mem::take(&mut frames.has_changed) {
            for (at, line) in function.lines.iter().enumerate() {
                match fork {
                    Fork::OnOneLane(call) if call == at => {}
                    Fork::Shared(Some(data)) if data == at => frames.lose_track(function, line, at),
                    _ => frames.step(function, at),
                }
            }
        }
        if matches!(fork, Fork::Shared(_)) {
            let fork = function.calls_of(PARALLEL).pop().unwrap_or(0);
            frames.shared = frames.escaped.iter().copied().find(|&at| at < fork);
        }
        frames
    }

    /// The place that an operand such as `[%r1+8]` is sure to name.
    pub fn place(&self, operand: &'a str) -> Option<Place> {
        let (base, offset) = address(operand)?;
        Some(self.pointee(base)?.plus(offset))
    }

    /// The place that a register is sure to point to.
    pub fn pointee(&self, register: &'a str) -> Option<Place> {
        match self.value(Part::of(register))? {
            Value::At(place) => Some(place),
            Value::Other => None,
        }
    }

    pub fn has_escaped(&self, frame: usize) -> bool {
        self.escaped.contains(&frame)
    }

    pub fn is_shared(&self, frame: usize) -> bool {
        self.shared == Some(frame)
    }

    fn value(&self, part: Part<'a>) -> Option<Value> {
        match part.name {
            "0" => None,
            name if name.starts_with('%') => self.values.get(&Cell::Register(part)).copied(),
            _ => Some(Value::Other),
        }
    }

    fn escape(&mut self, value: Option<Value>) {
        if let Some(Value::At(place)) = value {
            self.has_changed |= self.escaped.insert(place.frame);
        }
    }

    fn give(&mut self, cell: Cell<'a>, value: Option<Value>) {
        let old = self.values.get(&cell).copied();
        let Some(mut new) = value.filter(|_| old != value) else {
            return;
        };
        if old.is_some() {
            self.escape(old);
            self.escape(value);
            new = Value::Other;
        }
        self.has_changed |= self.values.insert(cell, new) != Some(new);
    }

    fn step(&mut self, function: &Function<'a>, at: usize) {
        let line = &function.lines[at];
        let register = |name| Cell::Register(Part::of(name));
        if let Kind::Frame(frame) = function.kinds[at] {
            let start = Place {
                frame: at,
                offset: 0,
            };
            self.give(register(frame.pointer), Some(Value::At(start)));
            return self.give(register(frame.stack), Some(Value::Other));
        }
        if let Some(access) = Access::of(line) {
            return self.access(&access);
        }
        match (line.opcode, &line.operands[..]) {
            ("mov.u64" | "mov.v2.u64", &[to, from]) => {
                for (to, from) in Part::all(line, to).into_iter().zip(Part::all(line, from)) {
                    self.give(Cell::Register(to), self.value(from));
                }
            }
            ("add.u64", &[to, from, bytes]) if bytes.parse::<i64>().is_ok() => {
                let moved = self.value(Part::of(from)).map(|value| match value {
                    Value::At(place) => Value::At(place.plus(bytes.parse().unwrap_or(0))),
                    Value::Other => Value::Other,
                });
                self.give(register(to), moved);
            }
            _ => self.lose_track(function, line, at),
        }
    }

    fn access(&mut self, access: &Access<'a>) {
        let base = self.value(Part::of(access.base));
        for (&part, index) in access.parts.iter().zip(0..) {
            let (mut cell, mut is_followed) = (None, false);
            if let Some(Value::At(start)) = base {
                let place = start.plus(access.offset + index * access.bytes);
                let is_inside =
                    (0..=self.sizes[&place.frame] - access.bytes).contains(&place.offset);
                if !is_inside || place.offset % access.bytes != 0 {
                    self.escape(base);
                }
                cell = Some(Cell::around(place));
                is_followed = access.bytes == 8 && !self.has_escaped(place.frame);
            }
            let (from, to) = match access.is_store {
                true => (self.value(part), cell),
                false => (
                    cell.and_then(|cell| self.values.get(&cell).copied()),
                    Some(Cell::Register(part)),
                ),
            };
            let is_lost = base.is_some() && !is_followed;
            if is_lost {
                self.escape(from);
            }
            if let Some(to) = to {
                self.give(to, if is_lost { Some(Value::Other) } else { from });
            }
        }
    }

    fn lose_track(&mut self, function: &Function<'a>, line: &Line<'a>, at: usize) {
        let parts = |name| [None, Some('x'), Some('y')].map(|element| Part { name, element });
        for &operand in function.sources(at) {
            if let Some(place) = self.place(operand).filter(|_| line.verb() == "atom") {
                self.give(Cell::around(place), Some(Value::Other));
            } else if line.verb() != "setp" {
                for part in registers(operand).flat_map(parts) {
                    self.escape(self.value(part));
                }
            }
        }
        for part in function.writes(at).into_iter().flat_map(parts) {
            self.give(Cell::Register(part), Some(Value::Other));
        }
    }
}
