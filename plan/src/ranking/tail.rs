//! The entries of one group that sort after its head: unsorted insertions and retractions, and
//! sorted runs of which each is over twice as long as the next.
//!
//! An entry may be in several places, and its count is the sum. A retraction is only appended, and
//! cancels its row when the two meet in a merge or at an end.
//!
//! Runs may also be [on disk](super::cold). Entries come back from those only as an end reaches them.

use std::collections::VecDeque;
use std::hint::select_unpredictable;
use std::mem::take;

use itertools::{Either, Itertools};
use viewmill_change::{Result, StateSize};

use super::cold::{ColdRun, RunWriter};
use super::entry::Entry;
use super::unsorted::Unsorted;

const MIN_UNSORTED_ENTRIES: usize = 64;
/// Sorting is put off until there are this many unsorted entries for each in the longest run.
const MAX_UNSORTED_RATIO: usize = 4;
const MAX_LAST_ENTRIES: usize = 16;
/// How many entries are read back from the end of a run on disk at once.
const FETCHED_ENTRIES: usize = 32;

#[derive(Default)]
pub(super) struct Tail<E> {
    /// Single insertions, and single retractions. Most changes are, and need no count.
    unsorted: [Unsorted<E>; 2],
    /// Once the last entry has been read, the last few, in order and with their true counts.
    last: Vec<(E, i64)>,
    runs: Vec<VecDeque<(E, i64)>>,
    /// The oldest is first.
    cold: Vec<ColdRun>,
}

impl<E: Entry> Tail<E> {
    /// Adds a change. Entries past the first `kept` may be forgotten.
    #[inline]
    pub fn push(&mut self, mut change: (E, i64), kept: usize) {
        if self.last.first().is_some_and(|first| change.0 >= first.0) {
            let Some(displaced) = self.change_last(change) else { return };
            change = displaced;
        }
        if change.1.unsigned_abs() != 1 {
            return self.add_run(vec![change], kept);
        }
        let side = usize::from(change.1 < 0);
        if self.unsorted[side].is_full() {
            self.make_room(side, kept);
        }
        self.unsorted[side].push(change.0);
    }

    fn change_last(&mut self, (entry, diff): (E, i64)) -> Option<(E, i64)> {
        match self.last.binary_search_by(|held| held.0.cmp(&entry)) {
            Ok(at) if self.last[at].1 == -diff => drop(self.last.remove(at)),
            Ok(at) => self.last[at].1 += diff,
            Err(at) => self.last.insert(at, (entry, diff)),
        }
        (self.last.len() > MAX_LAST_ENTRIES).then(|| self.last.remove(0))
    }

    /// Sorts if half of the entries may be dead, or many are repeats or need not be kept.
    #[cold]
    fn make_room(&mut self, side: usize, kept: usize) {
        let sorted = self.runs.first().map_or(0, VecDeque::len);
        let [added, removed] = self.unsorted.each_ref().map(Unsorted::len);
        let would_shrink = || added > kept || side == 0 && self.unsorted[0].seem_to_repeat();
        if added + removed >= MIN_UNSORTED_ENTRIES
            && (3 * removed >= sorted + added
                || added >= MAX_UNSORTED_RATIO * sorted && would_shrink())
        {
            self.sort(kept);
        }
        self.unsorted[side].grow();
    }

