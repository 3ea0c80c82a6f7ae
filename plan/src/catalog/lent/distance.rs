//! `levenshtein`. Its work is the product of two texts' lengths, and DataFusion's own kernel cannot be
//! stopped, so this one gives the same values under the statement's watch.

use arrow::array::ArrayRef;
use viewmill_change::Result;

use crate::catalog::arguments::Arguments;
use crate::running::check_watch;

/// How many pairs of characters are compared between two looks at the watch.
const MAX_UNWATCHED_PAIRS: usize = 1 << 16;

pub(super) fn levenshtein(call: &Arguments) -> Result<ArrayRef> {
    let sources = call.column::<&str>(0);
    let targets = call.column::<&str>(1);
    let mut wanted: Vec<char> = Vec::new();
    // The distance from the part of the source that has been read to each prefix of the target.
    let mut distances: Vec<i32> = Vec::new();
    let mut pairs = 0;
    call.each(|row| {
        let (Some(source), Some(target)) = (sources.get(row), targets.get(row)) else {
            return Ok(None);
        };
        wanted.clear();
        wanted.extend(target.chars());
        distances.clear();
        distances.extend(0..=wanted.len() as i32);
        for given in source.chars() {
            pairs += wanted.len();
            if pairs > MAX_UNWATCHED_PAIRS {
                pairs = 0;
                check_watch()?;
            }
            let mut diagonal = distances[0];
            let mut before = diagonal + 1;
            distances[0] = before;
            for (distance, &other) in distances[1..].iter_mut().zip(&wanted) {
                before = (diagonal + i32::from(given != other)).min(before.min(*distance) + 1);
                diagonal = std::mem::replace(distance, before);
            }
        }
        Ok(Some(distances[wanted.len()]))
    })
}
