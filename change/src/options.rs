//! A statement's `WITH (name = value, ...)` list. Whoever knows an option takes it out, and one
//! that nobody took is an error, so none is dropped in silence.

use std::time::Duration;

use crate::{Code, Error, Result, nearest};

/// The options that have not been taken yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OptionList {
    given: Vec<(String, String)>,
    asked: Vec<&'static str>,
}

impl OptionList {
    /// Sets an option, and says whether it was set already.
    pub fn set(&mut self, name: String, value: String) -> bool {
        let before = self.given.len();
        self.given.retain(|(other, _)| *other != name);
        self.given.push((name, value));
        self.given.len() == before
    }

    pub fn iter(&self) -> impl Iterator<Item = &(String, String)> {
        self.given.iter()
    }

    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.asked.push(name);
        let index = self.given.iter().position(|(given, _)| given == name)?;
        Some(self.given.remove(index).1)
    }

    pub fn required(&mut self, name: &'static str) -> Result<String> {
        self.text(name).ok_or_else(|| self.missing(name))
    }

    /// The error for a needed option that is absent, or only misspelt.
    pub fn missing(&self, name: &str) -> Error {
        match nearest(name, self.given.iter().map(|(given, _)| given)) {
            Some(given) => unknown(given).suggesting(given, [name]),
            None => Code::BadOption.error(format!("option \"{name}\" is required")),
        }
    }

    /// An option whose value is one of a few words.
    pub fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        words: &[(&str, T)],
    ) -> Result<Option<T>> {
        let Some(value) = self.text(name) else {
            return Ok(None);
        };
        match words.iter().find(|(word, _)| word.eq_ignore_ascii_case(&value)) {
            Some((_, choice)) => Ok(Some(*choice)),
            None => {
                let words: Vec<&str> = words.iter().map(|(word, _)| *word).collect();
                Err(Self::invalid(name, &value, &format!("one of {}", words.join(", "))))
            }
        }
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.choice(name, &[("true", true), ("false", false)])
    }

    pub fn count(&mut self, name: &'static str) -> Result<Option<usize>> {
        let parse = |v: String| v.parse().map_err(|_| Self::invalid(name, &v, "a whole number"));
        self.text(name).map(parse).transpose()
    }

    pub fn duration(&mut self, name: &'static str) -> Result<Option<Duration>> {
        let parse = |v: String| duration(&v).ok_or_else(|| Self::invalid(name, &v, "a time such as '500ms' or '30s'"));
        self.text(name).map(parse).transpose()
    }

    /// The error for a value that the option cannot have.
    pub fn invalid(name: &str, value: &str, wanted: &str) -> Error {
        let message = format!("option \"{name}\" does not support the value '{value}'");
        Code::BadOption.error(message).with_hint(format!("it takes {wanted}"))
    }

    /// Fails if an option is left.
    pub fn finish(self) -> Result<()> {
        let Some((name, _)) = self.given.first() else {
            return Ok(());
        };
        let hint = format!("the options here are {}", self.asked.join(", "));
        Err(unknown(name).with_hint(hint).suggesting(name, &self.asked))
    }
}

fn unknown(name: &str) -> Error {
    Code::BadOption.error(format!("unknown option \"{name}\""))
}

/// A length of time as PostgreSQL writes it. With no unit, it is in milliseconds.
pub fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("", 0.001), ("ms", 0.001), ("s", 1.0), ("min", 60.0), ("h", 3600.0), ("d", 86400.0)];
    let (_, seconds) = units.into_iter().find(|(name, _)| *name == unit)?;
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()
}

