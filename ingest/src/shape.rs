//! From what `CREATE TABLE` says of the rows to how their records are read.

use viewmill_change::{Code, Column, Envelope, OptionList, Result};
use viewmill_format::{DIFF_FIELD, EPOCH_FIELD, Format, OP_FIELD, Reading, TextOptions};

pub struct Shape<'a> {
    /// None are inferred.
    pub columns: Vec<Column>,
    pub primary_key: &'a [String],
    pub envelope: Envelope,
    pub retains: bool,
    /// The source will be followed, so its records may be yet to come.
    pub may_grow: bool,
}

/// The options that every source has.
pub(crate) struct Decoding {
    pub format: Option<Format>,
    pub text: TextOptions,
    pub skips_bad: Option<bool>,
    op_column: Option<String>,
}

impl Decoding {
    pub fn take(options: &mut OptionList, shape: &Shape) -> Result<Self> {
        let (format, text) = (Format::take(options)?, TextOptions::take(options)?);
        let skips_bad = options.choice("on_error", &[("stop", false), ("skip", true)])?;
        let op_column = options.text("op_column").map(|name| name.to_lowercase());
        if op_column.is_some() && shape.envelope != Envelope::Upsert {
            return Err(Code::BadOption.error("option \"op_column\" needs the upsert envelope"));
        }
        Ok(Self { format, text, skips_bad, op_column })
    }

    /// `infer` is called if no columns were declared.
    pub fn reading(self, format: Format, shape: Shape, infer: impl FnOnce(&TextOptions) -> Result<Vec<Column>>) -> Result<Reading> {
        let Self { text, skips_bad, op_column, .. } = self;
        text.check(format)?;
        let (inferred, mut columns) = (shape.columns.is_empty(), shape.columns);
        if inferred {
            columns = infer(&text)?;
            if let Some(last) = columns.last_mut().filter(|_| shape.envelope == Envelope::Diff && !text.has_header()) {
                last.name = DIFF_FIELD.into();
            }
        }
        let own = match shape.envelope {
            Envelope::Append => None,
            Envelope::Diff => Some(DIFF_FIELD),
            Envelope::Upsert => Some(op_column.as_deref().unwrap_or(OP_FIELD)).filter(|_| inferred),
        };
        columns
            .retain(|column| !(inferred && own == Some(DIFF_FIELD) && column.name == EPOCH_FIELD));
        let envelope_place =
            columns.iter().position(|column| Some(&*column.name) == own).unwrap_or(columns.len());
        columns.retain(|column| Some(&*column.name) != own);
        if columns.is_empty() {
            return Err(Code::BadData.error("no columns were found")
                .with_hint("declare them"));
        }
        let key = Column::make_key(&mut columns, shape.primary_key)?;
        Ok(Reading {
            format,
            text,
            envelope: shape.envelope,
            op_column,
            columns,
            envelope_place,
            key,
            inferred,
            skips_bad: skips_bad.unwrap_or(false),
        })
    }
}
