//! Rows as the keys or the values of a topic's messages.

mod connect_json;
mod millis;
mod raw;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::{Field, Fields, SchemaRef};
use viewmill_change::text::{self, Printer};
use viewmill_change::{Code, OptionList, Result, Showing};

use self::millis::in_millis;
use crate::{Registry, avro};

/// How a row is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    Json,
    /// JSON in Kafka Connect's wrapper, with a schema beside each payload.
    ConnectJson,
    /// Avro after a zero and its schema's id in the registry.
    Avro,
    /// One column, as Java's serializer for its type writes it.
    Raw,
}

/// Writes the keys or the values of a topic's messages.
pub struct MessageEncoder {
    spelling: Spelling,
    topic: String,
    /// `key` or `value`.
    part: String,
    fields: Fields,
    /// Times and timestamps are written as milliseconds.
    is_in_millis: bool,
    /// Avro's schema or Connect's. The other spellings have none.
    schema: String,
    /// The id of Avro's schema, once it is registered.
    id: Option<u32>,
}

impl MessageEncoder {
    /// `part` is `key` or `value`. It fails if rows of `schema` cannot be spelt so.
    pub fn new(spelling: Spelling, topic: &str, part: &str, schema: &SchemaRef) -> Result<Self> {
        Ok(Self {
            spelling,
            topic: topic.into(),
            part: part.into(),
            fields: schema.fields().clone(),
            is_in_millis: false,
            schema: describe(spelling, part, schema.fields())?,
            id: None,
        })
    }

    /// Applies a sink's option `timestamp_unit`. Kafka Connect's own types hold only milliseconds,
    /// and no digits are dropped for their sake unless this asks for it.
    pub fn with_timestamp_unit(mut self, unit: Option<&str>) -> Result<Self> {
        let Some(unit) = unit else { return Ok(self) };
        match self.spelling {
            Spelling::Avro | Spelling::ConnectJson => {}
            Spelling::Raw => return Ok(self),
            Spelling::Json => {
                return Err(Code::BadOption.error(
                    "option \"timestamp_unit\" needs format = 'avro' or json_schema = true",
                ));
            }
        }
        if unit.eq_ignore_ascii_case("us") {
            return Ok(self);
        } else if !unit.eq_ignore_ascii_case("ms") {
            return Err(OptionList::invalid("timestamp_unit", unit, "one of ms, us"));
        }
        let mut fields = Vec::new();
        for field in &self.fields {
            let empty = in_millis(&new_empty_array(field.data_type()), false)?;
            fields.push(Field::new(field.name(), empty.data_type().clone(), true));
        }
        self.schema = describe(self.spelling, &self.part, &Fields::from(fields))?;
        self.is_in_millis = true;
        Ok(self)
    }

    /// A message's key or value for each row. Avro needs the `registry`.
    pub fn encode(
        &mut self,
        rows: &RecordBatch,
        registry: Option<&Registry>,
    ) -> Result<Vec<Vec<u8>>> {
        let encoded = match self.spelling {
            Spelling::Json => plain_json(rows),
            Spelling::ConnectJson => self.connect_json(rows),
            Spelling::Avro => {
                let id = self.registered_id(registry)?;
                self.avro(rows, id)
            }
            Spelling::Raw => raw::encode(&Showing::Plainly.batch(rows)?),
        };
        encoded.map_err(|error| error.at(format_args!("topic \"{}\"", self.topic)))
    }

    /// The columns, in the unit of time that the schema has.
    fn columns(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let convert = |(values, field): (&ArrayRef, &Arc<Field>)| {
            let values = Showing::Plainly.column(values)?;
            if !self.is_in_millis {
                return Ok(values);
            }
            // Two keys that differ only in their microseconds would become one.
            in_millis(&values, self.part == "key")
                .map_err(|error| error.at(format_args!("column \"{}\"", field.name())))
        };
        rows.columns().iter().zip(self.fields.iter()).map(convert).collect()
    }

    fn connect_json(&self, rows: &RecordBatch) -> Result<Vec<Vec<u8>>> {
        connect_json::encode(&self.schema, &self.fields, &self.columns(rows)?, rows.num_rows())
    }

    fn registered_id(&mut self, registry: Option<&Registry>) -> Result<u32> {
        if let Some(id) = self.id {
            return Ok(id);
        }
        let registry = registry
            .ok_or_else(|| Code::BadOption.error("option \"schema_registry\" is required"))?;
        let id = registry.register(&format!("{}-{}", self.topic, self.part), &self.schema)?;
        self.id = Some(id);
        Ok(id)
    }

    fn avro(&self, rows: &RecordBatch, id: u32) -> Result<Vec<Vec<u8>>> {
        let columns = self.columns(rows)?;
        let record = |row| {
            let mut bytes = [&[0], &id.to_be_bytes()[..]].concat();
            avro::write_row(&columns, row, &mut bytes).map(|()| bytes)
        };
        (0..rows.num_rows()).map(record).collect()
    }
}

/// The schema that goes with rows of `fields`, or else nothing.
fn describe(spelling: Spelling, part: &str, fields: &Fields) -> Result<String> {
    match spelling {
        Spelling::Json => Ok(String::new()),
        Spelling::ConnectJson => connect_json::schema_text(part, fields),
        Spelling::Avro => avro::schema_text(part, fields),
        Spelling::Raw => raw::check(fields).map(|()| String::new()),
    }
}

fn plain_json(rows: &RecordBatch) -> Result<Vec<Vec<u8>>> {
    let printers = rows.columns().iter().map(Printer::new).collect::<Result<Vec<_>>>()?;
    let object = |row| {
        let mut json = String::new();
        text::json_object(rows.schema_ref().fields(), &printers, row, &mut json)
            .map(|()| json.into_bytes())
    };
    (0..rows.num_rows()).map(object).collect()
}