    fn sort(&mut self, kept: usize) {
        if self.unsorted.iter().all(Unsorted::is_empty) {
            return;
        }
        let [added, removed] = take(&mut self.unsorted).map(Unsorted::into_sorted);
        self.add_run(merged(counted(added, 1), counted(removed, -1)), kept);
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

    /// Reads back the end of a run on disk that reaches as far as those in memory, if there is one.
    fn fetch_end<const LAST: bool>(&mut self) -> bool {
        let ends = self.runs.iter().filter_map(|run| if LAST { run.back() } else { run.front() });
        let end = if LAST { ends.max() } else { ends.min() };
        let reaches = |run: &ColdRun| match (run.peek::<E, LAST>(), end) {
            (Some(own), Some((end, _))) if LAST => own >= *end,
            (Some(own), Some((end, _))) => own <= *end,
            _ => true,
        };
        let Some(at) = self.cold.iter().position(reaches) else { return false };
        let entries = std::iter::from_fn(|| self.cold[at].pop::<E, LAST>());
        let mut run = Vec::from_iter(entries.take(FETCHED_ENTRIES));
        if LAST {
            run.reverse();
        }
        if self.cold[at].len == 0 {
            self.cold.remove(at);
        }
        self.add_run(run, usize::MAX);
        true
    }

    /// Takes the first entry whose count is not zero out of the runs, or with `LAST` the last.
    fn pop_end<const LAST: bool>(&mut self, kept: usize) -> Option<(E, i64)> {
        self.sort(kept);
        loop {
            while !self.cold.is_empty() && self.fetch_end::<LAST>() {}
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

    /// Makes one run of all that is in memory, but for the last few.
    fn merge_all(&mut self) {
        self.sort(usize::MAX);
        if self.runs.len() > 1 {
            let runs = take(&mut self.runs).into_iter().rev().map(Vec::from);
            self.add_run(runs.reduce(merged).unwrap_or_default(), usize::MAX);
        }
    }

    /// The sum of the runs in memory and of those on disk from the `first`, in order.
    fn summed(&self, first: usize) -> impl Iterator<Item = (E, i64)> {
        let hot = self.runs.iter().map(|run| Either::Left(run.iter().cloned()));
        let runs = hot.chain(self.cold[first..].iter().map(|run| Either::Right(run.entries())));
        let sums = runs.kmerge_by(|a, b| a.0 < b.0).coalesce(|a, b| match a.0 == b.0 {
            true => Ok((a.0, a.1 + b.1)),
            false => Err((a, b)),
        });
        sums.filter(|(_, count)| *count != 0)
    }

    /// Shows `visit` every entry, in order. Those on disk stay there.
    pub fn each(&mut self, mut visit: impl FnMut(&E, i64)) {
        if self.cold.is_empty() {
            return self.all().for_each(|(entry, count)| visit(entry, *count));
        }
        self.merge_all();
        self.summed(0).for_each(|(entry, count)| visit(&entry, count));
        self.last.iter().for_each(|(entry, count)| visit(entry, *count));
    }

    /// Every entry, in order. All are then in memory.
    pub fn all(&mut self) -> impl Iterator<Item = &(E, i64)> {
        self.merge_all();
        if !self.cold.is_empty() {
            let run = Vec::from_iter(self.summed(0));
            (self.runs, self.cold) = Default::default();
            self.add_run(run, usize::MAX);
        }
        self.runs.iter().flatten().chain(&self.last)
    }

    /// All the entries that are in memory, as a few stretches of which each is in order.
    pub fn stretches(&mut self) -> impl Iterator<Item = &[(E, i64)]> {
        self.sort(usize::MAX);
        let runs = self.runs.iter().map(VecDeque::as_slices);
        runs.flat_map(|(front, back)| [front, back]).chain([&self.last[..]])
    }

    /// Shows `visit` the entries as they lie. One may come several times, and its counts add up.
    pub fn dump(&self, mut visit: impl FnMut(&E, i64)) {
        self.runs
            .iter()
            .flatten()
            .chain(&self.last)
            .for_each(|(entry, count)| visit(entry, *count));
        self.cold.iter().flat_map(ColdRun::entries).for_each(|(entry, count)| visit(&entry, count));
        for (entries, count) in self.unsorted.iter().zip([1, -1]) {
            entries.iter().for_each(|entry| visit(entry, count));
        }
    }

    /// Gives `writer` its runs in memory, merged with the newest on disk if that is due. The tag is
    /// `number` and how many runs on disk stay as they are. Nothing changes until [`Self::settle`].
    pub fn spill(&mut self, number: usize, writer: &mut RunWriter<(usize, usize)>) -> Result<()> {
        self.sort(usize::MAX);
        let hot = || self.runs.iter().flatten();
        let length_from = |at: usize| self.cold[at..].iter().map(|run| run.len).sum::<usize>();
        let hot_length: usize = self.runs.iter().map(VecDeque::len).sum();
        let retractions = self.cold.iter().skip(1).map(|run| run.retractions).sum::<usize>()
            + hot().filter(|(_, count)| *count < 0).count();
        // Groups differ in this, so that they do not all have their long merges at once.
        let least_merged = 3 + number % 4;
        let is_due = |&at: &usize| {
            let run = &self.cold[at];
            run.is_straggling()
                || self.cold.len() - at >= least_merged
                    && run.len <= length_from(at + 1) + hot_length
        };
        let first = match 4 * retractions > length_from(0) + hot_length {
            true => 0,
            false => (0..self.cold.len()).find(is_due).unwrap_or(self.cold.len()),
        };
        if hot_length == 0 && first == self.cold.len() {
            return Ok(());
        }
        writer.add((number, first), self.summed(first))
    }

    /// Takes the `run` that [`Self::spill`] has had written, in the place of what it was made of.
    pub fn settle(&mut self, kept: usize, run: ColdRun) {
        self.runs = Vec::new();
        self.unsorted = Default::default();
        self.cold.truncate(kept);
        if run.len > 0 {
            self.cold.reserve_exact(1);
            self.cold.push(run);
        }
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
        let runs = self.runs.iter().map(VecDeque::len);
        let runs = runs.chain(self.cold.iter().map(|run| run.len));
        runs.chain(self.unsorted.iter().map(Unsorted::len)).sum::<usize>() + self.last.len()
    }

    /// The bytes that [`Self::spill`] would free.
    pub fn hot_bytes(&self) -> usize {
        let counted: usize = self.runs.iter().map(VecDeque::capacity).sum();
        let unsorted: usize = self.unsorted.iter().map(Unsorted::capacity).sum();
        let entries = self.runs.iter().flatten().map(|(entry, _)| entry);
        let heap: usize =
            entries.chain(self.unsorted.iter().flat_map(Unsorted::iter)).map(E::heap_bytes).sum();
        counted * size_of::<(E, i64)>() + unsorted * size_of::<E>() + heap
    }

    pub fn size(&self) -> StateSize {
        let cold: StateSize = self.cold.iter().map(ColdRun::size).sum();
        let last = self.last.iter().map(|(entry, _)| size_of::<(E, i64)>() + entry.heap_bytes());
        let bytes = self.hot_bytes() + last.sum::<usize>() + cold.bytes;
        StateSize { rows: self.len(), bytes, ..cold }
    }
}

/// Each of the sorted `entries` once, with `diff` for each copy.
fn counted<E: Entry>(entries: Vec<E>, diff: i64) -> Vec<(E, i64)> {
    let mut run: Vec<(E, i64)> = Vec::with_capacity(entries.len());
    for entry in entries {
        match run.last_mut() {
            Some(last) if last.0 == entry => last.1 += diff,
            _ => run.push((entry, diff)),
        }
    }
    run
}

fn merged<E: Entry>(mut a: Vec<(E, i64)>, mut b: Vec<(E, i64)>) -> Vec<(E, i64)> {
    if b.is_empty() {
        return a;
    }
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
