//! Inner joins. No row needs to know of its matches, so each side is only its [rows by key](super::side),
//! and may be an [index](super::index) that other joins read too.
//!
//! It makes its pairs a batch at a time, and pauses whenever its output is full. So a join that
//! explodes under a SUM never holds more than a few batches of them.
//!
//! State: both inputs. Work for one change: that of a ranking, and the other side's rows with the
//! same key, or with a [band](super::band) those of them that are within it.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, KeyTable, Result, Slot, StateSize};
use viewmill_plan::{Joining, Step};
use viewmill_spill::{Matches, Memory};

use super::arrivals::Arrivals;
use super::band::{Banding, Sweep};
use super::index::{IndexReader, Search, adapted};
use super::pairs::{known_keys, paired};
use super::side::{Cursor, Side, drop_idle_keys, forget_emptied, with_known_keys};
use super::{Map, Operator, Output, Stateful};
use crate::command::Form;

pub(crate) struct InnerJoin {
    null_safe: Vec<bool>,
    condition: Option<Map>,
    band: Option<Banding>,
    keys: KeyTable,
    sides: [Side; 2],
    /// A side that has one of these is empty above.
    readers: [Option<IndexReader>; 2],
    /// Its view is being built, and the rows that come for an indexed side are in the index already.
    is_filling: bool,
    arrivals: Arrivals,
    probe: Option<Probe>,
}

/// A batch that has been stored, and is meeting the other side's rows.
struct Probe {
    side: usize,
    widest_row: usize,
    /// Its rows' keys, if its side holds it.
    slots: Vec<Slot>,
    /// The places that have yet to be read, from the last.
    sources: Vec<Source>,
}

/// Somewhere that the other side has rows, with those of the probe that look there.
enum Source {
    Cold(ChangeBatch, Matches),
    Hot(ChangeBatch, Cursor),
    Banded(ChangeBatch, Sweep),
    Indexed(Search, Option<Rc<Map>>),
}

impl InnerJoin {
    pub fn new(joining: &Joining, types: [&[DataType]; 2]) -> Result<Self> {
        let key_count = joining.null_safe.len();
        let band = joining.band.as_ref().map(|band| Banding::new(band, types, key_count));
        let band = band.transpose()?;
        let side = |side: usize| match &band {
            Some(band) => Side::new(&band.types(side, types[side]), key_count),
            None => Side::new(types[side], key_count),
        };
        let condition = |test| Map::new(&[Step::Filter(test)], &types.concat());
        Ok(Self {
            null_safe: joining.null_safe.clone(),
            condition: joining.condition.clone().map(condition).transpose()?,
            keys: KeyTable::new(&types[0][..key_count])?,
            sides: [side(0)?, side(1)?],
            band,
            readers: [None, None],
            is_filling: false,
            arrivals: Arrivals::default(),
            probe: None,
        })
    }

    /// The rows of `batch` that can have a match, as their side stores them.
    fn prepared(&mut self, side: usize, batch: ChangeBatch) -> Result<ChangeBatch> {
        let batch = match known_keys(&batch, &self.null_safe) {
            Some(known) => batch.filter(&known),
            None => batch,
        };
        match &mut self.band {
            Some(band) => band.with_words(side, &batch),
            None => Ok(batch),
        }
    }

    /// Adds the batch to a side of its own, and returns each row's key.
    fn store(&mut self, side: usize, batch: &ChangeBatch) -> Vec<Slot> {
        let slots = self.sides[side].store(&mut self.keys, batch);
        self.sides[1 - side].rows.grow(self.keys.slot_count());
        self.sides.iter_mut().for_each(|side| side.tidy(batch.len()));
        slots
    }

    /// Forgets those of the keys in `slots` that have no row left, after a change to `side`.
    fn forget_emptied(&mut self, side: usize, slots: Vec<Slot>) {
        let [left, right] = self.sides.each_mut();
        let sides = if side == 0 { [left, right] } else { [right, left] };
        forget_emptied(&mut self.keys, sides, slots);
    }

    /// Whether the rows that come for `side` are to meet the other's. While a view is built, each
    /// pair is made by the row that is not in an index, or else by that of the larger index.
    fn meets(&self, side: usize) -> bool {
        match &self.readers {
            _ if !self.is_filling || self.readers[side].is_none() => true,
            [Some(left), Some(right)] => side == usize::from(left.total() < right.total()),
            _ => false,
        }
    }

    /// Whether the keys of `side` tend to have several rows.
    fn repeats_keys(&self, side: usize) -> bool {
        match &self.readers[side] {
            Some(reader) => reader.total() > reader.key_count() as i64,
            None => self.sides[side].total > self.keys.len() as i64,
        }
    }

    /// The batch that was paused, or else the next one that has arrived.
    fn next_probe(&mut self) -> Result<Option<Probe>> {
        if self.probe.is_some() {
            return Ok(self.probe.take());
        }
        let fans_out = [1, 0].map(|other| self.repeats_keys(other));
        let Some((side, batch)) = self.arrivals.take(fans_out)? else {
            return Ok(None);
        };
        let mut slots = Vec::new();
        match &self.readers[side] {
            Some(_) if self.is_filling => {}
            Some(reader) => reader.store(&batch),
            None => slots = self.store(side, &batch),
        }
        let mut sources = Vec::new();
        if let Some(reader) = &self.readers[1 - side] {
            let searches = reader.search(&batch)?.into_iter();
            sources.extend(searches.map(|(search, adapter)| Source::Indexed(search, adapter)));
        } else {
            sources.push(match &self.band {
                Some(band) => Source::Banded(batch.clone(), band.sweep(side, &batch, &slots)),
                None if self.readers[side].is_some() => {
                    let (known, slots) = with_known_keys(&batch, &self.keys);
                    Source::Hot(known, Cursor::new(slots))
                }
                None => Source::Hot(batch.clone(), Cursor::new(slots.clone())),
            });
            let cold = self.sides[1 - side].cold_matches(&batch);
            sources.extend(cold.map(|matches| Source::Cold(batch.clone(), matches)));
        }
        Ok(Some(Probe { side, widest_row: batch.widest_row(), slots, sources }))
    }

