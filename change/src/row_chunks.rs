//! Counted rows that stay in columns, in chunks that never change once they are full. A row keeps
//! its slot until its chunk is taken out.

use std::collections::HashMap;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;

use crate::index::as_slot;
use crate::{BATCH_BYTES, BATCH_ROWS, ChangeBatch, Slot, picked};

/// A slot is a chunk's number, and then so many bits of a row in that chunk.
const ROW_BITS: u32 = 15;
/// The open chunk's pieces are joined when they are this many.
const MAX_PIECES: usize = 16;
/// Stands in a chunk for a count that does not fit there.
const LARGE: i8 = i8::MIN;

#[derive(Default)]
pub(crate) struct RowChunks {
    chunks: Vec<Chunk>,
    /// The numbers of the chunks that have been taken out.
    free: Vec<usize>,
    /// The chunk that new rows go to. It has room for a batch.
    open: Option<usize>,
    large_counts: HashMap<Slot, i64>,
    bytes: usize,
}

#[derive(Default)]
struct Chunk {
    /// Its rows, each piece after the number of its first one.
    pieces: Vec<(usize, ChangeBatch)>,
    counts: Vec<i8>,
    /// How many of its rows have gone for good.
    dead: usize,
    bytes: usize,
}

fn split(slot: Slot) -> (usize, usize) {
    ((slot >> ROW_BITS) as usize, (slot & ((1 << ROW_BITS) - 1)) as usize)
}

fn first_slot(chunk: usize) -> Slot {
    as_slot(chunk << ROW_BITS)
}

impl Chunk {
    /// Makes one piece of those from the `first` on.
    fn join(&mut self, first: usize) {
        let start = self.pieces[first].0;
        let pieces = Vec::from_iter(self.pieces.drain(first..).map(|(_, rows)| rows));
        let joined = ChangeBatch::concat(&pieces).expect("a chunk fits in one batch");
        self.pieces.push((start, joined.with_shared_diffs()));
    }
}

impl RowChunks {
    /// The slot of the first row that [`Self::append`] is given next. The others follow it.
    pub fn next_slot(&mut self) -> Slot {
        let open = *self.open.get_or_insert_with(|| {
            self.free.pop().unwrap_or_else(|| {
                self.chunks.push(Chunk::default());
                self.chunks.len() - 1
            })
        });
        first_slot(open) + self.chunks[open].counts.len() as Slot
    }

    /// Adds up to [`BATCH_ROWS`] rows, each with a count of zero.
    pub fn append(&mut self, rows: ChangeBatch) {
        let (open, start) = split(self.next_slot());
        let (chunk, bytes) = (&mut self.chunks[open], rows.bytes() - size_of::<i64>() * rows.len());
        chunk.counts.resize(start + rows.len(), 0);
        chunk.bytes += bytes + rows.len();
        self.bytes += bytes + rows.len();
        chunk.pieces.push((start, rows));
        if chunk.counts.len() + BATCH_ROWS >= 1 << ROW_BITS || chunk.bytes > BATCH_BYTES {
            chunk.join(0);
            self.open = None;
        } else if chunk.pieces.len() >= MAX_PIECES {
            // Long pieces at the start are left, or each few new rows would copy them all.
            let end = chunk.counts.len();
            let is_long = |pair: &[(usize, ChangeBatch)]| pair[0].1.len() > end - pair[1].0;
            let long = chunk.pieces.windows(2).take_while(|pair| is_long(pair)).count();
            chunk.join(long.min(MAX_PIECES - 2));
        }
    }

    #[inline]
    pub fn count(&self, slot: Slot) -> i64 {
        let (chunk, row) = split(slot);
        match self.chunks[chunk].counts[row] {
            LARGE => self.large_counts[&slot],
            small => small.into(),
        }
    }

    #[inline]
    pub fn set_count(&mut self, slot: Slot, count: i64) {
        let (chunk, row) = split(slot);
        let small = i8::try_from(count).unwrap_or(LARGE);
        let before = std::mem::replace(&mut self.chunks[chunk].counts[row], small);
        if small == LARGE {
            self.large_counts.insert(slot, count);
        } else if before == LARGE {
            self.large_counts.remove(&slot);
        }
    }

    /// Notes that a row whose count is zero will not be used again. If most of its chunk has now gone,
    /// it gives that chunk's number.
    pub fn bury(&mut self, slot: Slot) -> Option<usize> {
        /// So few dead rows are not worth moving the others for, unless they are wide.
        const FEW_ROWS: usize = 64;
        const FEW_BYTES: usize = 16 << 10;
        let number = split(slot).0;
        let chunk = &mut self.chunks[number];
        chunk.dead += 1;
        let is_much = chunk.dead > FEW_ROWS || chunk.bytes > FEW_BYTES;
        (2 * chunk.dead > chunk.counts.len() && is_much).then_some(number)
    }

    /// Takes out a chunk. It gives the slots of the rows that live, and those rows with their counts.
    pub fn take_out(&mut self, number: usize) -> (Vec<Slot>, Vec<ChangeBatch>) {
        let counts = self.chunks[number].counts.iter().zip(first_slot(number)..);
        let slots = Vec::from_iter(counts.filter(|(count, _)| **count != 0).map(|(_, slot)| slot));
        let rows = self.rows_of(number, |count| count != 0).collect();
        slots.iter().for_each(|&slot| self.set_count(slot, 0));
        self.bytes -= std::mem::take(&mut self.chunks[number]).bytes;
        self.open.take_if(|open| *open == number);
        self.free.push(number);
        (slots, rows)
    }

    /// The rows whose counts pass `test`, with those as their diffs.
    pub fn rows(&self, test: fn(i64) -> bool) -> impl Iterator<Item = ChangeBatch> {
        (0..self.chunks.len()).flat_map(move |number| self.rows_of(number, test))
    }

    fn rows_of(&self, number: usize, test: fn(i64) -> bool) -> impl Iterator<Item = ChangeBatch> {
        let mut slots = first_slot(number)..;
        let pieces =
            self.chunks[number].pieces.iter().flat_map(|(_, rows)| rows.pieces(BATCH_ROWS));
        pieces.filter_map(move |rows| {
            let counts = Vec::from_iter(slots.by_ref().take(rows.len()).map(|at| self.count(at)));
            let keep = BooleanBuffer::collect_bool(rows.len(), |row| test(counts[row]));
            let rows = ChangeBatch::new(rows.columns().to_vec(), counts);
            keep.has_true().then(|| rows.filter(&BooleanArray::new(keep, None)))
        })
    }

    /// The columns of the rows in `slots`, of which there is at least one.
    pub fn gather(&self, slots: &[Slot]) -> Vec<ArrayRef> {
        let (mut sources, mut known) = (Vec::new(), foldhash::HashMap::default());
        let pick = |&slot: &Slot| {
            let (chunk, row) = split(slot);
            let pieces = &self.chunks[chunk].pieces;
            let piece = pieces.partition_point(|(start, _)| *start <= row) - 1;
            let source = *known.entry((chunk, piece)).or_insert_with(|| {
                sources.push(pieces[piece].1.columns());
                sources.len() - 1
            });
            (source, row - pieces[piece].0)
        };
        let picks = Vec::from_iter(slots.iter().map(pick));
        let column = |at: usize| {
            let arrays = Vec::from_iter(sources.iter().map(|columns| columns[at].as_ref()));
            picked(&arrays, &picks).expect("they are about as many bytes as one batch")
        };
        (0..sources[0].len()).map(column).collect()
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.large_counts.capacity() * size_of::<(Slot, i64)>()
    }
}
