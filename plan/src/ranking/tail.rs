//! The entries of one group that sort after its head: an unsorted buffer, and sorted runs of which
//! each is over twice as long as the next.
//!
//! An entry may be in several places, and its count is the sum. A retraction is only appended, and
//! cancels its row when the two meet in a merge or at an end.

use std::collections::VecDeque;
use std::hint::select_unpredictable;
use std::mem::take;

use super::entry::Entry;
use crate::StateSize;

const MIN_BUFFER_ENTRIES: usize = 64;
const MAX_LAST_ENTRIES: usize = 16;

#[derive(Default)]
pub(super) struct Tail<E> {
    buffer: Vec<(E, i64)>,
    /// Once the last entry has been read, the last few, in order and with their true counts.
    last: Vec<(E, i64)>,
    runs: Vec<VecDeque<(E, i64)>>,
}

impl<E: Entry> Tail<E> {
    /// Adds a change. Entries past the first `kept` may be forgotten.
    #[inline]
    pub fn push(&mut self, mut change: (E, i64), kept: usize) {
        if self.last.first().is_some_and(|first| change.0 >= first.0) {
            let Some(displaced) = self.change_last(change) else { return };
            change = displaced;
        }
        if self.buffer.len() == self.buffer.capacity() {
            self.make_room(kept);
        }
        self.buffer.push(change);
    }

    fn change_last(&mut self, (entry, diff): (E, i64)) -> Option<(E, i64)> {
        match self.last.binary_search_by(|held| held.0.cmp(&entry)) {
            Ok(at) if self.last[at].1 == -diff => drop(self.last.remove(at)),
            Ok(at) => self.last[at].1 += diff,
            Err(at) => self.last.insert(at, (entry, diff)),
        }
        (self.last.len() > MAX_LAST_ENTRIES).then(|| self.last.remove(0))
    }

    /// The buffer grows with the runs, so sorting is rare and unsorted entries are never the most.
    #[cold]
    fn make_room(&mut self, kept: usize) {
        let len = self.buffer.len();
        if len >= self.runs.first().map_or(0, VecDeque::len).max(MIN_BUFFER_ENTRIES) {
            self.sort_buffer(kept);
        }
        // In small steps, as the room that is not used adds up over many groups.
        self.buffer.reserve_exact((self.buffer.len().max(len / 2) / 2).max(8));
    }

    fn sort_buffer(&mut self, kept: usize) {
        let mut run = take(&mut self.buffer);
        run.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        run.dedup_by(|next, held| {
            next.0 == held.0 && {
                held.1 += next.1;
                true
            }
        });
        run.retain(|(_, count)| *count != 0);
        self.add_run(run, kept);
    }

    /// Adds sorted entries that come before the last few.
    fn add_run(&mut self, mut run: Vec<(E, i64)>, kept: usize) {
        loop {
            run.truncate(kept);
            match self.runs.pop_if(|last| last.len() <= 2 * run.len()) {
                Some(last) => run = merged(last.into(), run),
                None => break,
            }
        }
        if !run.is_empty() {
            run.shrink_to(run.len() + run.len() / 4);
            self.runs.push(run.into());
        }
    }

    /// Takes the first entry whose count is not zero out of the runs, or with `LAST` the last.
    fn pop_end<const LAST: bool>(&mut self, kept: usize) -> Option<(E, i64)> {
        if !self.buffer.is_empty() {
            self.sort_buffer(kept);
        }
        loop {
            let runs = self.runs.iter_mut();
            let (entry, mut count) = match LAST {
                true => runs.max_by(|a, b| a.back().cmp(&b.back()))?.pop_back()?,
                false => runs.min_by(|a, b| a.front().cmp(&b.front()))?.pop_front()?,
            };
            self.runs.retain_mut(|run| {
                let same = |end: &mut (E, i64)| end.0 == entry;
                let same = if LAST { run.pop_back_if(same) } else { run.pop_front_if(same) };
                count += same.map_or(0, |same| same.1);
                !run.is_empty()
            });
            if count != 0 {
                return Some((entry, count));
            }
        }
    }

    /// Takes out the first entry whose count is not zero.
    pub fn pop(&mut self, kept: usize) -> Option<(E, i64)> {
        self.pop_end::<false>(kept).or_else(|| (!self.last.is_empty()).then(|| self.last.remove(0)))
    }

    /// Shows `visit` the entries in order, for as long as it asks for more.
    pub fn read(&mut self, kept: usize, mut visit: impl FnMut(&E, i64) -> bool) {
        // Taking these out and putting them back as one run cancels their retractions for good.
        let (mut run, mut wants_more) = (Vec::new(), true);
        while wants_more && let Some((entry, count)) = self.pop_end::<false>(kept) {
            wants_more = visit(&entry, count);
            run.push((entry, count));
        }
        self.add_run(run, kept);
        _ = wants_more && self.last.iter().all(|(entry, count)| visit(entry, *count));
    }

    /// Every entry, in order.
    pub fn all(&mut self) -> impl Iterator<Item = &(E, i64)> {
        if !self.buffer.is_empty() || self.runs.len() > 1 {
            self.sort_buffer(usize::MAX);
            let runs = take(&mut self.runs).into_iter().rev().map(Vec::from);
            self.add_run(runs.reduce(merged).unwrap_or_default(), usize::MAX);
        }
        self.runs.iter().flatten().chain(&self.last)
    }

    /// The last entry whose count is not zero.
    pub fn last(&mut self) -> Option<&(E, i64)> {
        if self.last.is_empty() {
            let entries = std::iter::from_fn(|| self.pop_end::<true>(usize::MAX));
            self.last = entries.take(MAX_LAST_ENTRIES / 2).collect();
            self.last.reverse();
        }
        self.last.last()
    }

    /// At least as many as there are entries.
    pub fn len(&self) -> usize {
        self.buffer.len() + self.last.len() + self.runs.iter().map(VecDeque::len).sum::<usize>()
    }

    pub fn size(&self) -> StateSize {
        let room = self.buffer.capacity()
            + self.last.capacity()
            + self.runs.iter().map(VecDeque::capacity).sum::<usize>();
        let entries = self.runs.iter().flatten().chain(&self.buffer).chain(&self.last);
        let heap: usize = entries.map(|(entry, _)| entry.heap_bytes()).sum();
        StateSize { rows: self.len(), bytes: room * size_of::<(E, i64)>() + heap }
    }
}

fn merged<E: Entry>(mut a: Vec<(E, i64)>, mut b: Vec<(E, i64)>) -> Vec<(E, i64)> {
    let (mut run, mut in_a, mut in_b) = (Vec::with_capacity(a.len() + b.len()), 0, 0);
    while let (Some(x), Some(y)) = (a.get_mut(in_a), b.get_mut(in_b)) {
        if x.0 == y.0 {
            x.1 += y.1;
            run.extend((x.1 != 0).then(|| take(x)));
            (in_a, in_b) = (in_a + 1, in_b + 1);
        } else {
            let is_a = x.0 < y.0;
            run.push(take(select_unpredictable(is_a, x, y)));
            (in_a, in_b) = (in_a + usize::from(is_a), in_b + usize::from(!is_a));
        }
    }
    run.extend(a.drain(in_a..).chain(b.drain(in_b..)));
    run
}
