//! Rankings and window functions. Each partition's rows are kept in order. A partition that an
//! epoch touches is worked out before and after it, and the difference is emitted.
//!
//! State: the rows, or only N for each partition of a row-number top-N whose input can only grow.
//! Work for one change: that of a ranking, and once an epoch the rows up to the bound, or with no
//! bound the whole partition.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array, make_comparator};
use arrow::datatypes::{DataType, SchemaRef};
use viewmill_change::{
    BATCH_ROWS, ChangeBatch, Code, Error, KeyTable, Result, Slot, consolidate, convert,
};
use viewmill_plan::ranking::{Cut, Leaders, Ranking};
use viewmill_plan::{
    Bound, CompiledWindow, Plan, Ranks, Scalar, SortKey, StateSize, WindowCall, Windowing,
};

use super::{Operator, Output, Stateful};

/// The most rows of one partition that a window function is run over.
const MAX_PARTITION_ROWS: usize = 100_000_000;
/// How many partitions are worked out at once, so that their rows stay in the processor's cache.
const EMITTED_PARTITIONS: usize = 512;

pub(crate) struct Window {
    keys: KeyTable,
    ranking: Ranking,
    key_count: usize,
    order_count: usize,
    bound: Bound,
    calls: Calls,
    /// The partitions that this epoch has touched: those that had rows, and the new ones.
    touched: [Vec<Slot>; 2],
    is_touched: Vec<bool>,
    /// The retractions of the touched partitions' old rows.
    old: Output,
}

enum Calls {
    /// Only ranks, or nothing, which are counted here as the rows are read. Each has its type.
    Ranks(Vec<(Ranks, DataType)>),
    General(CompiledWindow, SchemaRef),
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
}

