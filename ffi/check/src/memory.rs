//! How the checker reaches a device's memory.

/// Copies to and from a device. They are complete on return, and wait for none of the program's work.
pub trait Memory: Send + Sync {
    /// Fills `to` from the device, and returns whether that worked.
    ///
    /// # Safety
    ///
    /// The range is device memory that the program has allocated, or had when this was decided on.
    unsafe fn read(&self, from: u64, to: &mut [u8]) -> bool;

    /// Copies `from` to the device, and returns whether that worked.
    ///
    /// # Safety
    ///
    /// The range is device memory that nothing else is using.
    unsafe fn write(&self, to: u64, from: &[u8]) -> bool;

    /// Whether the address is device memory, be it in a block or not.
    fn is_in_pool(&self, address: u64) -> bool;
}
