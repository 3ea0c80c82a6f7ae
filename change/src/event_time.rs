//! A table's event time: which column says when a row happened, and how its watermark follows that.
//!
//! A *watermark* is a time that no later row of the table is before. Times are microseconds since 1970.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::{Date32Type, TimestampMicrosecondType};
use serde::{Deserialize, Serialize};

use crate::partition::Span;
use crate::{
    ChangeBatch, Code, DAY_MICROS, Error, OptionList, RelationId, Result, duration, is_infinite,
    text,
};

/// The watermark of each table that has had a row.
pub type Watermarks = BTreeMap<RelationId, i64>;

/// The watermark of a table that will get no more rows.
pub const END_OF_TIME: i64 = i64::MAX;

const MINUTE_MICROS: i64 = 60_000_000;

/// This is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventTime {
    pub column: usize,
    /// How far the watermark stays behind the greatest time so far.
    pub delay_micros: i64,
    /// A partition that has had nothing new for this long no longer holds the watermark back.
    pub idle_micros: i64,
    /// A time that is further ahead of the clock than this is refused.
    pub max_ahead_micros: i64,
    /// Rows are forgotten once they are this far behind the watermark.
    pub retain_micros: Option<i64>,
}

impl EventTime {
    /// One with the default options.
    pub fn new(column: usize, delay_micros: i64) -> Self {
        Self {
            column,
            delay_micros,
            idle_micros: MINUTE_MICROS,
            max_ahead_micros: 60 * MINUTE_MICROS,
            retain_micros: None,
        }
    }

    /// Takes its options. It leaves a `retain` that is only true or false.
    pub fn take_options(&mut self, options: &mut OptionList) -> Result<()> {
        if let Some(micros) = take_length(options, "idle_timeout")? {
            self.idle_micros = micros;
        }
        if let Some(micros) = take_length(options, "max_ahead")? {
            self.max_ahead_micros = micros;
        }
        if has_retention(options) {
            self.retain_micros = take_length(options, "retain")?;
        }
        Ok(())
    }

    /// The watermark that a row with this `time` gives.
    pub fn watermark_of(&self, time: i64) -> i64 {
        time.saturating_sub(self.delay_micros)
    }

    /// The earliest time that the table keeps under a `watermark`, if it forgets any.
    pub fn kept_from(&self, watermark: i64) -> Option<i64> {
        self.retain_micros.map(|retain| watermark.saturating_sub(retain))
    }

    /// Fails if a row's `time` would close windows that the clock has not come near.
    pub fn check_not_ahead(&self, time: i64, now_micros: i64) -> Result<()> {
        if is_infinite(time) {
            return Err(Code::BadData.error("a time under a watermark cannot be infinite"));
        } else if time <= now_micros.saturating_add(self.max_ahead_micros) {
            return Ok(());
        }
        let most = Span::Micros(self.max_ahead_micros).to_string().to_lowercase();
        let message =
            format!("the time {} is over {most} ahead of the clock (max_ahead)", spelt(time));
        Err(Code::BadData.error(message).with_hint(
            "if such times are meant, raise the bound with ALTER TABLE ... SET OPTIONS (max_ahead = INTERVAL '1 day')",
        ))
    }
}

/// The error for a row whose `time` is before the `watermark`.
pub fn late_row(time: i64, watermark: i64) -> Error {
    let (time, watermark) = (spelt(time), spelt(watermark));
    Code::BadData.error(format!("the row is late: {time} is before the watermark, {watermark}"))
}

fn spelt(time: i64) -> String {
    let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![time]));
    text::excerpt(&times, 0)
}

/// Whether the option `retain` is a length of time, and not true or false.
pub fn has_retention(options: &OptionList) -> bool {
    options.get("retain").is_some_and(|value| value.starts_with(|first: char| first.is_numeric()))
}

/// Takes an option that is a length of time with no months.
pub fn take_length(options: &mut OptionList, name: &'static str) -> Result<Option<i64>> {
    let Some(value) = options.text(name) else { return Ok(None) };
    let micros = match Span::parse(&value) {
        Ok(Span::Micros(micros)) => Some(micros),
        Ok(Span::Months(_)) => None,
        Err(_) => duration(&value)
            .filter(|length| length.is_zero() || value.contains(char::is_alphabetic))
            .and_then(|length| length.as_micros().try_into().ok()),
    };
    let wanted = "a time with no months, such as INTERVAL '1 day' or '30s'";
    micros.map(Some).ok_or_else(|| OptionList::invalid(name, &value, wanted))
}

/// The values of a column of timestamps or dates. The value under a NULL means nothing.
pub fn micros_of(times: &ArrayRef) -> ScalarBuffer<i64> {
    match times.as_primitive_opt::<Date32Type>() {
        Some(days) => {
            days.values().iter().map(|day| i64::from(*day).saturating_mul(DAY_MICROS)).collect()
        }
        None => times.as_primitive::<TimestampMicrosecondType>().values().clone(),
    }
}

/// The rows of `batch` whose time in `column` is not before `earliest`.
pub fn rows_from(batch: &ChangeBatch, column: usize, earliest: i64) -> ChangeBatch {
    let times = micros_of(&batch.columns()[column]);
    let is_kept = BooleanBuffer::collect_bool(times.len(), |at| times[at] >= earliest);
    batch.filter(&is_kept.into())
}
