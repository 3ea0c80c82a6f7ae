//! PostgreSQL's input syntax: what a quoted literal, or a text that is cast, means as each type.
//!
//! Files and sources have spellings of their own, which `parse.rs` reads.

mod array;
mod bytes;
mod clock;
mod date;
mod fault;
pub(crate) mod interval;
mod moment;
mod number;
mod scanner;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, ListBuilder, PrimitiveArray, StringArray,
    StringBuilder,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimestampMicrosecondType,
};

pub(crate) use self::fault::{Fault, Reading};
pub(crate) use self::moment::infinity;
pub(crate) use self::number::decimal;
use crate::json::Writer;
use crate::parse::plain_timestamps;
use crate::zone::Zone;
use crate::{Enum, types, uuid};

/// Reads one column of texts, and remembers the first fault.
pub(crate) struct Reader<'a> {
    texts: &'a StringArray,
    /// That of an instant whose text names none.
    zone: Zone,
    pub fault: Option<Fault>,
}

impl<'a> Reader<'a> {
    pub fn new(texts: &'a StringArray, zone: Zone) -> Self {
        Self { texts, zone, fault: None }
    }

    /// The values as a canonical type, with NULL for each text that is not one. An array's elements
    /// are still text, and so is a value of a type that has no input syntax.
    pub fn read(&mut self, to: &DataType) -> ArrayRef {
        match to {
            DataType::Boolean => Arc::new(self.each(boolean).collect::<BooleanArray>()),
            DataType::Binary => Arc::new(self.each(bytes::bytes).collect::<BinaryArray>()),
            &types::JSONB => self.documents(),
            &types::UUID => uuid::column(self.each(|text| uuid::parse(text).ok_or(Fault::Syntax))),
            _ if let Some(own) = Enum::of(to) => own.read(self.texts),
            DataType::Int16 => self.primitives::<Int16Type>(to, number::integer),
            DataType::Int32 => self.primitives::<Int32Type>(to, number::integer),
            DataType::Int64 => self.primitives::<Int64Type>(to, number::integer),
            DataType::Float32 => {
                self.primitives::<Float32Type>(to, |text| number::float(text, f32::NAN))
            }
            DataType::Float64 => {
                self.primitives::<Float64Type>(to, |text| number::float(text, f64::NAN))
            }
            DataType::Decimal128(precision, scale) => {
                self.primitives::<Decimal128Type>(to, |text| decimal(text, *precision, *scale))
            }
            DataType::Date32 => self.primitives::<Date32Type>(to, moment::date),
            DataType::Time64(_) => self.primitives::<Time64MicrosecondType>(to, moment::time),
            DataType::Timestamp(_, zone) => self.timestamps(to, zone.as_ref().map(|_| self.zone)),
            DataType::Interval(_) => {
                self.primitives::<IntervalMonthDayNanoType>(to, interval::interval)
            }
            DataType::List(item) => {
                let holds_arrays = types::is_composite(item.data_type());
                let mut lists = ListBuilder::new(StringBuilder::new());
                for elements in self.each(|text| array::elements(text, holds_arrays)) {
                    lists.append_option(elements);
                }
                Arc::new(lists.finish())
            }
            _ => Arc::new(self.texts.clone()),
        }
    }

    /// Parsing a text again tells why it has become NULL.
    fn documents(&self) -> ArrayRef {
        let mut out = Writer::new(self.texts.len());
        let offsets = self.texts.value_offsets();
        // The binary form is about as long as the text.
        out.reserve((offsets[self.texts.len()] - offsets[0]) as usize / 8 * 9);
        for text in self.texts {
            let _ = out.row(|out| text.map_or(Ok(()), |text| out.parse(text)));
        }
        out.finish()
    }

    fn timestamps(&mut self, to: &DataType, zone: Option<Zone>) -> ArrayRef {
        // The quick way takes the year 0000, which SQL does not have.
        const YEAR_ONE_MICROS: i64 = -62_135_596_800_000_000;
        if zone.is_none_or(|zone| zone == Zone::UTC)
            && let Some(times) = plain_timestamps(self.texts)
            && times.values().iter().all(|micros| *micros >= YEAR_ONE_MICROS)
        {
            return Arc::new(times.with_data_type(to.clone()));
        }
        self.primitives::<TimestampMicrosecondType>(to, |text| moment::timestamp(text, zone))
    }

    fn primitives<T: ArrowPrimitiveType>(
        &mut self,
        to: &DataType,
        read: impl Fn(&'a str) -> Reading<T::Native>,
    ) -> ArrayRef {
        let values: PrimitiveArray<T> = self.each(read).collect();
        Arc::new(values.with_data_type(to.clone()))
    }

    fn each<T>(&mut self, read: impl Fn(&'a str) -> Reading<T>) -> impl Iterator<Item = Option<T>> {
        let texts = self.texts;
        (0..texts.len()).map(move |row| {
            if texts.is_null(row) {
                return None;
            }
            match read(texts.value(row)) {
                Ok(value) => Some(value),
                Err(fault) => {
                    self.fault = self.fault.or(Some(fault));
                    None
                }
            }
        })
    }
}

/// Reads one of the words for true or false, or enough of its start to tell which.
fn boolean(text: &str) -> Reading<bool> {
    const WORDS: [(&str, bool); 8] = [
        ("true", true),
        ("false", false),
        ("1", true),
        ("0", false),
        ("yes", true),
        ("no", false),
        ("on", true),
        ("off", false),
    ];
    let text = scanner::trimmed(text);
    if text.is_empty() || text.eq_ignore_ascii_case("o") {
        return Err(Fault::Syntax);
    }
    for (word, truth) in WORDS {
        if word.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text)) {
            return Ok(truth);
        }
    }
    Err(Fault::Syntax)
}
