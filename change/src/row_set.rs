//! Rows with counts, in which a retraction cancels its row at once. The rows stay in columns, and an
//! index finds each by its hash. A chunk of them is written again once most of it has gone.
//!
//! State: the distinct rows whose count is not zero. Work for one change: amortised constant.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::DataType;
use foldhash::quality::RandomState;

use crate::index::{Index, VACANT};
use crate::key_table::converter;
use crate::row_chunks::RowChunks;
use crate::{BATCH_BYTES, BATCH_ROWS, ChangeBatch, Result, Slot, equality, hash_rows_with};

const CHECKED: &str = "rows of these types can be compared";

/// The sum of a stream of changes.
pub struct RowSet {
    chunks: RowChunks,
    index: Index<u32>,
    hasher: RandomState,
    types: Vec<DataType>,
    /// How many rows have a count below zero.
    negative: usize,
}

impl RowSet {
    pub fn new(types: &[DataType]) -> Result<Self> {
        converter(types)?;
        Ok(Self {
            chunks: RowChunks::default(),
            index: Index::new(),
            hasher: RandomState::default(),
            types: types.to_vec(),
            negative: 0,
        })
    }

    /// The tag of each of `rows` in the index, whose buckets are brought into the cache.
    fn tags(&self, rows: &ChangeBatch) -> Vec<u32> {
        let hashes = hash_rows_with(&self.hasher, rows.columns(), rows.len()).expect(CHECKED);
        let tags = Vec::from_iter(hashes.into_iter().map(|hash| hash as u32));
        self.index.warm(&tags);
        tags
    }

    /// The slot of each of `rows` that is here, and [`VACANT`] for the others.
    fn find(&self, rows: &ChangeBatch, tags: &[u32]) -> Vec<Slot> {
        let (mut askers, mut candidates) = (Vec::new(), Vec::new());
        for (row, &tag) in tags.iter().enumerate() {
            self.index.find(tag, |slot| {
                askers.push(row);
                candidates.push(slot);
                false
            });
        }
        let mut slots = vec![VACANT; rows.len()];
        if !candidates.is_empty() {
            let is_same =
                equality(rows.columns(), &self.chunks.gather(&candidates)).expect(CHECKED);
            for (at, (row, slot)) in askers.into_iter().zip(candidates).enumerate() {
                if is_same(row, at) {
                    slots[row] = slot;
                }
            }
        }
        slots
    }

    /// The slot of each of `rows`. Those that are not here are added, with a count of zero.
    fn insert(&mut self, rows: &ChangeBatch, tags: &[u32]) -> Vec<Slot> {
        let mut slots = self.find(rows, tags);
        if !slots.contains(&VACANT) {
            return slots;
        }
        let is_same = equality(rows.columns(), rows.columns()).expect(CHECKED);
        let (first, mut added) = (self.chunks.next_slot(), Vec::<u32>::new());
        for (row, slot) in slots.iter_mut().enumerate().filter(|(_, slot)| **slot == VACANT) {
            let is_repeat = |slot: Slot| {
                let earlier = added.get(slot.wrapping_sub(first) as usize);
                earlier.is_some_and(|&earlier| is_same(row, earlier as usize))
            };
            let new = first + added.len() as Slot;
            *slot = self.index.find_or_insert(tags[row], is_repeat, new);
            if *slot == new {
                added.push(row as u32);
            }
        }
        // They are copied even if all are new, so that they hold on to no larger buffer.
        let added = UInt32Array::from(added);
        let columns = arrow::compute::take_arrays(rows.columns(), &added, None).expect(CHECKED);
        self.chunks.append(ChangeBatch::each_once(columns, added.len()));
        slots
    }

    /// `rows` in pieces that each fit in a batch, with even the names inside their types as its own.
    fn pieces(&self, rows: &ChangeBatch) -> Vec<ChangeBatch> {
        let typed = |(column, data_type): (&ArrayRef, &DataType)| {
            assert!(column.data_type().equals_datatype(data_type), "the columns have their types");
            match column.data_type() == data_type {
                true => column.clone(),
                false => arrow::compute::cast(column, data_type).expect("only names differ"),
            }
        };
        let rows = rows.with_columns(rows.columns().iter().zip(&self.types).map(typed).collect());
        rows.pieces(BATCH_ROWS).collect()
    }

