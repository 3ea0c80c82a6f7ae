//! Counted rows on disk, which are found by their first columns. A row may be there several times,
//! and its count is the sum.
//!
//! The keys' hashes are divided among *shards*, each of which has its own runs. So one merge is of a
//! small part of the rows, and holds up no epoch for long.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::quality::RandomState;
use viewmill_change::{BATCH_BYTES, BATCH_ROWS, ChangeBatch, Result, StateSize, decode_rows};

use crate::files::Region;
use crate::filter::Filter;
use crate::memory::Memory;
use crate::page::{Page, take_entry};
use crate::run::{Entry, Run, merge_if_due};
use crate::spans::{Span, search};
use crate::staging::Staging;

const SHARDS: usize = 256;

fn shard_of(hash: u32) -> usize {
    (hash >> (u32::BITS - SHARDS.ilog2())) as usize
}

/// Turns some columns into bytes and back. There may be none.
struct Coder(Option<RowConverter>);

struct Encoded(Option<Rows>);

impl Encoded {
    #[inline]
    fn get(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}

impl Coder {
    fn new(types: &[DataType]) -> Result<Self> {
        let fields = Vec::from_iter(types.iter().cloned().map(SortField::new));
        Ok(Self((!fields.is_empty()).then(|| RowConverter::new(fields)).transpose()?))
    }

    fn encode(&self, columns: &[ArrayRef]) -> Encoded {
        let encode = |converter: &RowConverter| converter.convert_columns(columns);
        Encoded(self.0.as_ref().map(|it| encode(it).expect("the columns have their types")))
    }

    fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Vec<ArrayRef> {
        let Some(converter) = &self.0 else { return Vec::new() };
        let parser = converter.parser();
        decode_rows(converter, rows.map(|row| parser.parse(row)))
    }
}

pub struct ColdRows {
    memory: Memory,
    key_count: usize,
    keys: Coder,
    rests: Arc<Coder>,
    hasher: RandomState,
    /// Each shard's runs, oldest first.
    shards: Vec<Vec<Run>>,
    filters: Vec<Filter>,
    /// The shard whose turn it is to be merged.
    turn: usize,
    /// The entries in all the runs.
    rows: usize,
}

/// Rows that are on disk, and that count once they are given to [`ColdRows::add`].
pub struct Written(Vec<(Vec<Run>, Vec<u32>)>);

/// Puts rows on disk. After a failure it passes over the rest, and fails at the end.
pub struct Writer<'a> {
    cold: &'a ColdRows,
    shards: Vec<Staging>,
    outcome: Result<()>,
}

