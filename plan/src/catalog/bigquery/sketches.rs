//! Reading a sketch that an aggregate has made.

use crate::accumulator::sketches::distinct::DistinctCount;
use crate::catalog::Function;
use crate::catalog::function::Kind::{Bytes, Int8};

pub(super) static FUNCTIONS: &[Function] =
    &[Function::new("hll_count.extract", &[Bytes], Int8, |call| {
        let sketches = call.column::<&[u8]>(0);
        call.each(|row| sketches.get(row).map_or(Ok(0), DistinctCount::extract).map(Some))
    })
    .takes_nulls()
    .doc("About how many distinct values a [sketch](sql.md#sketches) has, or 0 for NULL.")];
