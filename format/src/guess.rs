//! The narrowest type that keeps each of some values of CSV or JSON as it is written.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};
use serde_json::value::RawValue;
use viewmill_change::{Code, Result, types};

use crate::digits::{Digits, is_code};
use crate::header::named_twice;
use crate::members::{Members, cell};
use crate::{TextOptions, spelling};

/// The most columns in a table, or fields in a struct.
pub(crate) const MAX_COLUMNS: usize = 4096;
/// JSON nested deeper than this is kept as text.
const MAX_DEPTH: usize = 16;

#[derive(Clone, Default)]
pub(crate) enum Guess {
    #[default]
    Unknown,
    Text,
    Boolean,
    Numbers(Numbers),
    Times(DataType),
    List(Box<Guess>),
    Struct(Guesses),
    /// A schema gives it.
    Known(DataType),
}

/// What some numbers need.
#[derive(Clone, Copy, Default)]
pub(crate) struct Numbers {
    whole_digits: i64,
    places: i64,
    has_integer: bool,
    has_fraction: bool,
    /// One is `NaN` or an infinity, which are also words.
    has_word: bool,
    /// One is like `12E3`, which is also a code.
    has_code: bool,
    exceeds_bigint: bool,
    exceeds_double: bool,
}

impl Numbers {
    fn of(plain: &str, is_json: bool) -> Self {
        let Some(digits) = Digits::of(plain) else {
            return Self { has_word: true, ..Self::default() };
        };
        let unsigned = plain.trim_start_matches(['-', '+']);
        let has_integer = unsigned.bytes().all(|byte| byte.is_ascii_digit());
        let has_code = !is_json && !has_integer && !unsigned.contains(['.', '-', '+']);
        Self {
            whole_digits: digits.whole_digits(),
            places: digits.places(),
            has_integer,
            has_fraction: !has_integer && !has_code,
            has_word: false,
            has_code,
            exceeds_bigint: plain.parse::<i64>().is_err(),
            exceeds_double: !digits.fit_a_double(),
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            whole_digits: self.whole_digits.max(other.whole_digits),
            places: self.places.max(other.places),
            has_integer: self.has_integer || other.has_integer,
            has_fraction: self.has_fraction || other.has_fraction,
            has_word: self.has_word || other.has_word,
            has_code: self.has_code || other.has_code,
            exceeds_bigint: self.exceeds_bigint || other.exceeds_bigint,
            exceeds_double: self.exceeds_double || other.exceeds_double,
        }
    }

    fn data_type(self) -> DataType {
        let are_whole = !self.has_fraction && !self.has_word;
        if !self.has_fraction && (self.has_code || !self.has_integer) {
            DataType::Utf8
        } else if are_whole && !self.exceeds_bigint {
            DataType::Int64
        } else if !are_whole && !self.exceeds_double {
            DataType::Float64
        } else if !self.has_word && self.whole_digits + self.places <= types::MAX_DIGITS.into() {
            DataType::Decimal128(types::MAX_DIGITS, self.places as i8)
        } else {
            DataType::Utf8
        }
    }
}

impl Guess {
    /// For one field of CSV, with no spaces around it.
    pub fn of_field(text: &str, options: &TextOptions) -> Self {
        if text.is_empty() {
            return Self::Unknown;
        } else if let Some(data_type) = spelling::patterned_type(text, options) {
            return Self::Times(data_type);
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            return Self::Boolean;
        }
        let number = |decimal_comma| spelling::number(text, &DataType::Float64, decimal_comma);
        // A comma makes a number too, so that reading it asks for the option.
        let plain = number(options.decimal_comma).or_else(|| number(text.contains(',')));
        match plain.filter(|_| !text.contains(' ')) {
            Some(_) if is_code(text) => Self::Text,
            Some(plain) => Self::Numbers(Numbers::of(&plain, false)),
            None => Self::of_string(text),
        }
    }

    fn of_string(text: &str) -> Self {
        spelling::temporal_type(text).map_or(Self::Text, Self::Times)
    }

