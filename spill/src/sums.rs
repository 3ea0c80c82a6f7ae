//! Adding up changes that may be too many for memory.

use arrow::array::BooleanArray;
use viewmill_change::{ChangeBatch, Result, consolidate};

use crate::bag::Bag;
use crate::memory::Memory;

/// Changes of less than this part of the limit are added up in memory.
const SMALL_PART: u64 = 256;

/// Whether adding up `changes` needs a noticeable part of the memory.
pub fn is_large(changes: &[ChangeBatch], memory: &Memory) -> bool {
    let bytes = || changes.iter().map(ChangeBatch::bytes).sum::<usize>() as u64;
    memory.limit().is_some_and(|limit| bytes() > limit / SMALL_PART)
}

/// As [`consolidate`], on disk as far as memory is pressed.
pub fn consolidate_within(changes: &[ChangeBatch], memory: &Memory) -> Result<Vec<ChangeBatch>> {
    if !is_large(changes, memory) {
        return consolidate(changes);
    }
    let types = Vec::from_iter(changes[0].columns().iter().map(|it| it.data_type().clone()));
    let mut sum = Bag::new(&types, memory)?;
    changes.iter().for_each(|batch| sum.update_watched(batch, |_, _, _| {}));
    let mut sides = [Vec::new(), Vec::new()];
    for batch in sum.each_batch() {
        for (side, sign) in sides.iter_mut().zip([-1, 1]) {
            let is_on_side = batch.diffs().iter().map(|diff| diff.signum() == sign);
            let rows = batch.filter(&BooleanArray::from(Vec::from_iter(is_on_side)));
            side.extend((!rows.is_empty()).then(|| memory.keep(rows)));
        }
    }
    Ok(sides.concat())
}
