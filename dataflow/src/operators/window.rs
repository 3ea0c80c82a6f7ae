//! Rankings and window functions. Each partition's rows are kept in order. A partition that an
//! epoch touches is worked out before and after it, and the difference is emitted.
//!
//! Partitions are read as many at once as go in one batch. One that is larger is read by itself, in
//! the shared layout, and its rows are cut into batches as they are emitted.
//!
//! State: the rows, or only N for each partition of a row-number top-N whose input can only grow.
//! Work for one change: that of a ranking, and once an epoch the rows up to the bound, or with no
//! bound the whole partition.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array, make_comparator};
use arrow::datatypes::DataType;
use viewmill_change::{
    BATCH_BYTES, ChangeBatch, Code, Error, FailingRow, KeyTable, Result, Slot, StateSize,
    consolidate, convert, cut_to_fit, shared,
};
use viewmill_plan::ranking::{Cut, Leaders, Ranking};
use viewmill_plan::{Bound, Plan, Ranks, WindowCall, Windowing};
use viewmill_spill::Memory;

use super::window_calls::WindowCalls;
use super::{Operator, Output, Stateful, Visit};

/// The most rows of one partition that a window function is run over.
pub(super) const MAX_PARTITION_ROWS: usize = 100_000_000;
/// How many partitions are worked out at once, so that their rows stay in the processor's cache.
const EMITTED_PARTITIONS: usize = 512;

pub(crate) struct Window {
    keys: KeyTable,
    ranking: Ranking,
    key_count: usize,
    order_count: usize,
    bound: Bound,
    calls: Calls,
    /// The types of the output.
    types: Vec<DataType>,
    /// The partitions that this epoch has touched: those that had rows, and the new ones.
    touched: [Vec<Slot>; 2],
    is_touched: Vec<bool>,
    /// The retractions of the touched partitions' old rows.
    old: Output,
}

enum Calls {
    /// Only ranks, or nothing, which are counted here as the rows are read. Each has its type.
    Ranks(Vec<(Ranks, DataType)>),
    General(WindowCalls),
}

/// The rows that were read of some partitions.
#[derive(Default)]
struct Picked {
    slots: Vec<Slot>,
    entries: Vec<u32>,
    diffs: Vec<i64>,
    /// Each row's row number, rank and dense rank.
    ranks: Vec<[usize; 3]>,
    partitions: Vec<Range<usize>>,
    /// They are those of one large partition, and were read in the shared layout.
    is_shared: bool,
}

impl Window {
    pub fn new(windowing: &Windowing, input: &Plan) -> Result<Self> {
        let Windowing { partition_keys, order, calls, bound } = windowing;
        let bound = bound.unwrap_or(Bound { ranks: Ranks::RowNumber, skip: 0, last: usize::MAX });
        let mut types = input.types.clone();
        types.extend(calls.iter().map(|call| call.result.clone()));
        let as_ranks = |call: &WindowCall| Some((Ranks::named(&call.name)?, call.result.clone()));
        let calls = match calls.iter().map(as_ranks).collect() {
            Some(ranks) => Calls::Ranks(ranks),
            None => Calls::General(WindowCalls::new(windowing, &input.types)?),
        };
        Ok(Self {
            keys: KeyTable::new(&input.types[..*partition_keys])?,
            ranking: Ranking::new(
                windowing.sorted_fields(&input.types),
                bound.last,
                input.append_only && bound.ranks == Ranks::RowNumber,
            )?,
            key_count: *partition_keys,
            order_count: order.len(),
            bound,
            calls,
            types,
            touched: Default::default(),
            is_touched: Vec::new(),
            old: Output::default(),
        })
    }

    fn slots(&mut self, batch: &ChangeBatch) -> Vec<Slot> {
        let slots = self.keys.insert(&batch.columns()[..self.key_count], batch.len());
        self.ranking.grow(self.keys.slot_count());
        self.is_touched.resize(self.keys.slot_count(), false);
        slots
    }

    /// At least the bytes of any partition's rows up to `cut`, each with its key.
    fn widest(&self, cut: Cut) -> usize {
        cut.limit.saturating_mul(self.ranking.widest() + self.keys.widest())
    }

