//! The entries of one group that sort after its head: an unsorted buffer, and sorted runs of which
//! each is over twice as long as the next.
//!
//! An entry may be in several places, and its count is the sum. A retraction is only appended, and
//! cancels its row when the two meet in a merge or at the front.

use std::cmp::Ordering;

use super::entry::Entry;
use crate::StateSize;

const MIN_BUFFER_ENTRIES: usize = 32;
const MAX_BUFFER_ENTRIES: usize = 4096;

/// Greatest first, so that the front of the order is the cheap end of the vector.
type Run<E> = Vec<(E, i64)>;

#[derive(Default)]
pub(super) struct Tail<E> {
    buffer: Vec<(E, i64)>,
    runs: Vec<Run<E>>,
}

impl<E: Entry> Tail<E> {
    /// Adds a change. Entries past the first `kept` may be forgotten.
    #[inline]
    pub fn push(&mut self, entry: E, diff: i64, kept: usize) {
        if self.buffer.len() == self.buffer.capacity() {
            self.make_room(kept);
        }
        self.buffer.push((entry, diff));
    }

    /// The buffer grows with the runs, so sorting is rare and unsorted entries are never the most.
    #[cold]
    fn make_room(&mut self, kept: usize) {
        let sorted = self.runs.first().map_or(0, Vec::len);
        if self.buffer.len() >= sorted.clamp(MIN_BUFFER_ENTRIES, MAX_BUFFER_ENTRIES) {
            self.sort_buffer(kept);
        }
    }

    fn sort_buffer(&mut self, kept: usize) {
        self.buffer.sort_unstable_by(|a, b| b.0.cmp(&a.0));
        self.buffer.dedup_by(|next, held| {
            next.0 == held.0 && {
                held.1 += next.1;
                true
            }
        });
        let mut run = Vec::with_capacity(self.buffer.len());
        run.extend(self.buffer.drain(..).filter(|(_, count)| *count != 0));
        self.add_run(run, kept);
    }

    pub fn add_run(&mut self, mut run: Run<E>, kept: usize) {
        loop {
            run.drain(..run.len().saturating_sub(kept));
            match self.runs.pop_if(|last| last.len() <= 2 * run.len()) {
                Some(last) => run = merged(last, run),
                None => break,
            }
        }
        if !run.is_empty() {
            run.shrink_to(run.len() * 2);
            self.runs.push(run);
        }
    }

    /// Takes out the first entry whose count is not zero.
    pub fn pop(&mut self, kept: usize) -> Option<(E, i64)> {
        if !self.buffer.is_empty() {
            self.sort_buffer(kept);
        }
        loop {
            let least = self.runs.iter_mut().min_by(|a, b| front(a).cmp(front(b)))?;
            let (entry, mut count) = least.pop().expect("no run is empty");
            self.runs.retain_mut(|run| {
                count += run.pop_if(|front| front.0 == entry).map_or(0, |front| front.1);
                !run.is_empty()
            });
            if count != 0 {
                return Some((entry, count));
            }
        }
    }

    pub fn size(&self) -> StateSize {
        let size = |run: &Run<E>| StateSize {
            rows: run.len(),
            bytes: run.capacity() * size_of::<(E, i64)>()
                + run.iter().map(|(entry, _)| entry.heap_bytes()).sum::<usize>(),
        };
        self.runs.iter().fold(size(&self.buffer), |total, run| total + size(run))
    }
}

fn front<E>(run: &[(E, i64)]) -> &E {
    &run.last().expect("no run is empty").0
}

fn merged<E: Entry>(a: Run<E>, b: Run<E>) -> Run<E> {
    let mut run = Vec::with_capacity(a.len() + b.len());
    let (mut a, mut b) = (a.into_iter(), b.into_iter());
    while let (Some(x), Some(y)) = (a.as_slice().first(), b.as_slice().first()) {
        match x.0.cmp(&y.0) {
            Ordering::Greater => run.extend(a.next()),
            Ordering::Less => run.extend(b.next()),
            Ordering::Equal => {
                let both = a.next().zip(b.next()).map(|(x, y)| (x.0, x.1 + y.1));
                run.extend(both.filter(|(_, count)| *count != 0));
            }
        }
    }
    run.extend(a);
    run.extend(b);
    run
}
