//! Copies of part of an array of two or three dimensions, in one call to the driver.

use offmap_protocol::Operation;

use super::copies::{Copies, Transfer};
use super::places::place;
use crate::engine::cuda::Rows;
use crate::error::Outcome;

/// Bytes in a row, rows in a plane, and planes.
pub type Triple = [usize; 3];

/// The source or the destination.
#[derive(Clone, Copy)]
pub struct Array {
    pub on_host: bool,
    /// The array's origin. In Fortran that may lie outside its storage.
    pub origin: u64,
    pub offset: Triple,
    pub row_bytes: usize,
    pub plane_rows: usize,
}

impl Array {
    fn position(&self, [byte, row, plane]: Triple) -> Option<usize> {
        let rows = plane.checked_mul(self.plane_rows)?.checked_add(row)?;
        rows.checked_mul(self.row_bytes)?.checked_add(byte)
    }

    /// The first address of a part that is not empty, and the distance to its end. `None` if its
    /// rows or planes run into each other, or the numbers overflow.
    fn span(&self, [bytes, rows, planes]: Triple) -> Option<(u64, usize)> {
        let start = self.origin.wrapping_add(self.position(self.offset)? as u64);
        let len = self.position([bytes, rows - 1, planes - 1])?;
        (bytes <= self.row_bytes && rows <= self.plane_rows).then_some((start, len))
    }

    fn rows(&self, start: u64) -> Rows {
        Rows::new(self.on_host, start, self.row_bytes, self.plane_rows)
    }
}

impl Copies {
    /// Copies a part of `size`, and waits. `false` leaves it to libgomp to copy row by row.
    ///
    /// # Safety
    ///
    /// The part of an array on the host is readable, or for `to` writable.
    pub unsafe fn copy_rectangle(&self, to: Array, from: Array, size: Triple) -> Outcome<bool> {
        if size.contains(&0) {
            return Ok(true);
        }
        let (Some((to_start, to_len)), Some((from_start, from_len))) =
            (to.span(size), from.span(size))
        else {
            return Ok(false);
        };
        let len = size.iter().product();
        if to_len == len && from_len == len {
            match (to.on_host, from.on_host) {
                // SAFETY: by this function's contract, as the part has no gaps.
                (true, _) => unsafe {
                    self.download(Transfer::new(to_start, from_start, len), None)
                },
                // SAFETY: as above.
                (_, true) => unsafe { self.upload(Transfer::new(from_start, to_start, len), None) },
                _ => self.copy(to_start, from_start, len, None),
            }?;
            return Ok(true);
        }
        let Some(gpu) = self.context.engine.gpu() else {
            return Ok(false);
        };
        let (operation, device) = match (to.on_host, from.on_host) {
            (true, _) => (Operation::Download, from_start),
            (_, true) => (Operation::Upload, to_start),
            _ => (Operation::Copy, to_start),
        };
        let host = std::ptr::null_mut();
        // SAFETY: the host address is null.
        let _call = unsafe { self.observe(operation, Transfer { host, device, len }) };
        let mut accepted = true;
        self.queues.synchronously(|stream| {
            for (array, start, len) in [(to, to_start, to_len), (from, from_start, from_len)] {
                if !array.on_host {
                    place(&self.context, start, len)?;
                }
            }
            // Given pageable memory the driver would wait for the stream, beyond any deadline.
            stream.synchronize()?;
            let ends = [to.rows(to_start), from.rows(from_start)];
            // SAFETY: by this function's contract, the device's side was checked, and the copy is
            // waited for.
            accepted = unsafe { gpu.copy_rows(&stream.begin()?, ends, size) }?;
            Ok(accepted)
        })?;
        Ok(accepted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARRAY: Array = Array {
        on_host: false,
        origin: 1000,
        offset: [8, 1, 2],
        row_bytes: 40,
        plane_rows: 5,
    };

    #[test]
    fn a_span_ends_with_the_last_row() {
        assert_eq!(ARRAY.span([16, 3, 2]), Some((1448, 200 + 80 + 16)));
    }

    #[test]
    fn odd_parts_are_left_to_libgomp() {
        assert_eq!(ARRAY.span([41, 1, 1]), None);
        assert_eq!(ARRAY.span([16, 6, 1]), None);
        assert_eq!(ARRAY.span([16, 3, usize::MAX]), None);
    }
}