    /// About the bytes of each partition's rows up to `cut`, each with its key.
    fn bytes(&mut self, slots: &[Slot], cut: Cut) -> Vec<usize> {
        let keys = &self.keys;
        self.ranking.bytes(slots, cut, &|slot| keys.key_bytes(slot))
    }

    /// Cuts `slots` into runs whose rows up to `cut` go in one batch.
    fn runs<'a>(&mut self, slots: &'a [Slot], cut: Cut) -> Vec<&'a [Slot]> {
        let widest = self.widest(cut);
        cut_to_fit(slots, widest, |slots| self.bytes(slots, cut))
    }

    /// Emits the rows of the partitions in `slots`, and their errors, `sign` times.
    fn emit(&mut self, slots: &[Slot], sign: i64, out: &mut Output) -> Result<()> {
        // Ties may run past any number of rows, so a partition is read further until they end.
        let limit =
            self.bound.last.saturating_add(usize::from(self.bound.ranks != Ranks::RowNumber));
        let mut cut = Cut { limit, distinct: false };
        let mut slots = slots.to_vec();
        while !slots.is_empty() {
            let mut unfinished = Vec::new();
            for run in self.runs(&slots, cut) {
                if out.is_stopped() {
                    return Ok(());
                }
                unfinished.extend(self.emit_run(run, cut, sign, out)?);
            }
            slots = unfinished;
            cut.limit = cut.limit.saturating_mul(4);
        }
        Ok(())
    }

    /// As [`Self::emit`], for one run. Returns the partitions that must be read past `cut`.
    fn emit_run(
        &mut self,
        slots: &[Slot],
        cut: Cut,
        sign: i64,
        out: &mut Output,
    ) -> Result<Vec<Slot>> {
        let is_shared = slots.len() == 1
            && self.widest(cut) > BATCH_BYTES
            && self.bytes(slots, cut)[0] > BATCH_BYTES;
        let leaders = match is_shared {
            true => self.ranking.first_shared(slots[0], cut)?,
            false => self.ranking.first(slots, cut),
        };
        let mut picked = Picked { is_shared, ..Picked::default() };
        let mut unfinished = Vec::new();
        let differs = self.peer_edges(&leaders)?;
        for (&slot, entries) in slots.iter().zip(leaders.groups()) {
            let start = picked.entries.len();
            match self.pick(entries, leaders.entries.diffs(), &differs, cut.limit, &mut picked) {
                Ok(true) => picked.partitions.push(start..picked.entries.len()),
                outcome => {
                    picked.entries.truncate(start);
                    match outcome {
                        Ok(_) => unfinished.push(slot),
                        Err(error) => out.errors.add(self.blame(slot, error), sign),
                    }
                }
            }
            picked.slots.resize(picked.entries.len(), slot);
            picked.diffs.truncate(picked.entries.len());
            picked.ranks.truncate(picked.entries.len());
        }
        if !picked.entries.is_empty() {
            self.compute(&leaders, picked, sign, out)?;
        }
        Ok(unfinished)
    }

    /// Makes `error` that of a partition, so that it is retracted with it.
    fn blame(&self, slot: Slot, error: Error) -> Error {
        error.with_row(FailingRow::new(&self.keys.keys(&[slot]), 0))
    }

    /// For each entry, whether its sort keys differ from those of the one before.
    fn peer_edges(&self, leaders: &Leaders) -> Result<Vec<bool>> {
        let mut differs = vec![false; leaders.entries.len()];
        for key in &leaders.entries.columns()[..self.order_count] {
            let compare = make_comparator(key, key, Default::default())?;
            (1..differs.len())
                .for_each(|entry| differs[entry] |= compare(entry - 1, entry).is_ne());
        }
        Ok(differs)
    }

    /// Adds one partition's rows within the bound, and says whether `limit` was enough to see them all.
    fn pick(
        &self,
        entries: Range<usize>,
        counts: &[i64],
        differs: &[bool],
        limit: usize,
        picked: &mut Picked,
    ) -> Result<bool> {
        let Bound { ranks, skip, last } = self.bound;
        let (mut seen, mut rank, mut dense_rank) = (0usize, 0, 0);
        for entry in entries {
            if seen == 0 || differs[entry] {
                (rank, dense_rank) = (seen + 1, dense_rank + 1);
            }
            if [seen + 1, rank, dense_rank][ranks as usize] > last {
                return Ok(true);
            }
            let count = usize::try_from(counts[entry]).map_err(|_| Error::missing_row())?;
            let end = if ranks == Ranks::RowNumber { last.min(seen + count) } else { seen + count };
            let numbers = seen.max(skip)..end;
            // With no call, copies of a row stay one change.
            let step = if matches!(&self.calls, Calls::Ranks(none) if none.is_empty()) {
                numbers.len().max(1)
            } else {
                1
            };
            if end / step > MAX_PARTITION_ROWS {
                return Err(
                    Code::Limit.error(format!("a partition has over {MAX_PARTITION_ROWS} rows"))
                );
            }
            for number in numbers.step_by(step) {
                picked.entries.push(entry as u32);
                picked.diffs.push(step as i64);
                picked.ranks.push([number + 1, rank, dense_rank]);
            }
            seen += count;
        }
        Ok(ranks == Ranks::RowNumber || seen < limit)
    }

    fn compute(
        &self,
        leaders: &Leaders,
        picked: Picked,
        sign: i64,
        out: &mut Output,
    ) -> Result<()> {
        let entries = match picked.entries.iter().copied().eq(0..leaders.entries.len() as u32) {
            true => leaders.entries.clone(),
            false => leaders.entries.take(&UInt32Array::from(picked.entries))?,
        };
        let keys = match picked.is_shared {
            true => self.shared_keys(picked.slots[0], entries.len())?,
            false => self.keys.keys(&picked.slots),
        };
        let mut columns = [&keys, entries.columns()].concat();
        let diffs: Vec<i64> = picked.diffs.iter().map(|diff| diff * sign).collect();
        match &self.calls {
            Calls::Ranks(calls) => {
                for (kind, result) in calls {
                    let numbers = picked.ranks.iter().map(|ranks| ranks[*kind as usize] as i64);
                    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers));
                    columns.push(convert(&numbers, result)?);
                }
                let rows = ChangeBatch::new(columns, diffs);
                match picked.is_shared {
                    true => self.emit_shared(&rows, out)?,
                    false => out.emit(rows),
                }
            }
            Calls::General(calls) => {
                let all = ChangeBatch::new(columns, diffs);
                if !picked.is_shared
                    && let Ok(rows) = calls.over_partitions(&all)
                {
                    out.emit(rows);
                    return Ok(());
                }
                let all = shared::batch(&all)?;
                for partition in picked.partitions {
                    if partition.is_empty() || out.is_stopped() {
                        continue;
                    }
                    let slot = picked.slots[partition.start];
                    match calls.over_shared_partition(&all.slice(partition.start, partition.len()))
                    {
                        Ok(rows) => self.emit_shared(&rows, out)?,
                        Err(error) => out.errors.add(self.blame(slot, error), sign),
                    }
                }
            }
        }
        Ok(())
    }

    /// One partition's key for each of its `rows`, in the shared layout.
    fn shared_keys(&self, slot: Slot, rows: usize) -> Result<Vec<ArrayRef>> {
        let key = shared::batch(&ChangeBatch::new(self.keys.keys(&[slot]), vec![1]))?;
        Ok(key.take(&UInt32Array::from_value(0, rows))?.columns().to_vec())
    }

    fn emit_shared(&self, rows: &ChangeBatch, out: &mut Output) -> Result<()> {
        for batch in shared::plain_batches(rows, &self.types) {
            if out.is_stopped() {
                break;
            }
            out.emit(batch?);
        }
        Ok(())
    }

    /// The present rows of the partitions in `slots`.
    fn present_rows(&mut self, slots: &[Slot]) -> Result<Vec<ChangeBatch>> {
        let mut out = Output::default();
        self.emit(slots, 1, &mut out)?;
        Ok(out.into_batches())
    }
}

