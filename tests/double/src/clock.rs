//! Vector clocks, which say how far each stream must have come.

use crate::handle::Handle;

/// For some streams, the number of an operation.
#[derive(Clone, Default)]
pub struct Clock(Vec<(Handle, u64)>);

impl Clock {
    pub fn get(&self, stream: Handle) -> u64 {
        self.0
            .iter()
            .find(|point| point.0 == stream)
            .map_or(0, |point| point.1)
    }

    pub fn advance(&mut self, stream: Handle, number: u64) {
        match self.0.iter_mut().find(|point| point.0 == stream) {
            Some(point) => point.1 = point.1.max(number),
            None => self.0.push((stream, number)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for &(stream, number) in &other.0 {
            self.advance(stream, number);
        }
    }

    pub fn points(&self) -> impl Iterator<Item = (Handle, u64)> {
        self.0.iter().copied()
    }

    pub fn retain(&mut self, wanted: impl Fn(Handle, u64) -> bool) {
        self.0.retain(|&(stream, number)| wanted(stream, number));
    }
}
