//! The records of an Avro file as columns.

use viewmill_change::{Column, Result};

use crate::avro::Container;
use crate::header::{Matched, match_fields};
use crate::objects::Objects;
use crate::parser::Parser;
use crate::shapes::{always_fits, check_shape};
use crate::{Codec, Field, Habits, Input, Matching, Reading, Records};

pub(crate) struct AvroFile {
    container: Container,
    parser: Parser,
    objects: Objects,
    /// Each record's JSON stands for its bytes, where those are wanted.
    keeps_bytes: bool,
    rows: u64,
}

impl AvroFile {
    /// Also gives the names of the file's fields, and how they match.
    pub fn open(
        input: &Input,
        mut fields: Vec<Field>,
        reading: &Reading,
    ) -> Result<(Self, Vec<String>, Matched)> {
        let container = Container::open(input.bytes())?;
        let columns = container.schema.columns()?;
        let names = container.schema.names();
        let mut matched = Matched::default();
        let mut reading = reading.clone();
        if !reading.debezium {
            matched = match_fields(&fields, &names, reading.matching, &reading.ignored)?;
            // The header has settled what becomes of other fields.
            reading.matching = Matching::Declared;
        }
        for (field, place) in fields.iter_mut().zip(&matched.places) {
            let Some(given) = place.map(|at| &columns[at].data_type) else { continue };
            let column = Column::new(&field.name, field.data_type.clone());
            matched.warnings.extend(check_shape(given, &column, Matching::Declared)?);
            field.unused &= always_fits(given, &field.data_type);
        }
        let file = Self {
            container,
            parser: Parser::new(&fields, &reading),
            objects: Objects::new(&fields, &reading),
            keeps_bytes: reading.may_skip() || reading.debezium,
            rows: 0,
        };
        Ok((file, names, matched))
    }
}

impl Codec for AvroFile {
    fn habits(&mut self) -> Option<&mut Habits> {
        Some(&mut self.objects.habits)
    }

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
