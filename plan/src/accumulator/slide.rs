//! A window's frames as a list of moves. Frames only go forward, so each row enters once and leaves
//! once, in the order in which it entered.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::LexicographicalComparator;
use viewmill_change::{KeyTable, Result, Slot};

use crate::running::{MAX_UNWATCHED_ITEMS, check_watch, until_stopped};

/// One step from a frame to the next.
#[derive(Clone, Copy)]
pub(crate) enum Move {
    Enter(u32),
    Leave(u32),
    /// The rows that are in make up this many frames in a row.
    Read(u32),
}

/// The rows for which `filter` is true.
pub(crate) fn passing(filter: &BooleanArray) -> NullBuffer {
    match filter.nulls() {
        Some(known) => NullBuffer::new(filter.values() & known.inner()),
        None => NullBuffer::new(filter.values().clone()),
    }
}

/// The moves through `frames` of the rows that are `counted`, or with `None` of all rows.
pub(crate) fn moves(frames: &[Range<u32>], counted: Option<&NullBuffer>) -> Vec<Move> {
    let counts = |row: &u32| counted.is_none_or(|counted| counted.is_valid(*row as usize));
    let mut moves = Vec::with_capacity(2 * frames.len());
    let mut held: Range<u32> = 0..0;
    for frame in until_stopped(frames) {
        for row in (held.start..held.end.min(frame.start)).filter(counts) {
            moves.push(Move::Leave(row));
        }
        for row in (held.end.max(frame.start)..frame.end).filter(counts) {
            moves.push(Move::Enter(row));
        }
        match moves.last_mut() {
            Some(Move::Read(copies)) => *copies += 1,
            _ => moves.push(Move::Read(1)),
        }
        held = frame.clone();
    }
    moves
}

/// The slot that `table` gives to each of the `row_count` rows of `keys`.
pub(crate) fn numbered(
    table: &mut KeyTable,
    keys: &[ArrayRef],
    row_count: usize,
) -> Result<Vec<u32>> {
    let mut slots = Vec::with_capacity(row_count);
    for start in (0..row_count).step_by(MAX_UNWATCHED_ITEMS) {
        check_watch()?;
        let count = MAX_UNWATCHED_ITEMS.min(row_count - start);
        slots.extend(
            table.insert(&Vec::from_iter(keys.iter().map(|key| key.slice(start, count))), count),
        );
    }
    Ok(slots)
}

/// For each frame, the number of the read that gives its result.
pub(super) fn reads<'a>(moves: impl IntoIterator<Item = &'a Move>) -> Vec<u32> {
    let mut reads: Vec<u32> = Vec::new();
    let mut read = 0;
    for &step in moves {
        if let Move::Read(copies) = step {
            reads.extend(std::iter::repeat_n(read, copies as usize));
            read += 1;
        }
    }
    reads
}

/// The moves through the frames of one stretch, and the group whose rows those hold as well.
pub(super) struct Run {
    pub from: Option<Slot>,
    pub moves: Vec<Move>,
}

/// The moves of all `runs`. The rows that are in at the end of one leave before the next.
pub(super) fn joined(runs: &[Run]) -> Vec<Move> {
    let mut moves = Vec::new();
    let mut held = VecDeque::new();
    for run in runs {
        moves.extend(held.drain(..).map(Move::Leave));
        for &step in &run.moves {
            match step {
                Move::Enter(row) => held.push_back(row),
                Move::Leave(_) => drop(held.pop_front()),
                Move::Read(_) => {}
            }
            moves.push(step);
        }
    }
    moves
}

/// At each read, the row that is first in `order`.
pub(super) fn first_rows(order: &LexicographicalComparator, moves: &[Move]) -> UInt32Array {
    // A row that sorts after a later one can never be first again, so the rest are in order.
    let mut candidates: VecDeque<u32> = VecDeque::new();
    let mut firsts: Vec<Option<u32>> = Vec::new();
    for &step in until_stopped(moves) {
        match step {
            Move::Enter(row) => {
                while let Some(&last) = candidates.back()
                    && order.compare(last as usize, row as usize).is_ge()
                {
                    candidates.pop_back();
                }
                candidates.push_back(row);
            }
            Move::Leave(row) if candidates.front() == Some(&row) => {
                candidates.pop_front();
            }
            Move::Leave(_) => {}
            Move::Read(_) => firsts.push(candidates.front().copied()),
        }
    }
    firsts.into()
}
