//! Debezium's events in a format that has columns, such as Parquet. Each is written out as JSON, so
//! that it follows the same rules as any other event.

use arrow::array::{Array, AsArray};
use viewmill_change::Result;
use viewmill_change::text::Printer;

use crate::objects::Objects;
use crate::parser::Parser;
use crate::{Codec, Field, Habits, Matching, Reading, Records};

pub(crate) struct Events {
    pub codec: Box<dyn Codec>,
    pub parser: Parser,
    pub objects: Objects,
}

impl Events {
    const NAMES: [&str; 4] = ["op", "after", "before", "source"];

    /// What the codec is to be asked for.
    pub fn fields() -> Vec<Field> {
        Self::NAMES.map(|name| Field::of_envelope(name, Self::NAMES[..2].contains(&name))).into()
    }

    /// How the codec is to read those.
    pub fn reading(reading: &Reading) -> Reading {
        Reading { matching: Matching::Declared, ..reading.clone() }
    }
}

impl Codec for Events {
    fn read(&mut self, limit: usize) -> Result<Records> {
        let Records { columns, places, faults, .. } = self.codec.read(limit)?;
        let given = Self::NAMES
            .into_iter()
            .zip(&columns)
            .filter_map(|(name, values)| Some((name, values.as_ref()?)));
        let given = given
            .map(|(name, values)| Ok((name, values, Printer::new(values)?)))
            .collect::<Result<Vec<_>>>()?;
        let mut faults = faults.into_iter().peekable();
        for (row, place) in places.into_iter().enumerate() {
            let mut json = String::new();
            for (name, values, printer) in &given {
                json.extend([if json.is_empty() { "{\"" } else { ",\"" }, name, "\":"]);
                match values
                    .as_string_opt::<i32>()
                    .filter(|texts| *name != "op" && texts.is_valid(row))
                {
                    Some(texts) => json.push_str(texts.value(row)),
                    None => printer.json(row, &mut json)?,
                }
            }
            json.push('}');
            let record = match faults.next_if(|(bad, _)| *bad == row) {
                Some((_, error)) => Err(error),
                None => self.parser.json(json.as_bytes(), true),
            };
            self.objects.add(place, record);
            self.objects.keep(json.as_bytes());
        }
        self.objects.finish()
    }

    fn lines(&self) -> Option<u64> {
        self.codec.lines()
    }

    fn holds_back(&self) -> bool {
        self.codec.holds_back()
    }

    fn habits(&mut self) -> Option<&mut Habits> {
        Some(&mut self.objects.habits)
    }
}
