//! Reads an argument's rows as positions among the elements that all its arrays share, so that no
//! row needs a copy of its own.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};

/// Where `row` of an argument is, given that a constant has only one value.
pub(super) fn place(argument: &dyn Array, row: usize) -> usize {
    if argument.len() == 1 { 0 } else { row }
}

/// The positions of the elements of one of `lists`. None is NULL.
pub(super) fn span(lists: &ListArray, at: usize) -> Option<Range<usize>> {
    let offsets = lists.value_offsets();
    lists.is_valid(at).then(|| offsets[at] as usize..offsets[at + 1] as usize)
}

/// An argument that is an array.
#[derive(Clone, Copy)]
pub(super) struct Lists<'a>(pub &'a ListArray);

impl<'a> Lists<'a> {
    pub fn of(argument: &'a ArrayRef) -> Self {
        Self(argument.as_list())
    }

    /// The elements of all the rows.
    pub fn elements(self) -> &'a ArrayRef {
        self.0.values()
    }

    /// The positions of a row's elements among [`Self::elements`]. None is NULL.
    pub fn get(self, row: usize) -> Option<Range<usize>> {
        span(self.0, place(self.0, row))
    }
}

/// An argument that is an array, read as its innermost elements.
pub(super) struct Leaves<'a> {
    /// The argument, then its elements if they are arrays, and so on.
    levels: Vec<&'a ListArray>,
    /// The runs of the row that was read last, and the place of that row.
    runs: Vec<Range<usize>>,
    last: Option<usize>,
}

impl<'a> Leaves<'a> {
    pub fn of(argument: &'a ArrayRef) -> Self {
        let mut levels = Vec::new();
        let mut level = argument;
        while let Some(lists) = level.as_list_opt::<i32>() {
            levels.push(lists);
            level = lists.values();
        }
        Self { levels, runs: Vec::new(), last: None }
    }

    /// The innermost elements of all the rows.
    pub fn elements(&self) -> &'a ArrayRef {
        self.levels[self.levels.len() - 1].values()
    }

    /// The runs of a row's positions among [`Self::elements`]. None is NULL.
    pub fn get(&mut self, row: usize) -> Option<&[Range<usize>]> {
        let at = place(self.levels[0], row);
        if self.levels[0].is_null(at) {
            return None;
        }
        if self.last != Some(at) {
            self.runs.clear();
            collect_runs(&self.levels, at, &mut self.runs);
            self.last = Some(at);
        }
        Some(&self.runs)
    }
}

fn collect_runs(levels: &[&ListArray], at: usize, runs: &mut Vec<Range<usize>>) {
    let Some(positions) = span(levels[0], at) else {
        return;
    };
    if levels.len() == 1 {
        runs.push(positions);
        return;
    }
    for inner in positions {
        collect_runs(&levels[1..], inner, runs);
    }
}

/// Each position in `runs`.
pub(super) fn positions_in(runs: &[Range<usize>]) -> impl Iterator<Item = usize> {
    runs.iter().cloned().flatten()
}
