//! A run: entries in the order of their hashes, keys and rests, in pages. Runs are merged so that a
//! look-up has few to ask, and so that retractions meet their rows.

use itertools::Itertools;
use viewmill_change::Result;

use crate::files::REGION_BYTES;
use crate::memory::Memory;
use crate::page::{Page, PageWriter, put_bytes, put_number, take_entry};

/// Fewer runs than this are not worth merging for their number alone.
const MIN_MERGED_RUNS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry<'a> {
    pub hash: u32,
    pub key: &'a [u8],
    pub rest: &'a [u8],
    pub count: i64,
}

impl Entry<'_> {
    #[inline]
    fn has_key_of(&self, other: &Self) -> bool {
        self.hash == other.hash && self.key == other.key
    }
}

#[derive(Default)]
pub(crate) struct Run {
    pub pages: Vec<Page>,
    /// The entries that it was written with.
    written: usize,
    /// How many of them may be retractions of rows in earlier runs.
    retractions: usize,
}

impl Run {
    /// Writes sorted `entries`. Equal rows are added up, and left out if that comes to nothing.
    pub fn write<'a>(memory: &Memory, entries: impl Iterator<Item = Entry<'a>>) -> Result<Self> {
        let summed =
            entries.coalesce(|one, next| match one.has_key_of(&next) && one.rest == next.rest {
                true => Ok(Entry { count: one.count.wrapping_add(next.count), ..one }),
                false => Err((one, next)),
            });
        let mut entries = summed.filter(|entry| entry.count != 0).peekable();
        let mut run = Self::default();
        let mut page = PageWriter::default();
        let mut group = Vec::new();
        let mut count = 0;
        while let Some(entry) = entries.next() {
            put_bytes(entry.rest, &mut group);
            put_number(entry.count, &mut group);
            count += 1;
            run.written += 1;
            run.retractions += usize::from(entry.count < 0);
            // A key with very many rows has a group in each of several pages.
            if group.len() < REGION_BYTES && entries.peek().is_some_and(|it| it.has_key_of(&entry))
            {
                continue;
            }
            page.add(entry.hash, entry.key, &group, std::mem::take(&mut count));
            group.clear();
            if page.is_full() {
                run.pages.extend(page.finish(memory)?);
            }
        }
        run.pages.extend(page.finish(memory)?);
        Ok(run)
    }

    /// The entries that have not been taken.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.pages.iter().flat_map(Page::groups).flat_map(|mut group| {
            std::iter::from_fn(move || {
                let (rest, count) =
                    (!group.entries.is_empty()).then(|| take_entry(&mut group.entries))?;
                Some(Entry { hash: group.hash, key: group.key, rest, count })
            })
        })
    }

    pub fn len(&self) -> usize {
        self.pages.iter().map(|page| page.entries_left).sum()
    }

    /// The places of the pages that may have this hash.
    #[inline]
    pub fn pages_for(&self, hash: u32) -> impl Iterator<Item = usize> {
        let first = self.pages.partition_point(|page| page.last_hash < hash);
        (first..self.pages.len()).take_while(move |&at| self.pages[at].first_hash() <= hash)
    }
}

/// Merges the newest of `runs` if they have caught up with one before them, or all if half of their
/// entries may be dead. Returns how many fewer entries they then have. After a failure they are as they were.
pub(crate) fn merge_if_due(runs: &mut Vec<Run>, memory: &Memory) -> Result<usize> {
    let lengths = Vec::from_iter(runs.iter().map(Run::len));
    let written: usize = runs.iter().map(|run| run.written).sum();
    let retractions: usize = runs.iter().skip(1).map(|run| run.retractions).sum();
    let dead = written - lengths.iter().sum::<usize>() + 2 * retractions;
    let is_caught_up = |&at: &usize| lengths[at] <= lengths[at + 1..].iter().sum();
    let first = match 2 * dead > written {
        true => Some(0),
        false => (0..(runs.len() + 1).saturating_sub(MIN_MERGED_RUNS)).find(is_caught_up),
    };
    let Some(first) = first else { return Ok(0) };
    let merged = Run::write(memory, runs[first..].iter().map(Run::entries).kmerge())?;
    let cancelled = lengths[first..].iter().sum::<usize>() - merged.written;
    runs.truncate(first);
    runs.extend((merged.written > 0).then_some(merged));
    Ok(cancelled)
}