/// Rows are worked out aside, and nothing is kept or emitted until all of them are there. So if the
/// view is stopped meanwhile, `touched` and `old` still tell what its rows were.
impl Operator for Window {
    fn receive(&mut self, _: u8, batch: ChangeBatch, out: &mut Output) -> Result<()> {
        let slots = self.slots(&batch);
        let mut first_touched = slots.clone();
        first_touched.retain(|&slot| !std::mem::replace(&mut self.is_touched[slot as usize], true));
        let (new, known): (Vec<_>, Vec<_>) =
            first_touched.into_iter().partition(|&slot| self.ranking.is_empty(slot));
        let mut old = out.aside();
        self.emit(&known, -1, &mut old)?;
        if out.is_stopped() {
            return Ok(());
        }
        self.old.absorb(old);
        self.touched[0].extend(known);
        self.touched[1].extend(new);
        self.ranking
            .update(&slots, &batch.with_columns(batch.columns()[self.key_count..].to_vec()));
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        let [known, new] = std::mem::take(&mut self.touched);
        let mut changed = out.aside();
        let mut added = out.aside();
        known.chunks(EMITTED_PARTITIONS).try_for_each(|slots| self.emit(slots, 1, &mut changed))?;
        new.chunks(EMITTED_PARTITIONS).try_for_each(|slots| self.emit(slots, 1, &mut added))?;
        if out.is_stopped() {
            self.touched = [known, new];
            return Ok(());
        }
        for slot in known.into_iter().chain(new) {
            self.is_touched[slot as usize] = false;
            if self.ranking.is_empty(slot) {
                self.keys.remove(slot);
            }
        }
        out.absorb(added);
        let mut both = std::mem::take(&mut self.old);
        both.absorb(changed);
        out.errors.absorb(std::mem::take(&mut both.errors));
        for changes in consolidate(&both.into_batches())? {
            out.add_counted(0, changes);
        }
        Ok(())
    }
}

