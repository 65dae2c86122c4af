//! The argument arrays of OpenACC kernels under libgomp 12, which leaves their upload to the plugin.
//!
//! Kernels only read them, and loops launch with the same ones over and over. So a queue keeps the
//! arrays it has uploaded, and most launches upload nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use offmap::{Error, MapId, Operation, Stream};

use crate::sys::lock::Mutex;

const CAPACITY: usize = 256;

#[derive(Default)]
struct Arrays {
    by_content: HashMap<Arc<[u8]>, MapId>,
    oldest_first: VecDeque<Arc<[u8]>>,
}

#[derive(Default)]
pub struct Arguments(Mutex<Arrays>);

impl Arguments {
    /// Begins an operation on `stream` that reads a device copy of `bytes`, at the address returned.
    pub fn begin<'a>(
        &self,
        stream: &'a Stream,
        bytes: &[u8],
    ) -> offmap::Result<(Operation<'a>, u64)> {
        loop {
            let known = self.0.lock().by_content.get(bytes).copied();
            let map = known.map_or_else(|| self.upload(stream, bytes), Ok)?;
            let mut operation = stream.begin()?;
            match operation.read(map) {
                // Another thread has just evicted this array.
                Err(Error::UnknownMap) => {}
                address => return Ok((operation, address?)),
            }
        }
    }

    fn upload(&self, stream: &Stream, bytes: &[u8]) -> offmap::Result<MapId> {
        let map = (stream.alloc_resident(bytes.len() as u64, "a kernel's arguments")?).id;
        (stream.upload(map, bytes)).inspect_err(|_| drop(stream.device().release(map)))?;
        let mut arrays = self.0.lock();
        let content: Arc<[u8]> = bytes.into();
        let mut unwanted = arrays.by_content.insert(content.clone(), map);
        if unwanted.is_none() {
            arrays.oldest_first.push_back(content);
            if arrays.oldest_first.len() > CAPACITY {
                let oldest = arrays.oldest_first.pop_front();
                unwanted = oldest.and_then(|oldest| arrays.by_content.remove(&oldest));
            }
        }
        drop(arrays);
        unwanted.map_or(Ok(()), |old| stream.device().release(old))?;
        Ok(map)
    }

    pub fn clear(&self, stream: &Stream) {
        let arrays = std::mem::take(&mut *self.0.lock());
        for map in arrays.by_content.into_values() {
            // Each was live, and taking the table made it ours alone to release.
            let _ = stream.device().release(map);
        }
    }
}
