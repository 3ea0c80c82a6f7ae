//! Sends each row to the worker that holds its key. State is placed by key alone, so the same
//! dataflow runs on any number of workers and processes.

use std::cell::OnceCell;

use arrow::array::UInt32Array;
use arrow::buffer::Buffer;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_bytes::{ByteBuf, Bytes};
use viewmill_change::{ChangeBatch, Result, hash_rows, ipc};

/// A batch on its way to one input of an operator on one worker.
#[derive(Clone)]
pub(crate) struct Packet {
    pub worker: usize,
    pub port: u8,
    pub batch: ChangeBatch,
    /// Timely serialises a message twice to learn its size, and then once more.
    encoded: OnceCell<Buffer>,
}

impl Packet {
    pub fn new(worker: usize, port: u8, batch: ChangeBatch) -> Self {
        Self { worker, port, batch, encoded: OnceCell::new() }
    }
}

impl Serialize for Packet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let encoded = match self.encoded.get() {
            Some(encoded) => encoded,
            None => {
                let encoded =
                    ipc::encode(&self.batch.stored_arrays()).map_err(ser::Error::custom)?;
                self.encoded.get_or_init(|| Buffer::from_vec(encoded))
            }
        };
        (self.worker, self.port, Bytes::new(encoded)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Packet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (worker, port, encoded) = <(usize, u8, ByteBuf)>::deserialize(deserializer)?;
        let encoded = Buffer::from_vec(encoded.into_vec());
        let arrays = ipc::decode_in_place(encoded.clone()).map_err(de::Error::custom)?;
        Ok(Self { worker, port, batch: ChangeBatch::from_arrays(arrays), encoded: encoded.into() })
    }
}

/// Each worker's rows of `batch`, by its first `keys` columns. With no key, all go to the first.
pub(crate) fn split(
    batch: &ChangeBatch,
    keys: usize,
    workers: usize,
) -> Result<Vec<(usize, ChangeBatch)>> {
    if workers == 1 || keys == 0 {
        return Ok(vec![(0, batch.clone())]);
    }
    let mut shares =
        Vec::from_iter((0..workers).map(|_| Vec::with_capacity(batch.len() / workers * 2)));
    for (row, hash) in hash_rows(&batch.columns()[..keys], batch.len())?.into_iter().enumerate() {
        shares[(((hash >> 32) * workers as u64) >> 32) as usize].push(row as u32);
    }
    let filled = shares.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
    filled.map(|(worker, rows)| Ok((worker, batch.take(&UInt32Array::from(rows))?))).collect()
}
