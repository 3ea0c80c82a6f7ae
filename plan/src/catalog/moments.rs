//! The moment at which a view's clock brings a row into a filter, or takes it out.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, StructArray, TimestampMicrosecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};
use viewmill_change::zone::Zone;
use viewmill_change::{DAY_MICROS, Result, cbor, is_infinite, types};

use super::function::Kind::{Any, Bool, Bytes, Int8, Text};
use super::{Arguments, Function};
use crate::Scalar;

/// The clock is taken to lie between 1970 and this many microseconds later, which is in 2255.
const CLOCK_MICROS: i64 = 1 << 53;

/// Every zone's clocks change at a multiple of this.
pub const ZONE_GRAIN_MICROS: i64 = 15 * 60 * 1_000_000;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[(
    "Moments",
    &[
        // `(time, shift)`: the time in microseconds and so much later. An infinite one is never reached.
        Function::new("__moment", &[Any, Int8], Int8, moment).never_fails(),
        // `(micros, limit, grain)`: the first clock at which `limit` is at least `micros`. `limit` is a
        // stored expression of the clock that never goes back, and moves only at multiples of `grain`.
        Function::new("__reached", &[Int8, Bytes, Int8], Int8, reached),
        // `(micros, zone, days, after)`: the stretches of the clock in which the time that is `days`
        // later by the zone's clocks is before `micros`, or with `after` is not.
        Function::new("__stretches", &[Int8, Text, Int8, Bool], Any, stretches),
    ],
)];

fn moment(call: &Arguments) -> Result<ArrayRef> {
    let shift = call.values[1].as_primitive::<Int64Type>().value(0);
    let later = |time: i64| if is_infinite(time) { time } else { time.saturating_add(shift) };
    let times = call.values[0].as_primitive::<TimestampMicrosecondType>();
    Ok(Arc::new(times.unary::<_, Int64Type>(later)))
}

/// It searches by halves, so it agrees with `limit` whatever that does with months and summer time.
fn reached(call: &Arguments) -> Result<ArrayRef> {
    let targets = call.values[0].as_primitive::<Int64Type>();
    let limit: Scalar = cbor::decode(call.values[1].as_binary::<i32>().value(0))?;
    let limit = limit.compile(&Scalar::schema(&[types::timestamptz()]))?;
    let grain = call.values[2].as_primitive::<Int64Type>().value(0);
    let never = CLOCK_MICROS / grain;
    // For each target, the first multiple of the grain from `first` to `last` that reaches it.
    let search = |targets: &[i64], first: i64, last: i64| -> Result<Vec<i64>> {
        let mut starts = vec![first; targets.len()];
        let mut step = ((last - first + 1) as u64).next_power_of_two() as i64 / 2;
        while step > 0 {
            let clocks = starts.iter().map(|start| (start + step - 1).min(last) * grain);
            let clocks =
                TimestampMicrosecondArray::from_iter_values(clocks).with_timezone(types::UTC);
            let limits = limit.evaluate_columns(&[Arc::new(clocks)], targets.len())?;
            let limits = limits.as_primitive::<TimestampMicrosecondType>().values();
            for ((start, limit), target) in starts.iter_mut().zip(limits).zip(targets) {
                if limit < target {
                    *start = (*start + step).min(last);
                }
            }
            step /= 2;
        }
        Ok(starts)
    };
    let Some((least, greatest)) = min(targets).zip(max(targets)) else {
        return Ok(call.values[0].clone());
    };
    // A batch's times mostly lie close together, which leaves few steps for all its rows.
    let ends = search(&[least, greatest], 0, never)?;
    let found = search(targets.values(), ends[0], ends[1])?;
    let clocks = found.into_iter().map(|at| if at == never { i64::MAX } else { at * grain });
    Ok(Arc::new(Int64Array::new(clocks.collect(), targets.nulls().cloned())))
}

/// A day earlier than now goes back by an hour when the clocks change, so a row may leave a filter
/// and come in again.
fn stretches(call: &Arguments) -> Result<ArrayRef> {
    let targets = call.array(0)?;
    let zone = Zone::of_arrow_name(call.values[1].as_string::<i32>().value(0))?;
    let shift = call.values[2].as_primitive::<Int64Type>().value(0).saturating_mul(DAY_MICROS);
    let is_after = call.values[3].as_boolean().value(0);
    let mut known = HashMap::new();
    let (mut starts, mut ends, mut counts) = (Vec::new(), Vec::new(), Vec::new());
    for target in targets.as_primitive::<Int64Type>() {
        let before = starts.len();
        if let Some(target) = target {
            let near = target.saturating_sub(shift).clamp(-DAY_MICROS, CLOCK_MICROS) / DAY_MICROS;
            let pieces = known.entry(near).or_insert_with(|| shifts_around(near, zone, shift));
            for (at, &(start, shift)) in pieces.iter().enumerate() {
                let end = pieces.get(at + 1).map_or(i64::MAX, |(next, _)| *next);
                let moment =
                    if is_infinite(target) { target } else { target.saturating_sub(shift) };
                let moment = moment.clamp(start, end);
                let (start, end) = if is_after { (moment, end) } else { (start, moment) };
                if start < end && ends[before..].last() == Some(&start) {
                    ends.pop();
                    ends.push(end);
                } else if start < end {
                    starts.push(start);
                    ends.push(end);
                }
            }
        }
        counts.push(starts.len() - before);
    }
    let DataType::List(item) = call.returns else { unreachable!("it gives an array") };
    let DataType::Struct(fields) = item.data_type() else { unreachable!("of pairs") };
    let columns = [starts, ends].map(|times| Arc::new(Int64Array::from(times)) as ArrayRef);
    let pairs = Arc::new(StructArray::try_new(fields.clone(), columns.into(), None)?);
    Ok(Arc::new(ListArray::try_new(item.clone(), OffsetBuffer::from_lengths(counts), pairs, None)?))
}

/// How much time passes in `shift` by the zone's clocks, from each clock on at which that changes
/// within two days of `day`. The first holds for all earlier clocks too.
fn shifts_around(day: i64, zone: Zone, shift: i64) -> Vec<(i64, i64)> {
    let clocks = (day - 2) * DAY_MICROS..(day + 3) * DAY_MICROS;
    let elapsed =
        |clock: i64| zone.to_utc(zone.to_local(clock)?.checked_add(shift)?)?.checked_sub(clock);
    let clocks = clocks.step_by(ZONE_GRAIN_MICROS as usize);
    let mut pieces = Vec::from_iter(clocks.map(|clock| (clock, elapsed(clock).unwrap_or(shift))));
    pieces.dedup_by_key(|(_, elapsed)| *elapsed);
    pieces[0].0 = -i64::MAX;
    pieces
}
