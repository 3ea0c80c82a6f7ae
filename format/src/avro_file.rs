//! The records of an Avro file as columns.

use std::fs::File;

use viewmill_change::Result;

use crate::avro::Container;
use crate::decode::locate;
use crate::objects::Objects;
use crate::parser::Parser;
use crate::{Codec, Field, Reading, Records};

pub(crate) struct AvroFile {
    container: Container,
    parser: Parser,
    objects: Objects,
    /// Each record's JSON stands for its bytes, where those are wanted.
    keeps_bytes: bool,
    rows: u64,
}

impl AvroFile {
    pub fn open(file: File, fields: &[Field], reading: &Reading) -> Result<Self> {
        let container = Container::open(file)?;
        let names =
            Vec::from_iter(container.schema.columns()?.into_iter().map(|column| column.name));
        if !reading.debezium {
            fields.iter().try_for_each(|field| locate(field, &names).map(drop))?;
        }
        Ok(Self {
            container,
            parser: Parser::new(fields, reading),
            objects: Objects::new(fields, reading),
            keeps_bytes: reading.skips_bad || reading.debezium,
            rows: 0,
        })
    }
}

impl Codec for AvroFile {
    fn read(&mut self, limit: usize) -> Result<Records> {
        let mut json = String::new();
        while self.objects.has_room(limit) {
            let has_record = self.container.next(|schema, input| {
                if self.keeps_bytes {
                    let mut again = *input;
                    schema.read(&mut again, &mut json)?;
                    self.objects.keep(json.as_bytes());
                }
                self.rows += 1;
                self.objects.add(self.rows, Ok(self.parser.avro(schema, input)?));
                Ok(())
            })?;
            if !has_record {
                break;
            }
        }
        self.objects.finish()
    }
}
