//! The fields of a file's records that are none of its table's columns. Where the columns were
//! inferred they become new ones, and in a load they are an error.

use std::collections::HashSet;

use viewmill_change::{Column, Result, text};

use crate::guess::{Guess, Guesses};
use crate::header::no_column;
use crate::meaning::Meaning;
use crate::tape::{Item, Object};
use crate::{Field, Matching, Reading, TextOptions};

pub(crate) struct OtherFields {
    /// In lower case.
    known: HashSet<String>,
    are_refused: bool,
    found: Guesses,
    options: TextOptions,
}

impl OtherFields {
    /// None if they are just passed over.
    pub fn new(fields: &[Field], reading: &Reading) -> Option<Self> {
        let known = fields.iter().map(|field| &field.name).chain(&reading.ignored);
        matches!(reading.matching, Matching::Inferred | Matching::Exact).then(|| Self {
            known: known.map(|name| name.to_lowercase()).collect(),
            are_refused: reading.matching == Matching::Exact,
            found: Guesses::default(),
            options: reading.text.clone(),
        })
    }

    /// Looks at a record that may have some. A new one counts once it has a value to show its type.
    pub fn look(&mut self, record: Object, meaning: Option<&Meaning>) -> Result<()> {
        for (name, item) in record.members() {
            if self.known.contains(name) || self.known.contains(&name.to_lowercase()) {
                continue;
            } else if self.are_refused {
                return Err(no_column(name, self.known.iter()));
            }
            let json = match item {
                Item::Json(json) => {
                    let meaning = meaning.map_or(&Meaning::Plain, |meaning| meaning.field(name));
                    meaning.respelt(json)?.unwrap_or(json.into())
                }
                Item::Text(_) | Item::Bytes(_) | Item::Count(..) => {
                    let mut json = String::new();
                    text::json_string(&item.text()?.unwrap_or_default(), &mut json);
                    json
                }
                _ => match item.text()? {
                    Some(number) => number.into(),
                    None => continue,
                },
            };
            let place = self.found.place(name)?;
            self.found.all[place].1.add_json(&json, 0, &self.options)?;
        }
        Ok(())
    }

    /// The columns that the records have called for since this was last asked.
    pub fn take_columns(&mut self) -> Vec<Column> {
        let column = |(name, guess): (String, Guess)| Column::new(name, guess.data_type());
        std::mem::take(&mut self.found).all.into_iter().map(column).collect()
    }
}
