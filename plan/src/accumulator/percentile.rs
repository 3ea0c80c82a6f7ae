//! Percentiles: where one lies among sorted values, the value between its two neighbours, and how
//! to find those in a sliding frame at a logarithmic cost for each row.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, IntervalMonthDayNanoArray, UInt32Array};
use arrow::compute::{LexicographicalComparator, take};
use arrow::datatypes::{DataType, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType};
use itertools::Itertools;
use viewmill_change::{Result, convert};

use super::{Faults, Move};
use crate::catalog::interval::{self, Span};
use crate::running::{is_stopped, until_stopped};

const SORTED_RUN_ROWS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Percentile {
    pub fraction: f64,
    pub continuous: bool,
}

/// A point that is `part` of the way from one position to another.
#[derive(Clone, Copy)]
pub(super) struct Between {
    pub low: usize,
    pub high: usize,
    pub part: f64,
}

impl Percentile {
    /// Where it lies among `count` sorted values, counted from zero.
    pub fn places(self, count: usize) -> Option<Between> {
        let last = count.checked_sub(1)?;
        if !self.continuous {
            let place = ((self.fraction * count as f64).ceil() as usize).clamp(1, count) - 1;
            return Some(Between { low: place, high: place, part: 0.0 });
        }
        let place = self.fraction * last as f64;
        let low = last.min(place.floor() as usize);
        let high = last.min(place.ceil() as usize);
        Some(Between { low, high, part: place.fract() })
    }

    /// The value at each of `points`, which are positions in `values`.
    pub fn results(
        self,
        values: &ArrayRef,
        points: &[Option<Between>],
        faults: &mut Faults,
    ) -> ArrayRef {
        if !self.continuous {
            let rows = points.iter().map(|point| point.map(|point| point.low as u32));
            return take(values, &rows.collect::<UInt32Array>(), None).expect("the rows exist");
        }
        if let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() {
            let mut results = vec![None; points.len()];
            for (position, point) in points.iter().enumerate() {
                let Some(Between { low, high, part }) = *point else { continue };
                match interval_between(intervals.value(low), intervals.value(high), part) {
                    Ok(result) => results[position] = Some(result),
                    Err(error) => faults.push((position, error)),
                }
            }
            return Arc::new(IntervalMonthDayNanoArray::from(results));
        }
        let values = convert(values, &DataType::Float64).expect("every number has a nearest float");
        let values = values.as_primitive::<Float64Type>();
        let value = |Between { low, high, part }: Between| {
            float_between(values.value(low), values.value(high), part)
        };
        Arc::new(points.iter().map(|point| point.map(value)).collect::<Float64Array>())
    }

    /// At each read, the rows around the percentile. With `distinct`, equal rows count once.
    pub fn slide(
        self,
        order: &LexicographicalComparator,
        row_count: usize,
        moves: &[Move],
        distinct: bool,
    ) -> Vec<Option<Between>> {
        let mut sorted: Vec<usize> = (0..row_count).collect();
        // It is sorted in runs, between which it can be stopped.
        for run in sorted.chunks_mut(SORTED_RUN_ROWS).take_while(|_| !is_stopped()) {
            run.sort_unstable_by(|&a, &b| order.compare(a, b));
        }
        let runs = sorted.chunks(SORTED_RUN_ROWS).map(|run| run.iter().copied());
        let sorted = runs.kmerge_by(|&a, &b| order.compare(a, b).is_lt());
        // Equal rows share a rank, and the first of them stands for all.
        let mut ranks = vec![0; row_count];
        let mut row_of_rank: Vec<usize> = Vec::new();
        for row in until_stopped(sorted) {
            if row_of_rank.last().is_none_or(|&last| order.compare(last, row).is_ne()) {
                row_of_rank.push(row);
            }
            ranks[row] = row_of_rank.len() - 1;
        }

        if is_stopped() {
            return Vec::new();
        }

        let mut copies = vec![0u32; row_of_rank.len()];
        let mut held = RankCounts::new(row_of_rank.len());
        let mut points = Vec::new();
        for &step in until_stopped(moves) {
            match step {
                Move::Enter(row) => {
                    let rank = ranks[row as usize];
                    copies[rank] += 1;
                    if !distinct || copies[rank] == 1 {
                        held.add(rank, 1);
                    }
                }
                Move::Leave(row) => {
                    let rank = ranks[row as usize];
                    copies[rank] -= 1;
                    if !distinct || copies[rank] == 0 {
                        held.add(rank, -1);
                    }
                }
                Move::Read(_) => points.push(self.places(held.total).map(|places| Between {
                    low: row_of_rank[held.rank_at(places.low)],
                    high: row_of_rank[held.rank_at(places.high)],
                    part: places.part,
                })),
            }
        }
        points
    }
}

fn float_between(low: f64, high: f64, part: f64) -> f64 {
    let gap = high - low;
    let value = if part == 0.0 {
        low
    } else if gap.is_infinite() && low.is_finite() && high.is_finite() {
        low * (1.0 - part) + high * part
    } else {
        low + gap * part
    };
    if value.is_nan() { f64::NAN } else { value }
}

fn interval_between(
    low: IntervalMonthDayNano,
    high: IntervalMonthDayNano,
    part: f64,
) -> Result<IntervalMonthDayNano> {
    if part == 0.0 {
        return Ok(low);
    }
    let low = Span::of(low);
    let step = Span::of(high).plus(low.negated()).scaled(|gap| gap * part);
    step.and_then(|step| low.plus(step).interval()).ok_or_else(interval::overflow)
}

/// How many rows of each rank a frame holds, as a Fenwick tree.
struct RankCounts {
    /// Node `n` counts the ranks below `n`, as many of them as the value of its lowest set bit.
    nodes: Vec<usize>,
    total: usize,
}

impl RankCounts {
    fn new(rank_count: usize) -> Self {
        Self { nodes: vec![0; rank_count + 1], total: 0 }
    }

    fn add(&mut self, rank: usize, diff: isize) {
        self.total = self.total.wrapping_add_signed(diff);
        let mut node = rank + 1;
        while node < self.nodes.len() {
            self.nodes[node] = self.nodes[node].wrapping_add_signed(diff);
            node += 1 << node.trailing_zeros();
        }
    }

    /// The rank of the row that has `place` rows before it.
    fn rank_at(&self, mut place: usize) -> usize {
        let mut rank = 0;
        for bit in (0..=self.nodes.len().ilog2()).rev() {
            let node = rank + (1 << bit);
            if node < self.nodes.len() && self.nodes[node] <= place {
                place -= self.nodes[node];
                rank = node;
            }
        }
        rank
    }
}