impl Window {
    pub fn new(windowing: &Windowing, input: &Plan) -> Result<Self> {
        let Windowing { partition_keys, order, calls, bound } = windowing;
        let bound = bound.unwrap_or(Bound { ranks: Ranks::RowNumber, skip: 0, last: usize::MAX });
        let rest = (partition_keys + order.len()..input.types.len()).map(SortKey::ascending);
        let fields = order
            .iter()
            .copied()
            .chain(rest)
            .map(|key| (input.types[key.column].clone(), key.options()));
        let as_ranks = |call: &WindowCall| Some((Ranks::named(&call.name)?, call.result.clone()));
        let calls = match calls.iter().map(as_ranks).collect() {
            Some(ranks) => Calls::Ranks(ranks),
            None => {
                let schema = Scalar::schema(&input.types);
                Calls::General(CompiledWindow::new(windowing, &schema)?, schema)
            }
        };
        Ok(Self {
            keys: KeyTable::new(&input.types[..*partition_keys])?,
            ranking: Ranking::new(
                fields.collect(),
                bound.last,
                input.append_only && bound.ranks == Ranks::RowNumber,
            )?,
            key_count: *partition_keys,
            order_count: order.len(),
            bound,
            calls,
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

    /// Emits the rows of the partitions in `slots`, and their errors, `sign` times.
    fn emit(&mut self, slots: &[Slot], sign: i64, out: &mut Output) -> Result<()> {
        // Ties may run past any number of rows, so a partition is read further until they end.
        let mut limit =
            self.bound.last.saturating_add(usize::from(self.bound.ranks != Ranks::RowNumber));
        let mut slots = slots.to_vec();
        while !slots.is_empty() {
            let leaders = self.ranking.first(&slots, Cut { limit, distinct: false });
            let (mut picked, mut unfinished) = (Picked::default(), Vec::new());
            let differs = self.peer_edges(&leaders)?;
            for (&slot, entries) in slots.iter().zip(leaders.groups()) {
                let start = picked.entries.len();
                match self.pick(entries, leaders.entries.diffs(), &differs, limit, &mut picked) {
                    Ok(true) => picked.partitions.push(start..picked.entries.len()),
                    outcome => {
                        picked.entries.truncate(start);
                        outcome.map_or_else(
                            |error| out.errors.add(error, sign),
                            |_| unfinished.push(slot),
                        );
                    }
                }
                picked.slots.resize(picked.entries.len(), slot);
                picked.diffs.truncate(picked.entries.len());
                picked.ranks.truncate(picked.entries.len());
            }
            self.compute(&leaders, picked, sign, out)?;
            (slots, limit) = (unfinished, limit.saturating_mul(4));
        }
        Ok(())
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
        let mut columns = [&self.keys.keys(&picked.slots), entries.columns()].concat();
        let diffs: Vec<i64> = picked.diffs.iter().map(|diff| diff * sign).collect();
        match &self.calls {
            Calls::Ranks(calls) => {
                for (kind, result) in calls {
                    let numbers = picked.ranks.iter().map(|ranks| ranks[*kind as usize] as i64);
                    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers));
                    columns.push(convert(&numbers, result)?);
                }
                out.emit(ChangeBatch::new(columns, diffs));
            }
            Calls::General(calls, schema) => {
                let all = ChangeBatch::new(columns, diffs);
                if let Ok(results) = Error::catch(|| calls.evaluate_sorted(&all.rows(schema)?)) {
                    out.emit(all.with_columns([all.columns(), &results].concat()));
                    return Ok(());
                }
                // An error belongs to its own partition, so that it is retracted with it.
                for partition in
                    picked.partitions.into_iter().filter(|partition| !partition.is_empty())
                {
                    let rows = all.slice(partition.start, partition.len());
                    match Error::catch(|| calls.evaluate(&rows.rows(schema)?)) {
                        Ok(results) => {
                            out.emit(rows.with_columns([rows.columns(), &results].concat()))
                        }
                        Err(error) => out.errors.add(error, sign),
                    }
                }
            }
        }
        Ok(())
    }
}

impl Operator for Window {
    fn receive(&mut self, _: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        let slots = self.slots(&batch);
        let mut first_touched = slots.clone();
        first_touched.retain(|&slot| !std::mem::replace(&mut self.is_touched[slot as usize], true));
        let (new, known): (Vec<_>, Vec<_>) =
            first_touched.into_iter().partition(|&slot| self.ranking.is_empty(slot));
        let mut old = std::mem::take(&mut self.old);
        self.emit(&known, -1, &mut old)?;
        self.old = old;
        self.touched[0].extend(known);
        self.touched[1].extend(new);
        self.ranking
            .update(&slots, &batch.with_columns(batch.columns()[self.key_count..].to_vec()));
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        let (mut both, [known, new]) =
            (std::mem::take(&mut self.old), std::mem::take(&mut self.touched));
        known.chunks(EMITTED_PARTITIONS).try_for_each(|slots| self.emit(slots, 1, &mut both))?;
        new.chunks(EMITTED_PARTITIONS).try_for_each(|slots| self.emit(slots, 1, out))?;
        for slot in known.into_iter().chain(new) {
            self.is_touched[slot as usize] = false;
            if self.ranking.is_empty(slot) {
                self.keys.remove(slot);
            }
        }
        out.errors.absorb(std::mem::take(&mut both.errors));
        consolidate(&both.into_batches())?.into_iter().for_each(|changes| out.emit(changes));
        Ok(())
    }
}

impl Stateful for Window {
    fn save(&mut self) -> Vec<(u8, ChangeBatch)> {
        let slots = self.keys.slots();
        let save = |slots: &[Slot]| {
            let columns = [self.keys.keys(slots), vec![self.ranking.save(slots)]].concat();
            (0, ChangeBatch::new(columns, vec![1; slots.len()]))
        };
        slots.chunks(BATCH_ROWS).map(save).collect()
    }

    fn load(&mut self, _: u8, saved: &ChangeBatch) -> Result<()> {
        let slots = self.slots(saved);
        self.ranking.merge(&slots, &saved.columns()[self.key_count]);
        Ok(())
    }

    fn measure(&self) -> StateSize {
        self.ranking.size()
            + StateSize { rows: 0, bytes: self.keys.bytes() + self.is_touched.len() }
    }

    fn rows(&mut self, keys: Option<&ChangeBatch>) -> Result<Vec<ChangeBatch>> {
        let mut out = Output::default();
        super::wanted_slots(&self.keys, keys)
            .chunks(BATCH_ROWS)
            .try_for_each(|slots| self.emit(slots, 1, &mut out))?;
        Ok(out.into_batches())
    }
}
