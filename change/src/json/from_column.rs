//! Values of any type as JSON, as PostgreSQL's `to_jsonb` makes them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef};

use super::{Json, Writer};
use crate::text::Output;
use crate::{Result, types};

/// A column whose values are to be written as JSON.
pub struct Source<'a> {
    values: &'a ArrayRef,
    shape: Shape<'a>,
}

enum Shape<'a> {
    Json,
    Scalar(Output<'a>),
    List(Box<Source<'a>>),
    Struct(Vec<(String, Source<'a>)>),
}

/// The keys that stand for a struct's fields. Those of a row are `f1`, `f2` and so on.
pub fn keys_of_fields(fields: &[FieldRef]) -> Vec<String> {
    match types::is_row(fields) {
        true => (1..=fields.len()).map(|number| format!("f{number}")).collect(),
        false => fields.iter().map(|field| field.name().clone()).collect(),
    }
}

impl<'a> Source<'a> {
    pub fn new(values: &'a ArrayRef) -> Result<Self> {
        let shape = match values.data_type() {
            &types::JSONB => Shape::Json,
            DataType::List(_) => {
                Shape::List(Box::new(Self::new(values.as_list::<i32>().values())?))
            }
            other if let Some(fields) = types::fields(other) => {
                let columns = values.as_struct().columns().iter().map(Self::new);
                let members = keys_of_fields(fields).into_iter().zip(columns);
                Shape::Struct(
                    members.map(|(key, column)| Ok((key, column?))).collect::<Result<_>>()?,
                )
            }
            _ => Shape::Scalar(Output::new(values)?),
        };
        Ok(Self { values, shape })
    }

    /// The whole column. SQL's NULL stays so.
    pub fn column(mut self) -> Result<ArrayRef> {
        let mut out = Writer::new(self.values.len());
        for row in 0..self.values.len() {
            out.row(|out| if self.is_null(row) { Ok(()) } else { self.write(row, out) })?;
        }
        Ok(out.finish())
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.values.data_type().is_null() || self.values.is_null(row)
    }

    /// Writes one value, with `null` for SQL's NULL.
    pub fn write(&mut self, row: usize, out: &mut Writer) -> Result<()> {
        if self.is_null(row) {
            out.null();
            return Ok(());
        }
        let values = self.values;
        match &mut self.shape {
            Shape::Json => out.value(Json::from_bytes(values.as_binary::<i64>().value(row))),
            Shape::List(elements) => {
                let offsets = values.as_list::<i32>().offsets();
                let mut rows = offsets[row] as usize..offsets[row + 1] as usize;
                out.array(|out| rows.try_for_each(|row| elements.write(row, out)))
            }
            Shape::Struct(members) => out.object(|out| {
                members.iter_mut().try_for_each(|(name, member)| {
                    out.key(name)?;
                    member.write(row, out)
                })
            }),
            Shape::Scalar(output) => {
                let text = output.text(row)?.expect("it is not NULL");
                match values.data_type() {
                    DataType::Boolean => {
                        out.boolean(text == "t");
                        Ok(())
                    }
                    DataType::Timestamp(_, zone) => out.text(&iso_time(text, zone.is_some())),
                    // NaN and the infinities are strings.
                    of if of.is_numeric() && text.ends_with(|c: char| c.is_ascii_digit()) => {
                        out.parse(text)
                    }
                    _ => out.text(text),
                }
            }
        }
    }
}

/// PostgreSQL's text of a timestamp, with a `T` and with minutes in its offset.
fn iso_time(text: &str, has_zone: bool) -> String {
    let (time, era) = text.split_at(text.strip_suffix(" BC").unwrap_or(text).len());
    let lacks_minutes = has_zone && time[time.len() - 3..].starts_with(['+', '-']);
    format!("{}{}{era}", time.replacen(' ', "T", 1), if lacks_minutes { ":00" } else { "" })
}
