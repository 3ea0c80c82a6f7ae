//! Small functions that subqueries, set operations and some clauses on time are planned with.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, NullArray, StringArray, TimestampMicrosecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::is_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{
    DataType, Field, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    TimestampMicrosecondType,
};
use arrow::temporal_conversions::timestamp_us_to_datetime;
use chrono::{Days, Offset, TimeZone};
use datafusion_common::plan_err;
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature};
use viewmill_change::{Code, Result, convert, types};

/// The most windows that one row may fall in.
const MAX_HOPS: i64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Planned {
    /// `(value, rows)`: a scalar subquery's value, or an error if it had several rows.
    Single,
    /// `(n)`: an array of `n` NULLs, to be unnested.
    Copies,
    /// `(time, after)`: whether the clock is at or past `time`, or with `after` false, before it.
    /// Only a view holds it, and keeps it with an operator.
    Clock,
    /// `(time, slide, size)`: the starts of the hopping windows that hold `time`.
    Hop,
    /// `COALESCE`, where the later arguments cannot fail and so may all be worked out.
    Coalesce,
    /// `time AT TIME ZONE zone`: an instant as the time there, or the time there as an instant.
    AtZone,
}

impl Planned {
    pub(super) const ALL: [Self; 6] =
        [Self::Single, Self::Copies, Self::Clock, Self::Hop, Self::Coalesce, Self::AtZone];

    /// An interval in microseconds, if it has a fixed length.
    pub fn micros(interval: IntervalMonthDayNano) -> Option<i64> {
        let days = i64::from(interval.days).checked_mul(86_400_000_000)?;
        days.checked_add(interval.nanoseconds / 1000).filter(|_| interval.months == 0)
    }
}

impl ScalarUDFImpl for Planned {
    fn name(&self) -> &str {
        match self {
            Self::Single => "__single",
            Self::Copies => "__copies",
            Self::Clock => "__clock",
            Self::Hop => "hop_starts",
            Self::Coalesce => "__coalesce",
            Self::AtZone => "__at_zone",
        }
    }

