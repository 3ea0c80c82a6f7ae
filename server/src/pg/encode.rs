//! Values in PostgreSQL's text and binary forms.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{
    Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNanoType, Schema, Time64MicrosecondType, TimestampMicrosecondType,
};
use bytes::{BufMut, BytesMut};
use viewmill_change::text::Output;
use viewmill_change::{Result, is_infinite, is_infinite_day};

use viewmill_sql::postgres::{Base, SHIFT_DAYS, SHIFT_MICROS, Type};

/// Encodes the values of one column.
pub(super) struct Encoder<'a> {
    values: &'a ArrayRef,
    pg: Type,
    output: Output<'a>,
    elements: Option<Box<Encoder<'a>>>,
}

impl<'a> Encoder<'a> {
    /// One for each column of `rows`, which have the columns of `schema`.
    pub fn all(rows: &'a RecordBatch, schema: &Schema) -> Result<Vec<Self>> {
        let columns = rows.columns().iter().zip(schema.fields());
        columns.map(|(values, field)| Self::new(values, Type::of_field(field))).collect()
    }

    fn new(values: &'a ArrayRef, pg: Type) -> Result<Self> {
        let elements = pg
            .is_array
            .then(|| {
                Self::new(values.as_list::<i32>().values(), Type { is_array: false, ..pg })
                    .map(Box::new)
            })
            .transpose()?;
        Ok(Self { values, pg, output: Output::new(values)?, elements })
    }

    fn elements_of(&self, row: usize) -> std::ops::Range<usize> {
        self.values
            .as_list_opt::<i32>()
            .map_or(0..0, |list| list.offsets()[row] as usize..list.offsets()[row + 1] as usize)
    }

    /// None is NULL.
    pub fn text(&mut self, row: usize) -> Result<Option<&str>> {
        self.output.text(row)
    }

    /// Appends a value after its length, which is -1 for NULL.
    pub fn field(&mut self, row: usize, binary: bool, out: &mut BytesMut) -> Result<()> {
        out.put_i32(-1);
        if !self.output.is_null(row) {
            let start = out.len();
            if binary {
                self.binary(row, out)?
            } else {
                out.put_slice(self.text(row)?.unwrap_or_default().as_bytes())
            }
            let length = (out.len() - start) as i32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
        Ok(())
    }

    fn binary(&mut self, row: usize, out: &mut BytesMut) -> Result<()> {
        let (values, mut range) = (self.values, self.elements_of(row));
        if let Some(elements) = &mut self.elements {
            let has_null = range.clone().any(|at| elements.output.is_null(at));
            let header = [
                i32::from(!range.is_empty()),
                has_null.into(),
                elements.pg.oid() as i32,
                range.len() as i32,
                1,
            ];
            header[..if range.is_empty() { 3 } else { 5 }]
                .iter()
                .for_each(|&word| out.put_i32(word));
            return range.try_for_each(|at| elements.field(at, true, out));
        }
        match self.pg.base {
            Base::Bool => out.put_u8(values.as_boolean().value(row).into()),
            Base::Bytea => out.put_slice(values.as_binary::<i32>().value(row)),
            Base::Int2 => out.put_i16(values.as_primitive::<Int16Type>().value(row)),
            Base::Int4 => out.put_i32(values.as_primitive::<Int32Type>().value(row)),
            Base::Int8 => out.put_i64(values.as_primitive::<Int64Type>().value(row)),
            Base::Oid => out.put_u32(values.as_primitive::<Int64Type>().value(row) as u32),
            Base::Float4 => out.put_f32(values.as_primitive::<Float32Type>().value(row)),
            Base::Float8 => out.put_f64(values.as_primitive::<Float64Type>().value(row)),
            Base::Date => out.put_i32(match values.as_primitive::<Date32Type>().value(row) {
                days if is_infinite_day(days) => {
                    if days > 0 {
                        i32::MAX
                    } else {
                        i32::MIN
                    }
                }
                days => days.saturating_sub(SHIFT_DAYS),
            }),
            Base::Time => out.put_i64(values.as_primitive::<Time64MicrosecondType>().value(row)),
            Base::Timestamp | Base::Timestamptz => {
                out.put_i64(match values.as_primitive::<TimestampMicrosecondType>().value(row) {
                    micros if is_infinite(micros) => {
                        if micros > 0 {
                            i64::MAX
                        } else {
                            i64::MIN
                        }
                    }
                    micros => micros.saturating_sub(SHIFT_MICROS),
                })
            }
            Base::Uuid => out.put_slice(values.as_fixed_size_binary().value(row)),
            Base::Jsonb => {
                // The version of its form, which is text.
                out.put_u8(1);
                out.put_slice(self.text(row)?.unwrap_or_default().as_bytes());
            }
            Base::Interval => {
                let interval = values.as_primitive::<IntervalMonthDayNanoType>().value(row);
                out.put_i64(interval.nanoseconds / 1000);
                [interval.days, interval.months].into_iter().for_each(|count| out.put_i32(count));
            }
            Base::Numeric => numeric(self.text(row)?.unwrap_or_default(), out),
            _ => out.put_slice(self.text(row)?.unwrap_or_default().as_bytes()),
        }
        Ok(())
    }
}

/// Digits in base 10,000, after their count, the first one's power, the sign and the scale.
fn numeric(text: &str, out: &mut BytesMut) {
    let (whole, fraction) =
        text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let digit =
        |four: &[u8]| four.iter().fold(0, |digit, byte| digit * 10 + i16::from(byte - b'0'));
    let digits: Vec<i16> = padded.as_bytes().chunks(4).map(digit).collect();
    let first = digits.iter().position(|&digit| digit != 0);
    let digits = first
        .zip(digits.iter().rposition(|&digit| digit != 0))
        .map_or(&[][..], |(first, last)| &digits[first..=last]);
    let power = first.map_or(0, |first| (before / 4) as i16 - 1 - first as i16);
    let header = [
        digits.len() as i16,
        power,
        if text.starts_with('-') { 0x4000 } else { 0 },
        fraction.len() as i16,
    ];
    header.iter().chain(digits).for_each(|&word| out.put_i16(word));
}