impl Stateful for Window {
    /// A row for each partition, with a list of its entries. A large partition has several.
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        self.ranking.dump(&mut |slots, leaders| {
            let lists = leaders.into_lists();
            let mut start = 0;
            for run in self.keys.cut(slots) {
                let columns = [self.keys.keys(run), vec![lists.slice(start, run.len())]].concat();
                visit(0, ChangeBatch::new(columns, vec![1; run.len()]));
                start += run.len();
            }
        });
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        self.ranking.spill(memory, least)
    }

    fn is_sparse(&self) -> bool {
        self.keys.is_sparse()
    }

    fn load(&mut self, _: u8, saved: &ChangeBatch) -> Result<()> {
        let slots = self.slots(saved);
        self.ranking.merge(&slots, &saved.columns()[self.key_count]);
        Ok(())
    }

    fn replay(&mut self, _: u8, rows: ChangeBatch) -> Result<()> {
        let slots = self.slots(&rows);
        self.ranking.update(&slots, &rows.with_columns(rows.columns()[self.key_count..].to_vec()));
        for slot in super::each_once(slots) {
            if self.ranking.is_empty(slot) {
                self.keys.remove(slot);
            }
        }
        Ok(())
    }

    fn measure(&self) -> StateSize {
        self.ranking.size() + StateSize::in_memory(0, self.keys.bytes() + self.is_touched.len())
    }

    fn rows(&mut self, keys: Option<&ChangeBatch>, visit: Visit) -> Result<()> {
        for slots in super::wanted_slots(&self.keys, keys).chunks(EMITTED_PARTITIONS) {
            self.present_rows(slots)?.into_iter().for_each(&mut *visit);
        }
        Ok(())
    }

    fn rows_before(&mut self, emitted: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        let touched: HashSet<Slot> = self.touched.iter().flatten().copied().collect();
        let mut untouched = self.keys.slots();
        untouched.retain(|slot| !touched.contains(slot));
        let mut rows = self.present_rows(&untouched)?;
        rows.extend(self.old.batches.iter().map(|(_, old)| old.negated()));
        super::difference(rows, emitted)
    }
}