impl Writer<'_> {
    pub fn add(&mut self, batch: &ChangeBatch) {
        if self.outcome.is_ok() {
            self.outcome = self.stage(batch);
        }
    }

    fn stage(&mut self, batch: &ChangeBatch) -> Result<()> {
        let cold = self.cold;
        let (keys, rests) = batch.columns().split_at(cold.key_count);
        let (keys, rests) = (cold.keys.encode(keys), cold.rests.encode(rests));
        for (row, &count) in batch.diffs().iter().enumerate() {
            let key = keys.get(row);
            let entry = Entry { hash: cold.hash(key), key, rest: rests.get(row), count };
            self.shards[shard_of(entry.hash)].add(entry, &cold.memory)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Written> {
        self.outcome?;
        let runs = self.shards.into_iter().map(|shard| shard.finish(&self.cold.memory));
        runs.collect::<Result<_>>().map(Written)
    }
}

/// Where the group of the key in one `row` is.
struct Found {
    row: u32,
    shard: usize,
    run: usize,
    page: usize,
    number: u16,
    entries: Range<usize>,
}

impl ColdRows {
    /// For rows of `types`, of which the first `key_count` are the key.
    pub fn new(types: &[DataType], key_count: usize, memory: &Memory) -> Result<Self> {
        Ok(Self {
            memory: memory.clone(),
            key_count,
            keys: Coder::new(&types[..key_count])?,
            rests: Arc::new(Coder::new(&types[key_count..])?),
            hasher: RandomState::default(),
            shards: Vec::from_iter((0..SHARDS).map(|_| Vec::new())),
            filters: Vec::from_iter((0..SHARDS).map(|_| Filter::default())),
            turn: 0,
            rows: 0,
        })
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        (self.hasher.hash_one(key) >> 32) as u32
    }

    pub fn writer(&self) -> Writer<'_> {
        let shards = Vec::from_iter((0..SHARDS).map(|_| Staging::default()));
        Writer { cold: self, shards, outcome: Ok(()) }
    }

    pub fn write(&self, batches: impl Iterator<Item = ChangeBatch>) -> Result<Written> {
        let mut writer = self.writer();
        batches.for_each(|batch| writer.add(&batch));
        writer.finish()
    }

    pub fn add(&mut self, written: Written) {
        /// A shard with so many runs has missed its turns, and does not wait for the next.
        const MAX_RUNS: usize = 12;
        for (shard, (new, hashes)) in written.0.into_iter().enumerate() {
            self.rows += new.iter().map(Run::len).sum::<usize>();
            self.shards[shard].extend(new);
            self.add_to_filter(shard, &hashes);
            if self.shards[shard].len() > MAX_RUNS {
                self.merge(shard);
            }
        }
    }

    fn add_to_filter(&mut self, shard: usize, hashes: &[u32]) {
        /// All its filters together take at most this part of the limit.
        const MAX_PART: u64 = 16;
        if self.filters[shard].has_room(hashes.len()) {
            return self.filters[shard].add(hashes);
        }
        let pages = self.shards[shard].iter().flat_map(|run| &run.pages);
        let all = Vec::from_iter(pages.flat_map(Page::groups).map(|group| group.hash));
        let max_bytes = self.memory.limit().map(|limit| (limit / MAX_PART) as usize / SHARDS + 1);
        self.filters[shard] = Filter::of(&all, max_bytes.unwrap_or(usize::MAX));
    }

    /// With the disk full, the runs only stay apart.
    fn merge(&mut self, shard: usize) {
        self.rows -= merge_if_due(&mut self.shards[shard], &self.memory).unwrap_or(0);
    }

    /// Does the merging that is due after a batch of so many `rows`, which its owner has just taken.
    pub fn tidy(&mut self, rows: usize) {
        for _ in 0..rows.div_ceil(BATCH_ROWS / 2) {
            self.turn = (self.turn + 1) % SHARDS;
            self.merge(self.turn);
        }
    }

    fn page(&self, found: &Found) -> &Page {
        &self.shards[found.shard][found.run].pages[found.page]
    }

    /// The groups of each of `rows` keys, in the order of the rows. Each step is taken for all the
    /// keys before the next, so that their cache misses overlap.
    fn find<'a>(&self, key_of: impl Fn(usize) -> &'a [u8], rows: usize) -> Vec<Found> {
        let hashes = Vec::from_iter((0..rows).map(|row| self.hash(key_of(row))));
        let mut asked = Vec::new();
        let may_have = |&hash: &u32| self.filters[shard_of(hash)].may_have(hash);
        let is_likely = Vec::from_iter(hashes.iter().map(may_have));
        for (row, &hash) in hashes.iter().enumerate().filter(|(row, _)| is_likely[*row]) {
            for (run, own) in self.shards[shard_of(hash)].iter().enumerate() {
                asked.extend(own.pages_for(hash).map(|at| (row, run, at, &own.pages[at])));
            }
        }
        let stretches =
            Vec::from_iter(asked.iter().map(|(row, .., page)| page.stretch(hashes[*row])));
        let likely = asked.into_iter().zip(stretches).filter_map(|(asked, it)| Some((asked, it?)));
        let likely = Vec::from_iter(likely);
        let first_bytes =
            likely.iter().map(|((.., page), stretch)| page.region.bytes()[stretch.start]);
        std::hint::black_box(first_bytes.fold(0, |all, byte| all ^ byte));
        let mut found = Vec::with_capacity(likely.len());
        for ((row, run, at, page), stretch) in likely {
            let hash = hashes[row];
            for group in page.groups_in(stretch).take_while(|group| group.hash <= hash) {
                if group.hash == hash && group.key == key_of(row) {
                    let start = group.entries.as_ptr().addr() - page.region.bytes().as_ptr().addr();
                    let entries = start..start + group.entries.len();
                    let (row, number) = (row as u32, group.number);
                    found.push(Found {
                        row,
                        shard: shard_of(hash),
                        run,
                        page: at,
                        number,
                        entries,
                    });
                }
            }
        }
        found
    }

    fn matches_of(&self, found: &[Found]) -> Matches {
        let group =
            |found: &Found| (found.row, self.page(found).region.clone(), found.entries.clone());
        Matches { rests: self.rests.clone(), groups: found.iter().map(group).collect(), done: 0 }
    }

    /// The rows that have each of `rows` keys.
    pub fn matches(&self, keys: &[ArrayRef], rows: usize) -> Matches {
        let keys = self.keys.encode(keys);
        self.matches_of(&self.find(|row| keys.get(row), rows))
    }

    /// Those of the [matches](Self::matches) whose first column after the key is within a span of
    /// their key's row. It must be a `BIGINT` that is never NULL.
    pub fn matches_within(
        &self,
        keys: &[ArrayRef],
        spans: &[(u32, RangeInclusive<i64>)],
    ) -> Result<Matches> {
        let (keys, coder) = (self.keys.encode(keys), Coder::new(&[DataType::Int64])?);
        let [lows, highs] = [RangeInclusive::start, RangeInclusive::end].map(|end| {
            let values = Int64Array::from_iter_values(spans.iter().map(|(_, span)| *end(span)));
            coder.encode(&[Arc::new(values)])
        });
        let mut by_key = BTreeMap::<&[u8], Vec<Span>>::new();
        for (at, &(row, _)) in spans.iter().enumerate() {
            let span = Span { low: lows.get(at), high: highs.get(at), row };
            by_key.entry(keys.get(row as usize)).or_default().push(span);
        }
        let (keys, mut spans): (Vec<&[u8]>, Vec<Vec<Span>>) = by_key.into_iter().unzip();
        let found = self.find(|row| keys[row], keys.len());
        let mut groups = Vec::new();
        for run in found.chunk_by(|one, next| one.row == next.row && one.run == next.run) {
            let parts = run.iter().map(|found| (&self.page(found).region, found.entries.clone()));
            search(&Vec::from_iter(parts), &mut spans[run[0].row as usize], &mut groups);
        }
        Ok(Matches { rests: self.rests.clone(), groups, done: 0 })
    }

    /// Takes out the rows that have one of `rows` keys. Each is a match of one key that equals its own.
    pub fn take_matches(&mut self, keys: &[ArrayRef], rows: usize) -> Matches {
        let keys = self.keys.encode(keys);
        let mut found = self.find(|row| keys.get(row), rows);
        let mut has_emptied = false;
        found.retain(|found| {
            let page = &mut self.shards[found.shard][found.run].pages[found.page];
            if page.is_taken(found.number) {
                return false;
            }
            let mut entries = &page.region.bytes()[found.entries.clone()];
            let count =
                std::iter::from_fn(|| (!entries.is_empty()).then(|| take_entry(&mut entries)))
                    .count();
            page.take(found.number, count);
            self.rows -= count;
            has_emptied |= page.entries_left == 0;
            true
        });
        let matches = self.matches_of(&found);
        for run in self.shards.iter_mut().filter(|_| has_emptied).flatten() {
            run.pages.retain(|page| page.entries_left > 0);
        }
        self.tidy(rows);
        matches
    }

    /// As [`Self::take_matches`], and gives them as whole rows.
    pub fn take(
        &mut self,
        keys: &[ArrayRef],
        rows: usize,
    ) -> impl Iterator<Item = ChangeBatch> + use<> {
        let mut matches = self.take_matches(keys, rows);
        let keys = ChangeBatch::new(keys.to_vec(), vec![1; rows]);
        let key_bytes = keys.widest_row();
        std::iter::from_fn(move || {
            let (rows, rests) = matches.next_batch(key_bytes)?;
            let keys = take_arrays(keys.columns(), &rows, None).expect("they fit in a batch");
            Some(rests.with_columns([&keys, rests.columns()].concat()))
        })
    }

    /// All its rows, a batch at a time.
    pub fn batches(&self) -> impl Iterator<Item = ChangeBatch> {
        let mut all = self.shards.iter().flatten().flat_map(Run::entries);
        std::iter::from_fn(move || {
            let mut entries = Vec::new();
            let mut bytes = 0;
            while entries.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(entry) = all.next()
            {
                bytes += entry.key.len() + entry.rest.len();
                entries.push(entry);
            }
            entries.first()?;
            let mut columns = self.keys.decode(entries.iter().map(|entry| entry.key));
            columns.extend(self.rests.decode(entries.iter().map(|entry| entry.rest)));
            Some(ChangeBatch::new(columns, Vec::from_iter(entries.iter().map(|entry| entry.count))))
        })
    }

    /// How many rows are stored.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Whether all its rows could be hashed in a small part of the memory.
    pub fn would_fit_in_memory(&self) -> bool {
        const MAX_PART: u64 = 16;
        self.memory.limit().is_none_or(|limit| self.size().disk_bytes as u64 <= limit / MAX_PART)
    }

    pub fn size(&self) -> StateSize {
        let pages = self.shards.iter().flatten().flat_map(|run| &run.pages);
        StateSize::in_memory(0, self.filters.iter().map(Filter::bytes).sum())
            + pages.map(Page::size).sum()
    }
}

/// The rows that were found for some keys. They stay as they were then, and are read a batch at a time.
pub struct Matches {
    rests: Arc<Coder>,
    /// Each with the row of its key, and the entries that have not been read.
    groups: Vec<(u32, Arc<Region>, Range<usize>)>,
    done: usize,
}

impl Matches {
    /// The next rows without their keys, with room for `beside` more bytes each, and the row of
    /// each one's key.
    pub fn next_batch(&mut self, beside: usize) -> Option<(UInt32Array, ChangeBatch)> {
        let (mut rows, mut rests, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        let mut bytes = 0;
        for (row, region, unread) in &mut self.groups[self.done..] {
            let mut entries = &region.bytes()[unread.clone()];
            while !entries.is_empty() && rows.len() < BATCH_ROWS && bytes < BATCH_BYTES {
                let (rest, count) = take_entry(&mut entries);
                bytes += rest.len() + beside;
                rows.push(*row);
                rests.push(rest);
                counts.push(count);
            }
            unread.start = unread.end - entries.len();
            if !entries.is_empty() {
                break;
            }
            self.done += 1;
        }
        rows.first()?;
        Some((rows.into(), ChangeBatch::new(self.rests.decode(rests.into_iter()), counts)))
    }
}
