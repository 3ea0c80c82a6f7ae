//! CSV, JSON and Avro objects, which go through the same decoders as a file source's.

use std::fs::File;
use std::io::{Seek, Write};

use arrow::array::new_null_array;
use viewmill_change::{BATCH_ROWS, ChangeBatch, Code, Column, Envelope, Result};
use viewmill_format::{Decoder, Format, Inference, Part, Reading};

use crate::Object;
use crate::align::check_names;
use crate::settings::Settings;
use crate::stores::version;

const REQUEST_BYTES: u64 = 16 << 20;

/// The object as a file, which is a temporary one unless it is local.
pub(crate) struct RecordFile<'a> {
    object: &'a Object,
    file: File,
    format: Format,
    settings: &'a Settings,
}

impl<'a> RecordFile<'a> {
    pub fn open(object: &'a Object, format: Format, settings: &'a Settings) -> Result<Self> {
        let mut file =
            if object.place.is_local() { File::open(&object.uri)? } else { tempfile::tempfile()? };
        for start in
            (0..object.size).step_by(REQUEST_BYTES as usize).filter(|_| !object.place.is_local())
        {
            file.write_all(
                &object.get(Vec::from_iter(Some(start..object.size.min(start + REQUEST_BYTES))))?
                    [0],
            )?;
        }
        Ok(Self { object, file, format, settings })
    }

    fn rewound(&self) -> Result<File> {
        (&self.file).rewind().and_then(|()| self.file.try_clone()).map_err(Into::into)
    }

    pub fn sample(&self, inference: &mut Inference) -> Result<()> {
        inference.sample(self.rewound()?, &self.object.uri, self.format, &self.settings.text)
    }

    fn decoder(
        &self,
        columns: &[Column],
        wanted: &[Column],
        are_inferred: bool,
    ) -> Result<(Decoder, Vec<Column>)> {
        // Whether a record is passed over must not depend on which columns a query reads.
        let skips_bad = self.settings.max_bad_records > 0;
        let used =
            Vec::from_iter(columns.iter().map(|column| skips_bad || wanted.contains(column)));
        let reading = Reading {
            format: self.format,
            text: self.settings.text.clone(),
            envelope: Envelope::Append,
            debezium: false,
            op_column: None,
            columns: columns.to_vec(),
            envelope_place: columns.len(),
            key: Vec::new(),
            inferred: are_inferred,
            skips_bad: false,
            fence: Default::default(),
            metadata: Vec::new(),
        };
        let part = Part { bytes: Box::new(self.rewound()?), lines_before: None, may_grow: false };
        Ok((
            Decoder::open(self.rewound()?, part, self.object.uri.clone(), &reading, &used)?,
            reading.columns,
        ))
    }

    /// Gives `emit` the `wanted` ones of the table's `columns`, until it says that it has enough.
    pub fn read(
        &self,
        columns: &[Column],
        wanted: &[Column],
        are_inferred: bool,
        emit: &mut dyn FnMut(ChangeBatch) -> Result<bool>,
    ) -> Result<()> {
        let (mut decoder, decoded) = match self.decoder(columns, wanted, are_inferred) {
            Err(error) if error.is(Code::UndefinedColumn) => {
                let mut inference = Inference::default();
                self.sample(&mut inference)?;
                let names =
                    Vec::from_iter(inference.columns().into_iter().map(|column| column.name));
                check_names(&names, columns, are_inferred)
                    .map_err(|other| if are_inferred { other } else { error })?;
                let present = columns
                    .iter()
                    .filter(|column| Column::position(&names, &column.name).is_some());
                self.decoder(&Vec::from_iter(present.cloned()), wanted, are_inferred)?
            }
            opened => opened?,
        };
        let mut allowed = self.settings.max_bad_records;
        while let Some(batch) = decoder.read(BATCH_ROWS)? {
            if let Some(record) = batch.rejected.get(allowed) {
                let hint = record.cause.hint().unwrap_or(
                    "max_bad_records lets a number of each file's bad records be passed over",
                );
                return Err(record.cause.clone().with_hint(hint));
            }
            allowed -= batch.rejected.len();
            let values = |column: &Column| match decoded.iter().position(|other| other == column) {
                Some(at) => batch.changes.columns()[at].clone(),
                None => new_null_array(&column.data_type, batch.changes.len()),
            };
            if !emit(batch.changes.with_columns(wanted.iter().map(values).collect()))? {
                return Ok(());
            }
        }
        // A local file is read where it is, and could be written meanwhile.
        match self.object.place.is_local()
            && self.object.place.head()?.is_some_and(|now| version(&now) != self.object.version)
        {
            true => Err(self.object.changed()),
            false => Ok(()),
        }
    }
}
