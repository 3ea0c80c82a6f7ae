//! The columns of PostgreSQL's catalog, as `tables.txt` lists them.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use viewmill_change::{Result, cast, types};
use viewmill_plan::catalog::spread;
use viewmill_sql::postgres::Type;
use viewmill_sql::{Guise, Rows};

pub(in crate::query) struct Declared {
    pub schema: &'static str,
    pub name: &'static str,
    pub oid: i64,
    pub columns: SchemaRef,
    /// The one value of each column that a listing leaves out.
    usual: Vec<ArrayRef>,
}

pub(in crate::query) static DECLARED: LazyLock<Vec<Declared>> = LazyLock::new(|| {
    let paragraphs = include_str!("tables.txt").split("\n\n").skip(1);
    paragraphs.map(|text| Declared::read(text).expect("the file is well formed")).collect()
});

fn field(name: &str, written: &str) -> Option<Field> {
    let (element, is_array) = written.strip_suffix("[]").map_or((written, false), |it| (it, true));
    let (data_type, guise) = match (element, Guise::named(element)) {
        ("oidvector", _) => (types::list(DataType::Int64), Some(Guise::Vector)),
        (_, guise @ Some(Guise::Vector)) => (types::list(DataType::Int16), guise),
        (_, guise @ Some(Guise::Char | Guise::Name)) => (DataType::Utf8, guise),
        (_, guise @ Some(_)) => (DataType::Int64, guise),
        (_, None) => (Type::named(element)?.data_type(), None),
    };
    let field = Field::new(name, if is_array { types::list(data_type) } else { data_type }, true);
    Some(guise.into_iter().fold(field, |field, guise| guise.marked(field)))
}

impl Declared {
    fn read(text: &'static str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let ((schema, name), oid) = (words.next()?.split_once('.')?, words.next()?.parse().ok()?);
        let (mut fields, mut usual) = (Vec::new(), Vec::new());
        for word in words {
            let (word, value) =
                word.split_once('=').map_or((word, None), |(word, it)| (word, Some(it)));
            let (name, written) = word.split_once(':')?;
            let field = field(name, written)?;
            usual.push(
                cast(&(Arc::new(StringArray::from(vec![value])) as ArrayRef), field.data_type())
                    .ok()?,
            );
            fields.push(field);
        }
        Some(Self { schema, name, oid, columns: Schema::new(fields).into(), usual })
    }

    pub fn named(schema: &str, name: &str) -> Option<&'static Self> {
        DECLARED.iter().find(|table| (table.schema, table.name) == (schema, name))
    }

    /// `given`, which has some of its columns, with all of them in their order and types.
    pub fn completed(&self, given: &Rows) -> Result<Rows> {
        let [rows] = given.batches() else {
            return Ok(Rows::new(self.columns.clone(), Vec::new()));
        };
        let column =
            |(field, usual): (&Arc<Field>, &ArrayRef)| match rows.column_by_name(field.name()) {
                Some(values) => cast(values, field.data_type()),
                None => spread(usual, rows.num_rows()),
            };
        let columns =
            self.columns.fields().iter().zip(&self.usual).map(column).collect::<Result<_>>()?;
        Ok(Rows::new(
            self.columns.clone(),
            vec![RecordBatch::try_new(self.columns.clone(), columns)?],
        ))
    }

    /// `given` as it is, and after that the columns that it lacks.
    pub fn appended_to(&self, given: &Rows) -> Result<Rows> {
        let rows = &given.batches()[0];
        let (mut fields, mut columns) = (rows.schema().fields().to_vec(), rows.columns().to_vec());
        for (field, usual) in self.columns.fields().iter().zip(&self.usual) {
            if rows.column_by_name(field.name()).is_none() {
                fields.push(field.clone());
                columns.push(spread(usual, rows.num_rows())?);
            }
        }
        let rows = RecordBatch::try_new(Schema::new(fields).into(), columns)?;
        Ok(Rows::new(rows.schema(), vec![rows]))
    }
}
