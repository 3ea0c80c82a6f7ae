//! From what `CREATE TABLE` says of the rows to how their records are read.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use viewmill_change::event_time::EventTime;
use viewmill_change::{Code, Column, Envelope, OptionList, Result, cbor};
use viewmill_format::{
    DIFF_FIELD, EPOCH_FIELD, Fence, Format, Matching, Metadata, OP_FIELD, Reading, TextOptions,
};

use crate::Marks;
use crate::watermark::shared_lateness;

const LAYOUT_MARK: &str = "layout";

pub struct Shape<'a> {
    /// None are inferred.
    pub columns: Vec<Column>,
    pub primary_key: &'a [String],
    pub envelope: Envelope,
    pub debezium: bool,
    pub retains: bool,
    pub event_time: Option<EventTime>,
    /// The source will be followed, so its records may be yet to come.
    pub may_grow: bool,
    /// Empty for a new source. With any, making it looks at nothing outside.
    pub marks: &'a Marks,
    pub fence: Fence,
    /// The name of each metadata column, and the key that it is filled from.
    pub metadata: &'a [(String, String)],
    /// The table's name, for warnings.
    pub table: &'a str,
}

/// What was settled when the source was new.
#[derive(Serialize, Deserialize)]
struct Layout {
    format: Format,
    /// None is after the last column.
    envelope_place: Option<usize>,
    inferred: bool,
}

/// The options that every source has.
pub(crate) struct Decoding {
    pub format: Option<Format>,
    pub text: TextOptions,
    skips_bad: bool,
    op_column: Option<String>,
    layout: Option<Layout>,
}

impl Decoding {
    pub fn take(options: &mut OptionList, shape: &Shape) -> Result<Self> {
        let (format, text) = (Format::take(options)?, TextOptions::take(options)?);
        let skips_bad =
            options.choice("on_error", &[("stop", false), ("skip", true)])?.unwrap_or(false);
        let op_column = options.text("op_column").map(|name| name.to_lowercase());
        if op_column.is_some() && (shape.envelope != Envelope::Upsert || shape.debezium) {
            return Err(Code::BadOption.error("option \"op_column\" needs the upsert envelope"));
        }
        let layout = shape.marks.get(LAYOUT_MARK).map(|mark| cbor::decode(mark)).transpose()?;
        Ok(Self { format, text, skips_bad, op_column, layout })
    }

    /// The format, unless it is yet to be found from the files.
    pub fn known_format(&self) -> Option<Format> {
        self.layout.as_ref().map(|layout| layout.format).or(self.format)
    }

    /// `infer` is called if no columns were declared. The marks are the source's first.
    pub fn reading(
        self,
        format: Format,
        shape: Shape,
        infer: impl FnOnce(&TextOptions) -> Result<Vec<Column>>,
    ) -> Result<(Reading, Marks)> {
        let Self { text, skips_bad, op_column, layout, .. } = self;
        text.check(format)?;
        let (inferred, mut columns) = (shape.columns.is_empty(), shape.columns);
        if inferred {
            columns = infer(&text)?;
            if let Some(last) = columns
                .last_mut()
                .filter(|_| shape.envelope == Envelope::Diff && !text.has_header())
            {
                last.name = DIFF_FIELD.into();
            }
            if shape.debezium {
                columns = match columns
                    .iter()
                    .find(|column| column.name == "after")
                    .map(|column| &column.data_type)
                {
                    Some(DataType::Struct(fields)) => fields
                        .iter()
                        .map(|field| Column::new(field.name(), field.data_type().clone()))
                        .collect(),
                    _ => {
                        return Err(Code::BadData
                            .error("no event with columns in its \"after\" was found")
                            .with_hint("declare the columns"));
                    }
                };
            }
        }
        let own = match shape.envelope {
            Envelope::Append => None,
            Envelope::Diff => Some(DIFF_FIELD),
            Envelope::Upsert => Some(op_column.as_deref().unwrap_or(OP_FIELD))
                .filter(|_| inferred && !shape.debezium),
        };
        columns
            .retain(|column| !(inferred && own == Some(DIFF_FIELD) && column.name == EPOCH_FIELD));
        let envelope_place = columns
            .iter()
            .position(|column| Some(&*column.name) == own)
            .filter(|place| place + 1 < columns.len());
        columns.retain(|column| Some(&*column.name) != own);
        if columns.is_empty() {
            return Err(Code::BadData.error("no columns were found").with_hint("declare them"));
        }
        text.check_names(&columns)?;
        let mut metadata = Vec::new();
        for (name, key) in shape.metadata {
            let Some(at) = columns.iter().position(|column| column.name == *name) else {
                let message =
                    format!("column \"{name}\" is the envelope's, so it cannot be metadata");
                return Err(Code::BadStatement.error(message));
            };
            metadata.push((at, Metadata::parse(key, &columns[at], shape.debezium)?));
        }
        let layout = layout.unwrap_or(Layout { format, envelope_place, inferred });
        let reading = Reading {
            format,
            text,
            envelope: shape.envelope,
            debezium: shape.debezium,
            op_column,
            key: Column::make_key(&mut columns, shape.primary_key)?,
            envelope_place: layout.envelope_place.unwrap_or(columns.len()),
            columns,
            matching: if layout.inferred { Matching::Inferred } else { Matching::Declared },
            ignored: Vec::from_iter((shape.envelope == Envelope::Diff).then(|| EPOCH_FIELD.into())),
            defaulted: Vec::new(),
            skips_bad,
            metadata,
            fence: shape.fence,
            lateness: shape.event_time.map(shared_lateness),
        };
        Ok((reading, [(LAYOUT_MARK.into(), cbor::encode(&layout)?.into())].into()))
    }
}
