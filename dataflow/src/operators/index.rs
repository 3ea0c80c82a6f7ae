//! An index: one relation's rows by some keys, held once for all the joins and look-ups that want them.
//!
//! It is given an epoch's changes only after all its readers have run. Until then each reader keeps
//! those that it has met in an *overlay* of its own, so it always sees its side as of its own place
//! in the changes. The index empties the overlays as it takes the same changes.
//!
//! State: the rows. Work for one change: that of a ranking.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use arrow::datatypes::{DataType, UInt32Type};
use viewmill_change::{ChangeBatch, KeyTable, Result, StateSize};
use viewmill_plan::Step;
use viewmill_spill::{Matches, Memory};

use super::pairs::known_keys;
use super::side::{Cursor, Side, drop_idle_keys, forget_emptied, with_known_keys};
use super::{Map, Operator, Output, Shared, Stateful, Visit};

/// A side with a table of keys to itself.
pub(super) struct Arranged {
    keys: KeyTable,
    side: Side,
}

impl Arranged {
    fn new(types: &[DataType], key_count: usize) -> Result<Shared<Self>> {
        let (keys, side) = (KeyTable::new(&types[..key_count])?, Side::new(types, key_count)?);
        Ok(Rc::new(RefCell::new(Self { keys, side })))
    }

    fn store(&mut self, batch: &ChangeBatch) {
        let slots = self.side.store(&mut self.keys, batch);
        self.side.tidy(batch.len());
        if batch.diffs().iter().fold(0, |all, diff| all | diff) < 0 {
            forget_emptied(&mut self.keys, [&mut self.side], slots);
        }
    }
}

/// Reads the rows that have the keys of a batch.
pub(super) struct Search {
    arranged: Shared<Arranged>,
    beside: usize,
    cold: Option<(ChangeBatch, Matches)>,
    hot: (ChangeBatch, Cursor),
}

impl Search {
    fn new(arranged: &Shared<Arranged>, batch: &ChangeBatch) -> Self {
        let Arranged { keys, side } = &*arranged.borrow();
        let (known, slots) = with_known_keys(batch, keys);
        Self {
            arranged: arranged.clone(),
            beside: batch.widest_row(),
            cold: side.cold_matches(batch).map(|matches| (batch.clone(), matches)),
            hot: (known, Cursor::new(slots)),
        }
    }

    /// Some rows of the batch, and beside each a match without its keys.
    pub fn next_pairs(&mut self) -> Result<Option<[ChangeBatch; 2]>> {
        if let Some((batch, matches)) = &mut self.cold
            && let Some((rows, others)) = matches.next_batch(self.beside)
        {
            return Ok(Some([batch.take(&rows)?, others]));
        }
        let (batch, cursor) = &mut self.hot;
        cursor.next_pairs(batch, &mut self.arranged.borrow_mut().side.rows, self.beside)
    }
}

pub(crate) struct Index {
    arranged: Shared<Arranged>,
    types: Vec<DataType>,
    key_count: usize,
    overlays: Vec<Weak<RefCell<Overlay>>>,
}

/// The changes that one reader has met and the index has not.
#[derive(Default)]
struct Overlay {
    /// They are arranged only if the other side changes before the index takes them.
    unarranged: Vec<ChangeBatch>,
    arranged: Option<Shared<Arranged>>,
}

/// One side of a join, whose rows are in an index.
pub(crate) struct IndexReader {
    indexed: Shared<Arranged>,
    overlay: Shared<Overlay>,
    /// Makes the side's rows of the index's. Both end in a number.
    adapter: Rc<Map>,
}

impl Index {
    pub fn new(types: &[DataType], key_count: usize) -> Result<Self> {
        let arranged = Arranged::new(types, key_count)?;
        Ok(Self { arranged, types: types.to_vec(), key_count, overlays: Vec::new() })
    }
}

impl IndexReader {
    /// The sum of the counts of the index's rows.
    pub(super) fn total(&self) -> i64 {
        self.indexed.borrow().side.total
    }

    pub(super) fn key_count(&self) -> usize {
        self.indexed.borrow().keys.len()
    }

    /// Adds a change to the side.
    pub(super) fn store(&self, batch: &ChangeBatch) {
        self.overlay.borrow_mut().unarranged.push(batch.clone());
    }

