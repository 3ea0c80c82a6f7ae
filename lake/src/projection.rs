//! Which of a Parquet or ORC file's fields give which columns. A column that the file lacks has the
//! value that the listing gives it, or else is NULL.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::Fields;
use viewmill_change::{Column, Result};
use viewmill_format::{always_fits, find_name, fit};

use crate::field_ids::{FieldId, renamed};
use crate::{FILE_NAME, Object};

/// A column, and how files and listings know it.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub column: Column,
    pub id: Option<FieldId>,
    /// The name under which a listing has its value, which is the writer's present one.
    pub listed_name: String,
}

impl Wanted {
    pub fn new(column: Column, id: Option<FieldId>) -> Self {
        Self { listed_name: column.name.to_lowercase(), column, id }
    }

    /// Its one value in all of the object's rows, as an array of one.
    pub fn constant(&self, object: &Object) -> Option<ArrayRef> {
        match self.column.name == FILE_NAME {
            true => Some(Arc::new(StringArray::from(vec![object.uri.as_str()]))),
            false => object.value(&self.listed_name).or(object.value(&self.column.name)).cloned(),
        }
    }

    /// A constant as so many `rows` of the column.
    pub fn repeated(&self, value: &ArrayRef, rows: usize) -> Result<ArrayRef> {
        Ok(take(&self.fitted(value)?, &UInt32Array::from_value(0, rows), None)?)
    }

    fn fitted(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let column = &self.column;
        let ids = self.id.as_ref().map_or(&[][..], |id| &id.fields);
        let values =
            renamed(values, &column.data_type, ids).map_err(|error| column.blame(error))?;
        let (values, mut misfits) = fit(&values, column, &Default::default())?;
        misfits.extend(column.violations(&values));
        misfits.into_iter().next().map_or(Ok(values), |(_, error)| Err(error))
    }
}

enum Source {
    /// The file's field at this place.
    Field(usize),
    Constant(ArrayRef),
}

#[derive(Default)]
pub(crate) struct Projection {
    columns: Vec<(Wanted, Source)>,
    /// The places of the file's fields that must be read, in order.
    pub fields: Vec<usize>,
}

impl Projection {
    fn source(wanted: &Wanted, object: &Object, fields: &Fields) -> Result<Source> {
        if let Some(value) = wanted.constant(object) {
            return Ok(Source::Constant(value));
        }
        let place = match &wanted.id {
            Some(id) => id.find(fields)?,
            None => {
                let names = Vec::from_iter(fields.iter().map(|field| field.name()));
                find_name(&names, &wanted.column.name)?
            }
        };
        let lacking = || match object.fallbacks.iter().find(|(name, _)| *name == wanted.listed_name)
        {
            Some((_, value)) => Source::Constant(value.clone()),
            None => Source::Constant(new_null_array(&wanted.column.data_type, 1)),
        };
        Ok(place.map_or_else(lacking, Source::Field))
    }

    fn push(&mut self, wanted: &Wanted, source: Source) {
        if let Source::Field(at) = source
            && let Err(place) = self.fields.binary_search(&at)
        {
            self.fields.insert(place, at);
        }
        self.columns.push((wanted.clone(), source));
    }

    /// Adds a column of `object`, which has these `fields`.
    pub fn add(&mut self, wanted: &Wanted, object: &Object, fields: &Fields) -> Result<()> {
        self.push(wanted, Self::source(wanted, object, fields)?);
        Ok(())
    }

    /// Adds a column that nothing needs if one of its values could be bad, so that a query fails
    /// whichever columns it reads.
    pub fn add_check(&mut self, other: &Wanted, object: &Object, fields: &Fields) -> Result<()> {
        let column = &other.column;
        match Self::source(other, object, fields)? {
            Source::Constant(value) => drop(other.fitted(&value)?),
            Source::Field(at)
                if !column.has_rules()
                    && always_fits(fields[at].data_type(), &column.data_type) => {}
            source => self.push(other, source),
        }
        Ok(())
    }

    /// Each column that is read from a field, with that field's place.
    pub fn stored(&self) -> impl Iterator<Item = (&Column, usize)> {
        self.columns.iter().filter_map(|(wanted, source)| match source {
            Source::Field(at) => Some((&wanted.column, *at)),
            Source::Constant(_) => None,
        })
    }

    /// The columns, in the order in which they were added, from a batch of [`Self::fields`].
    pub fn columns(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let values = |(wanted, source): &(Wanted, Source)| match source {
            Source::Field(at) => {
                wanted.fitted(batch.column(self.fields.partition_point(|other| other < at)))
            }
            Source::Constant(value) => wanted.repeated(value, batch.num_rows()),
        };
        self.columns.iter().map(values).collect()
    }
}
