//! Notices where the type that is inferred for a column of CSV may not be what its writer meant.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use viewmill_change::{Error, text};

use crate::digits::{doubtful_point, may_part_thousands};
use crate::guess::Guess;

/// What the spelling of a CSV column's values suggests, beside their type.
#[derive(Default)]
pub(crate) struct Spellings {
    typed: usize,
    words: usize,
    first_word: Option<(u64, String)>,
    /// The spelling of each number that has a point, by its value.
    pointed: HashMap<u64, String>,
    two_spellings: Option<(String, String)>,
    /// A number with a point that cannot be one between thousands has been seen.
    has_decimal_point: bool,
}

impl Spellings {
    pub fn note(&mut self, text: &str, seen: &Guess, line: u64) {
        match seen {
            Guess::Unknown => {}
            Guess::Text => {
                self.words += 1;
                self.first_word.get_or_insert_with(|| (line, text.into()));
            }
            _ => self.typed += 1,
        }
        if let (Guess::Numbers(_), Ok(value)) = (seen, text.parse::<f64>())
            && let Some(is_doubtful) = may_part_thousands(text)
        {
            self.has_decimal_point |= !is_doubtful;
            let known = self.pointed.entry(value.to_bits()).or_insert_with(|| text.into());
            if known != text {
                self.two_spellings.get_or_insert((known.clone(), text.into()));
            }
        }
    }

    pub fn warning(&self, file: &str, column: &str, guess: &Guess) -> Option<String> {
        if let Some((line, word)) = self.first_word.as_ref().filter(|_| self.typed > self.words) {
            let word = text::shortened(format!("{word:?}"));
            return Some(format!(
                "{file}:{line}: column \"{column}\" is taken as TEXT because of {word}\n\
                 hint: set null_text if that stands for NULL, or declare the columns"
            ));
        }
        let (one, other) = self.two_spellings.as_ref()?;
        (guess.data_type() == DataType::Float64).then(|| {
            format!(
                "{file}: column \"{column}\" is taken as DOUBLE, so {one} and {other} are equal\n\
                 hint: declare the columns if they differ, as versions do"
            )
        })
    }

    /// In a file with semicolons, `12.500` is as likely twelve thousand five hundred.
    pub fn doubt(&self, file: &str, column: &str, guess: &Guess) -> Option<Error> {
        let example = self.pointed.values().min()?;
        (!self.has_decimal_point && guess.data_type().is_numeric())
            .then(|| doubtful_point(column, example).at(file))
    }
}