    fn signature(&self) -> &Signature {
        super::own_signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> datafusion_common::Result<Vec<DataType>> {
        Ok(match (self, given) {
            (Self::Single, [value, _]) => vec![value.clone(), DataType::Int64],
            (Self::Coalesce, [_, ..]) => given.to_vec(),
            (Self::AtZone, [DataType::Timestamp(_, Some(_)), _]) => {
                vec![types::timestamptz(), DataType::Utf8]
            }
            (Self::AtZone, [_, _]) => vec![types::TIMESTAMP, DataType::Utf8],
            (Self::Copies, [_]) => vec![DataType::Int64],
            (Self::Clock, [_, _]) => vec![DataType::Int64, DataType::Boolean],
            (Self::Hop, [time @ DataType::Timestamp(..), _, _]) => {
                vec![types::canonical(time), types::INTERVAL, types::INTERVAL]
            }
            (Self::Hop, [DataType::Date32, _, _]) => {
                vec![types::TIMESTAMP, types::INTERVAL, types::INTERVAL]
            }
            _ => return plan_err!("{} cannot take these arguments", self.name()),
        })
    }

    fn return_type(&self, given: &[DataType]) -> datafusion_common::Result<DataType> {
        Ok(match self {
            Self::Single | Self::Coalesce => given[0].clone(),
            Self::AtZone if given[0] == types::TIMESTAMP => types::timestamptz(),
            Self::AtZone => types::TIMESTAMP,
            Self::Copies => types::list(DataType::Null),
            Self::Clock => DataType::Boolean,
            Self::Hop => types::list(given[0].clone()),
        })
    }

    fn invoke_with_args(
        &self,
        call: ScalarFunctionArgs,
    ) -> datafusion_common::Result<ColumnarValue> {
        super::invoke(call, |args| match self {
            Self::Single => match arrow::compute::max(args[1].as_primitive::<Int64Type>()) {
                Some(2..) => {
                    Err(Code::Cardinality.error("a scalar subquery gave more than one row"))
                }
                _ => Ok(args[0].clone()),
            },
            Self::Copies => {
                let counts = args[0].as_primitive::<Int64Type>().iter();
                let offsets =
                    OffsetBuffer::from_lengths(counts.map(|n| n.unwrap_or(0).max(0) as usize));
                let nulls = NullArray::new(offsets[offsets.len() - 1] as usize);
                Ok(list(offsets, Arc::new(nulls)))
            }
            Self::Clock => Err(Code::Unsupported.error("now() can only bound a column here")),
            Self::Hop => hop(args),
            Self::Coalesce => args[1..].iter().try_fold(args[0].clone(), |known, next| {
                Ok(zip(&is_null(&known)?, &convert(next, known.data_type())?, &known)?)
            }),
            Self::AtZone => at_zone(&args[0], args[1].as_string()),
        })
    }
}

fn list(offsets: OffsetBuffer<i32>, values: ArrayRef) -> ArrayRef {
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Arc::new(ListArray::new(item, offsets, values, None))
}

fn at_zone(times: &ArrayRef, zones: &StringArray) -> Result<ArrayRef> {
    let is_local = *times.data_type() == types::TIMESTAMP;
    let moved = |(micros, zone): (i64, &str)| {
        let zone: Tz = zone
            .parse()
            .map_err(|_| Code::BadOption.error(format!("unknown time zone '{zone}'")))?;
        let time = timestamp_us_to_datetime(micros)
            .ok_or_else(|| Code::Overflow.error("a timestamp is out of range"))?;
        // A time that the clocks skip or repeat is taken as standard time, as in PostgreSQL.
        let before =
            || zone.offset_from_utc_datetime(&time.checked_sub_days(Days::new(1)).unwrap_or(time));
        let offset = if is_local {
            zone.offset_from_local_datetime(&time).latest().unwrap_or_else(before)
        } else {
            zone.offset_from_utc_datetime(&time)
        };
        Ok(micros
            + i64::from(offset.fix().local_minus_utc())
                * if is_local { -1_000_000 } else { 1_000_000 })
    };
    let pairs = times.as_primitive::<TimestampMicrosecondType>().iter().zip(zones);
    let moved = pairs
        .map(|(time, zone)| time.zip(zone).map(moved).transpose())
        .collect::<Result<TimestampMicrosecondArray>>()?;
    Ok(Arc::new(moved.with_timezone_opt(is_local.then_some(types::UTC))))
}

fn hop(args: &[ArrayRef]) -> Result<ArrayRef> {
    let length = |arg: usize, row: usize| {
        let lengths = args[arg].as_primitive::<IntervalMonthDayNanoType>();
        let micros = lengths.is_valid(row).then(|| Planned::micros(lengths.value(row))).flatten();
        micros.filter(|&micros| micros > 0).ok_or_else(|| {
            Code::BadOption.error("a window's slide and size must be above zero and have no months")
        })
    };
    let (mut starts, mut counts) = (Vec::new(), Vec::new());
    for (row, time) in args[0].as_primitive::<TimestampMicrosecondType>().iter().enumerate() {
        let (slide, size, before) = (length(1, row)?, length(2, row)?, starts.len());
        if size / slide > MAX_HOPS {
            return Err(Code::Limit.error(format!("a row may be in at most {MAX_HOPS} windows")));
        }
        if let Some(time) = time {
            let ages = (time.rem_euclid(slide)..size).step_by(slide as usize);
            starts.extend(ages.filter_map(|age| time.checked_sub(age)));
            starts[before..].reverse();
        }
        counts.push(starts.len() - before);
    }
    let starts =
        TimestampMicrosecondArray::from(starts).with_data_type(args[0].data_type().clone());
    Ok(list(OffsetBuffer::from_lengths(counts), Arc::new(starts)))
}