    /// Applies `changes`, and tells `watch` each one's row and the count before and after it.
    pub fn update(&mut self, changes: &ChangeBatch, mut watch: impl FnMut(usize, i64, i64)) {
        let mut rows_before = 0;
        for piece in self.pieces(changes) {
            let tags = self.tags(&piece);
            let slots = self.insert(&piece, &tags);
            // These are read together first, so that their cache misses overlap.
            std::hint::black_box(slots.iter().fold(0, |all, &slot| all | self.chunks.count(slot)));
            let mut emptied = Vec::new();
            for (row, (&slot, &diff)) in slots.iter().zip(piece.diffs()).enumerate() {
                let before = self.chunks.count(slot);
                let after = before + diff;
                watch(rows_before + row, before, after);
                self.chunks.set_count(slot, after);
                self.negative = self.negative + usize::from(after < 0) - usize::from(before < 0);
                if after == 0 {
                    emptied.push((slot, tags[row]));
                }
            }
            self.forget(emptied);
            rows_before += piece.len();
        }
    }

    /// Lets go of the rows whose count is still zero, given the slot and the tag of each.
    fn forget(&mut self, emptied: Vec<(Slot, u32)>) {
        let mut worn = Vec::new();
        for (slot, tag) in emptied {
            if self.chunks.count(slot) == 0 && self.index.remove(tag, slot) {
                worn.extend(self.chunks.bury(slot));
            }
        }
        worn.sort_unstable();
        worn.dedup();
        // All leave the index before any comes back, as a new slot may be the old one of another row.
        let moved = Vec::from_iter(worn.into_iter().map(|chunk| self.chunks.take_out(chunk)));
        for (slots, batches) in &moved {
            let mut slots = slots.iter();
            for rows in batches {
                for (tag, &slot) in self.tags(rows).into_iter().zip(&mut slots) {
                    self.index.remove(tag, slot);
                }
            }
        }
        for rows in moved.into_iter().flat_map(|(_, batches)| batches) {
            let first = self.chunks.next_slot();
            self.chunks.append(ChangeBatch::each_once(rows.columns().to_vec(), rows.len()));
            for ((tag, &count), slot) in self.tags(&rows).into_iter().zip(rows.diffs()).zip(first..)
            {
                self.index.insert(tag, slot);
                self.chunks.set_count(slot, count);
            }
        }
        self.index.shrink_if_sparse();
    }

    /// Applies `changes`.
    pub fn add(&mut self, changes: &ChangeBatch) {
        self.update(changes, |_, _, _| {});
    }

    /// The count of each of `rows`.
    pub fn counts(&self, rows: &ChangeBatch) -> Vec<i64> {
        let count = |slot: Slot| if slot == VACANT { 0 } else { self.chunks.count(slot) };
        let pieces = self.pieces(rows);
        pieces.iter().flat_map(|rows| self.find(rows, &self.tags(rows))).map(count).collect()
    }

    /// Every row with its count, the negative ones first.
    pub fn batches(&self) -> Vec<ChangeBatch> {
        self.each_batch().collect()
    }

    /// As [`Self::batches`], each made when it is taken.
    pub fn each_batch(&self) -> impl Iterator<Item = ChangeBatch> {
        let negative = (self.negative > 0).then(|| self.chunks.rows(|count| count < 0));
        joined(negative.into_iter().flatten().chain(self.chunks.rows(|count| count > 0)))
    }

    /// Takes out every row.
    pub fn take(&mut self) -> Vec<ChangeBatch> {
        let batches = self.batches();
        (self.chunks, self.index, self.negative) = (RowChunks::default(), Index::new(), 0);
        batches
    }

    /// The number of distinct rows.
    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.chunks.bytes() + self.index.bytes()
    }
}

/// `batches`, with neighbours made one where they fit.
fn joined(batches: impl Iterator<Item = ChangeBatch>) -> impl Iterator<Item = ChangeBatch> {
    let mut batches = batches.peekable();
    std::iter::from_fn(move || {
        let mut run = vec![batches.next()?];
        let (mut rows, mut bytes) = (run[0].len(), run[0].bytes());
        while let Some(next) = batches
            .next_if(|next| rows + next.len() <= BATCH_ROWS && bytes + next.bytes() <= BATCH_BYTES)
        {
            (rows, bytes) = (rows + next.len(), bytes + next.bytes());
            run.push(next);
        }
        Some(ChangeBatch::concat(&run).expect("they fit in one batch"))
    })
}

/// The same changes with each row at most once, no diff of zero, and the retractions first.
pub fn consolidate(changes: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
    let Some(first) = changes.first() else {
        return Ok(Vec::new());
    };
    let types: Vec<DataType> = first.columns().iter().map(|c| c.data_type().clone()).collect();
    let mut rows = RowSet::new(&types)?;
    changes.iter().for_each(|batch| rows.add(batch));
    Ok(rows.batches())
}
