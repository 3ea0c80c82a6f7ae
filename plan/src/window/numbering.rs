//! The window functions that only number a partition's rows, and read no frame.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int64Array, Int64Builder};
use viewmill_change::{Code, Result};

use super::Ranks;
use super::layout::Layout;

pub(super) fn ranks(kind: Ranks, layout: &Layout) -> Result<ArrayRef> {
    let mut numbers: Vec<i64> = Vec::with_capacity(layout.row_count);
    if kind == Ranks::RowNumber {
        for rows in &layout.partitions {
            numbers.extend(1..=rows.len() as i64);
        }
        return Ok(Arc::new(Int64Array::from(numbers)));
    }
    for (rows, groups) in layout.peers()? {
        for (position, group) in groups.iter().enumerate() {
            let before = if kind == Ranks::Rank { group.start - rows.start } else { position };
            numbers.extend(repeat_n(before as i64 + 1, group.len()));
        }
    }
    Ok(Arc::new(Int64Array::from(numbers)))
}

/// The share of the partition's other rows that sort before each row.
pub(super) fn percent_rank(layout: &Layout) -> Result<ArrayRef> {
    let mut shares: Vec<f64> = Vec::with_capacity(layout.row_count);
    for (rows, groups) in layout.peers()? {
        let others = (rows.len() - 1).max(1) as f64;
        for group in groups {
            shares.extend(repeat_n((group.start - rows.start) as f64 / others, group.len()));
        }
    }
    Ok(Arc::new(Float64Array::from(shares)))
}

/// The share of the partition's rows that do not sort after each row.
pub(super) fn cume_dist(layout: &Layout) -> Result<ArrayRef> {
    let mut shares: Vec<f64> = Vec::with_capacity(layout.row_count);
    for (rows, groups) in layout.peers()? {
        for group in groups {
            let share = (group.end - rows.start) as f64 / rows.len() as f64;
            shares.extend(repeat_n(share, group.len()));
        }
    }
    Ok(Arc::new(Float64Array::from(shares)))
}

/// Each row's bucket. As in PostgreSQL, a partition's first count that is not NULL holds for the
/// rest of it, and the first bucket starts at that row.
pub(super) fn ntile(counts: &Int64Array, layout: &Layout) -> Result<ArrayRef> {
    let mut buckets = Int64Builder::with_capacity(layout.row_count);
    for rows in &layout.partitions {
        let Some(first) = rows.clone().find(|&row| counts.is_valid(row)) else {
            buckets.append_nulls(rows.len());
            continue;
        };
        buckets.append_nulls(first - rows.start);
        let count = counts.value(first);
        if count <= 0 {
            return Err(Code::BadNtile.error("NTILE: the number of buckets must be above zero"));
        }
        // The rows that are left over go to the first buckets, one each.
        let size = rows.len() as i64 / count;
        let larger = rows.len() as i64 % count;
        let mut bucket = 1;
        let mut filled = 0;
        for _ in first..rows.end {
            if filled == size + i64::from(bucket <= larger) {
                bucket += 1;
                filled = 0;
            }
            buckets.append_value(bucket);
            filled += 1;
        }
    }
    Ok(Arc::new(buckets.finish()))
}
