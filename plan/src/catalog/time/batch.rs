//! Fast ways through a batch. A unit, an interval, a zone or a pattern is nearly always a constant,
//! so it is read once, and the other argument is a plain loop over numbers.

use std::collections::HashMap;

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::ArrowNativeType;
use viewmill_change::{Error, Result};

use crate::catalog::arguments::{Arguments, Input, Output};

/// The most texts whose meanings are remembered at a time.
const MAX_REMEMBERED: usize = 1024;

/// The value of argument `at`, if it is the same in every row and is not NULL.
pub(crate) fn constant<'a, T: Input<'a>>(call: &Arguments<'a>, at: usize) -> Option<T> {
    if call.values[at].len() != 1 {
        return None;
    }
    call.column::<T>(at).get(0)
}

/// Applies `function` to argument `at`, and fails with `error` where it gives None. It is also given
/// the arbitrary numbers that lie under NULLs.
pub(crate) fn map_column<A: ArrowNativeType, R: ArrowNativeType>(
    call: &Arguments,
    at: usize,
    function: impl Fn(A) -> Option<R>,
    error: fn() -> Error,
) -> Result<ArrayRef> {
    let column = call.array(at)?.to_data();
    let values = &column.buffer::<A>(0)[..column.len()];
    let mut results = vec![R::default(); values.len()];
    for (row, (value, result)) in values.iter().zip(&mut results).enumerate() {
        match function(*value) {
            Some(computed) => *result = computed,
            None if column.is_valid(row) => return Err(error()),
            None => {}
        }
    }
    let results = ArrayData::builder(call.returns.clone())
        .len(column.len())
        .nulls(column.nulls().cloned())
        .add_buffer(Buffer::from_vec(results));
    Ok(make_array(results.build()?))
}

/// Likewise for the arguments at two places, of which the second is often a constant.
pub(crate) fn map_pairs<'a, A, B, R>(
    call: &Arguments<'a>,
    (first, second): (usize, usize),
    function: impl Fn(A, B) -> Option<R>,
    error: fn() -> Error,
) -> Result<ArrayRef>
where
    A: ArrowNativeType + Input<'a>,
    B: Copy + Input<'a>,
    R: ArrowNativeType + Output,
{
    if let Some(same) = constant::<B>(call, second) {
        return map_column(call, first, |value: A| function(value, same), error);
    }
    let firsts = call.column::<A>(first);
    let seconds = call.column::<B>(second);
    call.each(|row| match (firsts.get(row), seconds.get(row)) {
        (Some(a), Some(b)) => function(a, b).map(Some).ok_or_else(error),
        _ => Ok(None),
    })
}

/// Likewise for a text, whose meaning `read` gives, and the value after it.
pub(crate) fn map_named<'a, M, A, R>(
    call: &Arguments<'a>,
    read: impl Fn(&'a str) -> Result<M>,
    function: impl Fn(M, A) -> Option<R>,
    error: fn() -> Error,
) -> Result<ArrayRef>
where
    M: Copy,
    A: ArrowNativeType + Input<'a>,
    R: ArrowNativeType + Output,
{
    // A wrong text is an error only in a row that has a value, so it takes the slow way.
    if let Some(Ok(meaning)) = constant::<&str>(call, 0).map(&read) {
        return map_column(call, 1, |value: A| function(meaning, value), error);
    }
    let mut meanings = Meanings::new();
    call.map2(|text: &'a str, value: A| {
        function(*meanings.of(text, &read)?, value).ok_or_else(error)
    })
}

/// Remembers what the texts of a column mean, so that each distinct one is read once.
pub(crate) struct Meanings<'a, M> {
    known: Vec<(&'a str, M)>,
    places: HashMap<&'a str, usize>,
    /// The place in `known` of the text that was last asked for.
    last: usize,
}

impl<'a, M> Meanings<'a, M> {
    pub fn new() -> Self {
        Self { known: Vec::new(), places: HashMap::new(), last: 0 }
    }

    pub fn of(&mut self, text: &'a str, read: impl FnOnce(&'a str) -> Result<M>) -> Result<&M> {
        if self.known.get(self.last).is_none_or(|(last, _)| *last != text) {
            self.last = match self.places.get(text).copied() {
                Some(place) => place,
                None => self.remember(text, read(text)?),
            };
        }
        Ok(&self.known[self.last].1)
    }

    fn remember(&mut self, text: &'a str, meaning: M) -> usize {
        if self.known.len() == MAX_REMEMBERED {
            self.known.clear();
            self.places.clear();
        }
        self.places.insert(text, self.known.len());
        self.known.push((text, meaning));
        self.known.len() - 1
    }
}