    /// Finds the side's rows for the keys of `batch`. Those of the index come with their adapter.
    pub(super) fn search(&self, batch: &ChangeBatch) -> Result<Vec<(Search, Option<Rc<Map>>)>> {
        let Overlay { unarranged, arranged } = &mut *self.overlay.borrow_mut();
        for rows in unarranged.drain(..) {
            if arranged.is_none() {
                let types = Vec::from_iter(rows.columns().iter().map(|it| it.data_type().clone()));
                *arranged = Some(Arranged::new(&types, self.indexed.borrow().keys.types().len())?);
            }
            arranged.iter().for_each(|arranged| arranged.borrow_mut().store(&rows));
        }
        let indexed = (Search::new(&self.indexed, batch), Some(self.adapter.clone()));
        let own = arranged.iter().map(|arranged| (Search::new(arranged, batch), None));
        Ok([indexed].into_iter().chain(own).collect())
    }
}

/// The pairs that are left when `adapter` has made a side's rows of an index's, which are the `others`.
/// A row that fails in it is left out, as the side's own map has reported it.
pub(super) fn adapted(
    adapter: &Map,
    own: &ChangeBatch,
    others: &ChangeBatch,
) -> Result<Vec<[ChangeBatch; 2]>> {
    let numbers = Arc::new(UInt32Array::from_iter_values(0..own.len() as u32));
    let mut kept = Output::default();
    adapter.apply(&others.with_columns([others.columns(), &[numbers]].concat()), &mut kept);
    let pair = |rows: ChangeBatch| {
        let (numbers, columns) = rows.columns().split_last().expect("they end in their numbers");
        let others = rows.with_columns(columns.to_vec());
        if others.len() == own.len() {
            return Ok([own.clone(), others]);
        }
        Ok([own.take(numbers.as_primitive::<UInt32Type>())?, others])
    };
    kept.into_batches().into_iter().map(pair).collect()
}

impl Operator for Index {
    fn receive(&mut self, _: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        let known = known_keys(&batch, &vec![false; self.key_count]);
        self.arranged.borrow_mut().store(&known.map_or(batch.clone(), |it| batch.filter(&it)));
        Ok(())
    }

    fn finish(&mut self, _: &mut Output) -> Result<()> {
        self.overlays.retain(|overlay| overlay.upgrade().map(|it| it.take()).is_some());
        let Arranged { keys, side } = &mut *self.arranged.borrow_mut();
        if keys.is_sparse() {
            drop_idle_keys(keys, std::slice::from_mut(side));
        }
        Ok(())
    }
}

const NOT_SAVED: &str = "an index is made again from its relation";

impl Stateful for Index {
    fn save(&mut self, _: &mut dyn FnMut(u8, ChangeBatch)) {
        unreachable!("{NOT_SAVED}")
    }

    fn load(&mut self, _: u8, _: &ChangeBatch) -> Result<()> {
        unreachable!("{NOT_SAVED}")
    }

    fn replay(&mut self, _: u8, _: ChangeBatch) -> Result<()> {
        unreachable!("{NOT_SAVED}")
    }

    fn measure(&self) -> StateSize {
        let Arranged { keys, side } = &*self.arranged.borrow();
        StateSize::in_memory(0, keys.bytes()) + side.size()
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        let Arranged { keys, side } = &mut *self.arranged.borrow_mut();
        if keys.is_empty() || keys.bytes() + side.rows.size().bytes < least {
            return Ok(false);
        }
        side.move_to_disk(keys, memory)?;
        drop_idle_keys(keys, std::slice::from_mut(side));
        Ok(true)
    }

    /// The rows with some distinct `keys`. One may come several times, with counts that add up.
    fn rows(&mut self, keys: Option<&ChangeBatch>, visit: Visit) -> Result<()> {
        let mut search = Search::new(&self.arranged, keys.expect("an index is read by key"));
        while let Some([keys, rows]) = search.next_pairs()? {
            visit(rows.with_columns([keys.columns(), rows.columns()].concat()));
        }
        Ok(())
    }

    fn reader(&mut self, steps: &[Step]) -> Result<IndexReader> {
        let types = [&self.types[..], &[DataType::UInt32]].concat();
        let adapter = Rc::new(Map::new(steps, &types)?);
        let overlay = Shared::default();
        self.overlays.push(Rc::downgrade(&overlay));
        Ok(IndexReader { indexed: self.arranged.clone(), overlay, adapter })
    }
}