    /// Makes the probe's next batch of pairs, and emits those that pass.
    fn meet(&mut self, probe: &mut Probe, out: &mut Output) -> Result<()> {
        let Probe { side, widest_row, ref mut sources, .. } = *probe;
        let source = sources.last_mut().expect("a probe with none is finished");
        let rows = &mut self.sides[1 - side].rows;
        let pairs = match source {
            Source::Cold(batch, matches) => match matches.next_batch(widest_row) {
                Some((rows, others)) => Some([batch.take(&rows)?, others]),
                None => None,
            },
            Source::Hot(batch, cursor) => cursor.next_pairs(batch, rows, widest_row)?,
            Source::Banded(batch, sweep) => sweep.next_pairs(batch, rows, widest_row)?,
            Source::Indexed(search, _) => search.next_pairs()?,
        };
        let Some([own, others]) = pairs else {
            sources.pop();
            return Ok(());
        };
        let keys = &own.columns()[..self.null_safe.len()];
        let others = others.with_columns([keys, others.columns()].concat());
        let pairs = match (source, &self.band) {
            _ if own.is_empty() => Vec::new(),
            (Source::Indexed(_, Some(adapter)), _) => adapted(adapter, &own, &others)?,
            (_, Some(band)) => vec![band.narrowed(side, [own, others])],
            _ => vec![[own, others]],
        };
        for [own, others] in pairs {
            match (paired(side, &own, &others, out), &self.condition) {
                (Some(pairs), Some(condition)) => condition.apply(&pairs, out),
                (Some(pairs), None) => out.emit(pairs),
                (None, _) => {}
            }
        }
        Ok(())
    }
}

impl Operator for InnerJoin {
    fn receive(&mut self, side: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        if self.meets(side.into()) {
            let batch = self.prepared(side.into(), batch)?;
            self.arrivals.add(side, batch);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        while !out.is_full() && out.may_go_on() {
            let Some(mut probe) = self.next_probe()? else { break };
            self.meet(&mut probe, out)?;
            if probe.sources.is_empty() {
                self.forget_emptied(probe.side, probe.slots);
            } else {
                self.probe = Some(probe);
            }
        }
        if !self.has_more() && self.keys.is_sparse() {
            drop_idle_keys(&mut self.keys, &mut self.sides);
        }
        Ok(())
    }

    fn has_more(&self) -> bool {
        self.probe.is_some() || !self.arrivals.is_empty()
    }
}

impl Stateful for InnerJoin {
    /// As every join's: each row, then a count of its matches, which is not used here.
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        for (side, own) in self.sides.iter().enumerate() {
            own.all_rows(&self.keys, &mut |mut rows| {
                if let Some(band) = &self.band {
                    rows = band.without_words(side, &rows);
                }
                let matches: ArrayRef = Arc::new(Int64Array::from_value(0, rows.len()));
                visit(side as u8, rows.with_columns([rows.columns(), &[matches]].concat()));
            });
        }
    }

    /// A side that is small beside the other stays in memory.
    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        let sizes = self.sides.each_ref().map(|side| side.rows.size());
        let rows = sizes[0].rows + sizes[1].rows;
        if rows == 0 || self.keys.bytes() + sizes[0].bytes + sizes[1].bytes < least {
            return Ok(false);
        }
        for side in [0, 1].into_iter().filter(|&side| 8 * sizes[side].rows >= rows) {
            self.sides[side].move_to_disk(&self.keys, memory)?;
        }
        drop_idle_keys(&mut self.keys, &mut self.sides);
        Ok(true)
    }

    fn load(&mut self, side: u8, saved: &ChangeBatch) -> Result<()> {
        let (_, columns) = saved.columns().split_last().expect("the matches were saved last");
        self.replay(side, saved.with_columns(columns.to_vec()))
    }

    fn replay(&mut self, side: u8, rows: ChangeBatch) -> Result<()> {
        let rows = self.prepared(side.into(), rows)?;
        let slots = self.store(side.into(), &rows);
        self.forget_emptied(side.into(), slots);
        Ok(())
    }

    fn form_of(&self, side: u8) -> Option<Form> {
        self.readers[usize::from(side)].is_none().then_some(Form::Changes)
    }

    fn measure(&self) -> StateSize {
        StateSize::in_memory(0, self.keys.bytes()) + self.sides.iter().map(Side::size).sum()
    }

    fn read_index(&mut self, side: usize, reader: IndexReader) {
        if self.readers[side].replace(reader).is_none() {
            self.sides[side] = self.sides[side].emptied();
            drop_idle_keys(&mut self.keys, &mut self.sides);
        }
    }

    fn set_filling(&mut self, is_filling: bool) {
        self.is_filling = is_filling;
    }
}
