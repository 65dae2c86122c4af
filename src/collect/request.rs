//! What an allocation asks for.

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub bytes: u64,
    /// What the map is for, if it must not spill.
    pub resident_for: Option<&'static str>,
    pub may_wait: bool,
}

impl Request {
    /// An ordinary request of the program's.
    pub fn new(bytes: u64) -> Self {
        Self {
            bytes,
            resident_for: None,
            may_wait: true,
        }
    }
}
