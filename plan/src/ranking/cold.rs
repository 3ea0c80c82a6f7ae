//! The sorted runs of tails that are on disk. A run is read from either end, a few entries at a time,
//! so refilling a head costs the same however long it is.
//!
//! The runs of many groups share one region. It goes when the last of them does, and those that
//! outlast most of their neighbours are written again.

use std::ops::Range;
use std::sync::Arc;

use viewmill_change::{Result, StateSize};
use viewmill_spill::{Memory, REGION_BYTES, Region};

use super::entry::Entry;

/// A region, and how many pieces it was written with.
struct Stock {
    region: Arc<Region>,
    pieces: usize,
}

struct Piece {
    stock: Arc<Stock>,
    /// The entries that have not been taken.
    bytes: Range<u32>,
}

impl Piece {
    fn bytes(&self) -> &[u8] {
        &self.stock.region.bytes()[self.bytes.start as usize..self.bytes.end as usize]
    }
}

/// Distinct entries in order, each with a count.
#[derive(Default)]
pub(super) struct ColdRun {
    pieces: Vec<Piece>,
    pub len: usize,
    /// How many of its counts were negative when it was written.
    pub retractions: usize,
}

impl ColdRun {
    /// The first entry, or with `LAST` the last, and how many bytes its piece has without it.
    fn end<E: Entry, const LAST: bool>(&self) -> Option<((E, i64), usize)> {
        let mut bytes = if LAST { self.pieces.last()? } else { self.pieces.first()? }.bytes();
        let entry = if LAST { E::read_last(&mut bytes) } else { E::read(&mut bytes) };
        Some((entry, bytes.len()))
    }

    pub fn peek<E: Entry, const LAST: bool>(&self) -> Option<E> {
        self.end::<E, LAST>().map(|((entry, _), _)| entry)
    }

    pub fn pop<E: Entry, const LAST: bool>(&mut self) -> Option<(E, i64)> {
        let (entry, left) = self.end::<E, LAST>()?;
        let at = if LAST { self.pieces.len() - 1 } else { 0 };
        let bytes = &mut self.pieces[at].bytes;
        match LAST {
            _ if left == 0 => drop(self.pieces.remove(at)),
            true => bytes.end = bytes.start + left as u32,
            false => bytes.start = bytes.end - left as u32,
        }
        self.len -= 1;
        Some(entry)
    }

    pub fn entries<E: Entry>(&self) -> impl Iterator<Item = (E, i64)> {
        self.pieces.iter().map(Piece::bytes).flat_map(|mut bytes| {
            std::iter::from_fn(move || (!bytes.is_empty()).then(|| E::read(&mut bytes)))
        })
    }

    /// Whether it is short, and keeps a region on disk that few others still use.
    pub fn is_straggling(&self) -> bool {
        let is_lonely = |piece: &Piece| 4 * Arc::strong_count(&piece.stock) < piece.stock.pieces;
        self.pieces.len() <= 2 && self.pieces.iter().any(is_lonely)
    }

    pub fn size(&self) -> StateSize {
        StateSize {
            rows: self.len,
            bytes: size_of::<Self>() + size_of_val(&self.pieces[..]),
            disk_bytes: self.pieces.iter().map(|piece| piece.bytes.len()).sum(),
        }
    }
}

/// Writes one run after another. Each comes back, with the `T` that it was given, once all of it is on disk.
pub(super) struct RunWriter<'a, T> {
    memory: &'a Memory,
    buffer: Vec<u8>,
    /// The runs that end in the buffer, and where in it they are.
    waiting: Vec<(T, ColdRun, Range<u32>)>,
    pub written: Vec<(T, ColdRun)>,
}

impl<'a, T> RunWriter<'a, T> {
    pub fn new(memory: &'a Memory) -> Self {
        Self { memory, buffer: Vec::new(), waiting: Vec::new(), written: Vec::new() }
    }

    pub fn add<E: Entry>(&mut self, tag: T, entries: impl Iterator<Item = (E, i64)>) -> Result<()> {
        let mut run = ColdRun::default();
        let mut start = self.buffer.len() as u32;
        for (entry, count) in entries {
            entry.write(count, &mut self.buffer);
            run.len += 1;
            run.retractions += usize::from(count < 0);
            if self.buffer.len() >= REGION_BYTES {
                let bytes = std::mem::take(&mut start)..self.buffer.len() as u32;
                run.pieces.push(Piece { stock: self.write_buffer()?, bytes });
            }
        }
        match start..self.buffer.len() as u32 {
            bytes if bytes.is_empty() => self.written.push((tag, run)),
            bytes => self.waiting.push((tag, run, bytes)),
        }
        Ok(())
    }

    fn write_buffer(&mut self) -> Result<Arc<Stock>> {
        let region = self.memory.write(&self.buffer)?;
        let stock = Arc::new(Stock { region, pieces: self.waiting.len() });
        self.buffer.clear();
        for (tag, mut run, bytes) in self.waiting.drain(..) {
            run.pieces.reserve_exact(1);
            run.pieces.push(Piece { stock: stock.clone(), bytes });
            self.written.push((tag, run));
        }
        Ok(stock)
    }

    pub fn finish(&mut self) -> Result<()> {
        if self.buffer.is_empty() { Ok(()) } else { self.write_buffer().map(drop) }
    }
}
