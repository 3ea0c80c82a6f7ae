//! A session's settings: Viewmill's own, and those of PostgreSQL that drivers set or ask for.

use std::collections::BTreeMap;
use std::time::Duration;

use viewmill_change::{Code, OptionList, Result, duration, text};

/// Each setting's values, with the default first.
const SETTINGS: [(&str, &[&str], Takes); 27] = [
    ("application_name", &[""], Takes::Any),
    ("array_nulls", &["allow", "error"], Takes::Listed),
    ("bytea_output", &["hex"], Takes::Listed),
    ("cache", &["on", "off"], Takes::Listed),
    ("client_encoding", &["UTF8", "UTF-8", "UNICODE"], Takes::Spellings),
    ("client_min_messages", &["notice", "warning", "error"], Takes::Listed),
    ("datestyle", &["ISO, MDY", "ISO"], Takes::Spellings),
    ("default_table_access_method", &["heap"], Takes::Listed),
    ("default_transaction_isolation", &["read committed"], Takes::Listed),
    ("default_transaction_read_only", &["off", "on"], Takes::Listed),
    ("extra_float_digits", &["1", "2", "3"], Takes::Listed),
    ("freshness", &["source", "epoch"], Takes::Listed),
    ("idle_in_transaction_session_timeout", &["0"], Takes::Listed),
    ("integer_datetimes", &["on"], Takes::Listed),
    ("intervalstyle", &["postgres"], Takes::Listed),
    ("lock_timeout", &["0"], Takes::Listed),
    ("max_identifier_length", &["255"], Takes::Listed),
    ("max_index_keys", &["32"], Takes::Listed),
    ("maximum_bytes", &["0"], Takes::Size),
    ("rewrite", &["on", "off"], Takes::Listed),
    ("server_encoding", &["UTF8"], Takes::Listed),
    ("server_version", &["15.0"], Takes::Listed),
    ("server_version_num", &["150000"], Takes::Listed),
    ("standard_conforming_strings", &["on"], Takes::Listed),
    ("statement_timeout", &["0"], Takes::Duration),
    ("timezone", &["UTC", "Etc/UTC", "GMT"], Takes::Spellings),
    ("transaction_isolation", &["read committed"], Takes::Listed),
];

#[derive(Clone, Copy)]
enum Takes {
    Listed,
    /// Any that is listed, and they all mean the first.
    Spellings,
    Duration,
    Size,
    Any,
}

#[derive(Default)]
pub(crate) struct Settings {
    set: BTreeMap<&'static str, String>,
    /// What `RESET` goes back to, where that is not the default.
    initial: BTreeMap<&'static str, String>,
}

fn find(name: &str) -> Result<(&'static str, &'static [&'static str], Takes)> {
    let unknown = || {
        Code::BadOption
            .error(format!("unknown setting \"{name}\""))
            .suggesting(name, SETTINGS.map(|(known, ..)| known))
    };
    SETTINGS.into_iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)).ok_or_else(unknown)
}

impl Settings {
    pub fn get(&self, name: &str) -> Result<&str> {
        match self.set.get(name) {
            Some(value) => Ok(value),
            None => find(name)
                .map(|(name, values, _)| self.set.get(name).map_or(values[0], String::as_str)),
        }
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.get(name).is_ok_and(|own| own == value)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, values, takes) = find(name)?;
        let switch = [("true", "on"), ("false", "off")]
            .into_iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(value));
        let listed = values
            .iter()
            .find(|listed| listed.eq_ignore_ascii_case(switch.map_or(value, |(_, word)| word)));
        let value = match (takes, listed) {
            (Takes::Any, _) => text::shortened(value.into()),
            (Takes::Duration, _) if duration(value).is_some() => value.into(),
            (Takes::Duration, _) => {
                return Err(OptionList::invalid(
                    name,
                    value,
                    "a time such as '30s' or '5min', or 0 for none",
                ));
            }
            (Takes::Size, _) => value
                .parse::<bytesize::ByteSize>()
                .map_err(|_| {
                    OptionList::invalid(
                        name,
                        value,
                        "a number of bytes such as 1000000 or '1GiB', or 0 for no limit",
                    )
                })?
                .0
                .to_string(),
            (Takes::Listed, Some(listed)) => listed.to_string(),
            (Takes::Spellings, Some(_)) => values[0].into(),
            (_, None) => {
                return Err(OptionList::invalid(
                    name,
                    value,
                    &format!("one of {}", values.join(", ")),
                ));
            }
        };
        self.set.insert(name, value);
        Ok(())
    }

    /// Makes the present values those that `RESET` goes back to.
    pub fn keep(&mut self) {
        self.initial = self.set.clone();
    }

    pub fn reset(&mut self, name: Option<&str>) -> Result<()> {
        let name = name.map(find).transpose()?.map(|(name, ..)| name);
        self.set.retain(|other, _| name.is_some_and(|name| name != *other));
        for (name, value) in &self.initial {
            self.set.entry(name).or_insert(value.clone());
        }
        Ok(())
    }

    pub fn maximum_bytes(&self) -> Option<u64> {
        self.set.get("maximum_bytes")?.parse().ok().filter(|bytes| *bytes > 0)
    }

    pub fn timeout(&self) -> Option<Duration> {
        duration(self.set.get("statement_timeout")?).filter(|timeout| !timeout.is_zero())
    }
}