    /// Widens it to hold what `seen`, which is no array or struct, holds.
    pub fn add(&mut self, seen: Self) {
        let has_zone = |data_type: &DataType| matches!(data_type, DataType::Timestamp(_, Some(_)));
        *self = match (std::mem::take(self), seen) {
            (Self::Unknown, only) | (only, Self::Unknown) | (only @ Self::Known(_), _) => only,
            (Self::Boolean, Self::Boolean) => Self::Boolean,
            (Self::Numbers(known), Self::Numbers(seen)) => Self::Numbers(known.and(seen)),
            (Self::Times(known), Self::Times(seen)) if has_zone(&known) == has_zone(&seen) => {
                Self::Times(if known == DataType::Date32 { seen } else { known })
            }
            _ => Self::Text,
        };
    }

    pub fn add_json(&mut self, json: &str, depth: usize, options: &TextOptions) -> Result<()> {
        let first = json.as_bytes()[0];
        if matches!(self, Self::Unknown) && depth < MAX_DEPTH {
            match first {
                b'[' => *self = Self::List(Box::default()),
                b'{' => *self = Self::Struct(Guesses::default()),
                _ => {}
            }
        }
        match (&mut *self, first) {
            (Self::Text | Self::Known(_), _) => {}
            (Self::List(item), b'[') => {
                for value in serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default() {
                    item.add_json(value.get(), depth + 1, options)?;
                }
            }
            (Self::Struct(fields), b'{') => {
                if let Ok(members) = serde_json::from_str(json) {
                    fields.add_members(&members, depth + 1, options)?;
                }
            }
            (_, b'[' | b'{') => *self = Self::Text,
            _ => self.add(Self::of_json_scalar(json, options)),
        }
        Ok(())
    }

    fn of_json_scalar(json: &str, options: &TextOptions) -> Self {
        let Ok(Some(text)) = cell(json) else { return Self::Unknown };
        let is_string = json.starts_with('"');
        if options.null_text.as_deref() == Some(&text) {
            Self::Unknown
        } else if let Some(data_type) = spelling::patterned_type(&text, options) {
            Self::Times(data_type)
        } else if is_string && !["NaN", "Infinity", "-Infinity"].contains(&&*text) {
            Self::of_string(&text)
        } else if json == "true" || json == "false" {
            Self::Boolean
        } else {
            Self::Numbers(Numbers::of(&text, true))
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Numbers(numbers) => numbers.data_type(),
            Self::Times(data_type) | Self::Known(data_type) => data_type.clone(),
            Self::List(item) => types::list(item.data_type()),
            Self::Struct(fields) if !fields.all.is_empty() => {
                let field =
                    |(name, guess): &(String, Self)| Field::new(name, guess.data_type(), true);
                DataType::Struct(fields.all.iter().map(field).collect())
            }
            _ => DataType::Utf8,
        }
    }
}

/// The guesses for some fields, whose names are put in lower case, as SQL puts them.
#[derive(Clone, Default)]
pub(crate) struct Guesses {
    pub all: Vec<(String, Guess)>,
    places: HashMap<String, usize>,
}

impl Guesses {
    pub fn has(&self, name: &str) -> bool {
        self.places.contains_key(&name.to_lowercase())
    }

    /// Where the field is in `all`, to which it is added if need be.
    pub fn place(&mut self, name: &str) -> Result<usize> {
        let name = name.to_lowercase();
        if let Some(place) = self.places.get(&name) {
            return Ok(*place);
        }
        check_width(self.all.len() + 1)?;
        self.places.insert(name.clone(), self.all.len());
        self.all.push((name, Guess::Unknown));
        Ok(self.all.len() - 1)
    }

    pub fn add_members(
        &mut self,
        members: &Members,
        depth: usize,
        options: &TextOptions,
    ) -> Result<()> {
        let mut spellings = HashMap::new();
        for (name, value) in &members.0 {
            let place = self.place(name)?;
            if let Some(other) = spellings.insert(place, name).filter(|other| *other != name) {
                return Err(named_twice(other, name));
            }
            self.all[place].1.add_json(value.get(), depth, options)?;
        }
        Ok(())
    }
}

/// Fails if that is too many inferred columns.
pub fn check_width(columns: usize) -> Result<()> {
    if columns <= MAX_COLUMNS {
        return Ok(());
    }
    let message = format!("there are over {MAX_COLUMNS} different fields");
    Err(Code::Limit.error(message).with_hint("declare the columns"))
}
