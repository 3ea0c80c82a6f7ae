//! Sends each row to the worker that holds its key. State is placed by key alone, so the same
//! dataflow runs on any number of workers and processes.

use arrow::array::UInt32Array;
use serde::{Deserialize, Serialize};
use viewmill_change::{ChangeBatch, Result, hash_rows};

/// A batch on its way to one input of an operator on one worker.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Packet {
    pub worker: usize,
    pub port: u8,
    pub batch: ChangeBatch,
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
    let mut shares = vec![Vec::with_capacity(batch.len() / workers * 2); workers];
    for (row, hash) in hash_rows(&batch.columns()[..keys], batch.len())?.into_iter().enumerate() {
        shares[(((hash >> 32) * workers as u64) >> 32) as usize].push(row as u32);
    }
    let filled = shares.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
    filled.map(|(worker, rows)| Ok((worker, batch.take(&UInt32Array::from(rows))?))).collect()
}
