//! A session's settings: Viewmill's own, and those of PostgreSQL that drivers set or ask for.

use std::collections::BTreeMap;
use std::time::Duration;

use viewmill_catalog::access::UserId;
use viewmill_catalog::{Schema, Search, default_schema};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, OptionList, Result, duration, text};
use viewmill_plan::catalog::identifier;
use viewmill_sql::{DEFAULT_CATALOG, Isolation, search_path};

use crate::query::Preferences;
use crate::query::system::POSTGRES_VERSION;

/// The settings that can be given only the value that they have. Any further spellings follow it.
const FIXED: [(&str, &[&str]); 13] = [
    ("bytea_output", &["hex"]),
    ("client_encoding", &["UTF8", "UTF-8", "UNICODE"]),
    ("datestyle", &["ISO, MDY", "ISO"]),
    ("default_table_access_method", &["heap"]),
    ("integer_datetimes", &["on"]),
    ("intervalstyle", &["postgres"]),
    ("lock_timeout", &["0"]),
    ("max_identifier_length", &["255"]),
    ("max_index_keys", &["32"]),
    ("server_encoding", &["UTF8"]),
    ("server_version", &[POSTGRES_VERSION]),
    ("server_version_num", &["150000"]),
    ("standard_conforming_strings", &["on"]),
];

const CHANGEABLE: [&str; 15] = [
    "application_name",
    "array_nulls",
    "cache",
    "client_min_messages",
    "default_transaction_isolation",
    "default_transaction_read_only",
    "extra_float_digits",
    "freshness",
    "idle_in_transaction_session_timeout",
    "jit",
    "maximum_bytes",
    "rewrite",
    "search_path",
    "statement_timeout",
    "timezone",
];

/// The most bytes in an application's own settings, which have dots in their names.
const MAX_CUSTOM_BYTES: usize = 1 << 20;

pub(super) const SWITCH: [(&str, bool); 2] = [("on", true), ("off", false)];
const ARRAY_NULLS: [(&str, bool); 2] = [("allow", false), ("error", true)];
const FRESHNESS: [(&str, Freshness); 2] =
    [("source", Freshness::Source), ("epoch", Freshness::Epoch)];
const MESSAGES: [(&str, Messages); 3] =
    [("notice", Messages::Notice), ("warning", Messages::Warning), ("error", Messages::Error)];
const FLOAT_DIGITS: [(&str, u8); 3] = [("1", 1), ("2", 2), ("3", 3)];
pub(super) const ISOLATION: [(&str, Isolation); 3] = [
    ("read committed", Isolation::ReadCommitted),
    ("repeatable read", Isolation::RepeatableRead),
    ("read uncommitted", Isolation::ReadCommitted),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freshness {
    /// A query first reads the sources to their ends.
    Source,
    Epoch,
}

#[derive(Clone, Copy, PartialEq)]
enum Messages {
    Notice,
    Warning,
    Error,
}

#[derive(Clone)]
pub(crate) struct Timeout {
    written: String,
    pub limit: Option<Duration>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub application_name: String,
    pub preferences: Preferences,
    pub freshness: Freshness,
    pub isolation: Isolation,
    pub is_read_only: bool,
    /// The session's own. It binds every statement.
    pub statement_timeout: Option<Timeout>,
    /// Where the session has none, this binds its queries and writes, but not its builds.
    pub usual_timeout: Timeout,
    pub idle_timeout: Timeout,
    pub zone: Zone,
    pub search_path: Vec<Schema>,
    /// That of `SET ROLE`.
    pub role: Option<UserId>,
    custom: BTreeMap<String, String>,
    /// Drivers turn it off and on again. Nothing is compiled either way.
    jit: bool,
    zone_name: String,
    messages: Messages,
    float_digits: u8,
}

/// The value whose word is `given`.
pub(super) fn choice<T: Copy>(name: &str, given: &str, choices: &[(&str, T)]) -> Result<T> {
    let word = match given.to_ascii_lowercase().as_str() {
        "true" => "on",
        "false" => "off",
        _ => given,
    };
    let found = choices.iter().find(|(listed, _)| listed.eq_ignore_ascii_case(word));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let words = Vec::from_iter(choices.iter().map(|(word, _)| *word));
        OptionList::invalid(name, given, &format!("one of {}", words.join(", ")))
    })
}

pub(super) fn word_for<T: PartialEq>(value: T, choices: &[(&str, T)]) -> String {
    choices.iter().find(|(_, listed)| *listed == value).expect("every value has a word").0.into()
}

/// The spellings of a fixed setting's value.
fn fixed(name: &str) -> Result<&'static [&'static str]> {
    let unknown = || {
        Code::BadOption
            .error(format!("unknown setting \"{name}\""))
            .suggesting(name, Settings::names())
    };
    FIXED
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        .map(|(_, values)| *values)
        .ok_or_else(unknown)
}

impl Timeout {
    pub fn parse(name: &str, value: &str) -> Result<Self> {
        let invalid =
            || OptionList::invalid(name, value, "a time such as '30s' or '5min', or 0 for none");
        let limit = duration(value).ok_or_else(invalid)?;
        Ok(Self { written: value.into(), limit: (!limit.is_zero()).then_some(limit) })
    }

    fn none() -> Self {
        Self { written: "0".into(), limit: None }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            application_name: String::new(),
            preferences: Preferences {
                rewrites: true,
                uses_cache: true,
                maximum_bytes: None,
                refuses_null_elements: false,
            },
            freshness: Freshness::Source,
            isolation: Isolation::ReadCommitted,
            is_read_only: false,
            statement_timeout: None,
            usual_timeout: Timeout::none(),
            idle_timeout: Timeout::none(),
            zone: Zone::UTC,
            search_path: vec![default_schema()],
            role: None,
            custom: BTreeMap::new(),
            jit: false,
            zone_name: "UTC".into(),
            messages: Messages::Notice,
            float_digits: 1,
        }
    }
}

impl Settings {
    pub fn with_role(&self, role: Option<UserId>) -> Self {
        Self { role, ..self.clone() }
    }

    pub fn query_timeout(&self) -> &Timeout {
        self.statement_timeout.as_ref().unwrap_or(&self.usual_timeout)
    }

    pub fn own_timeout(&self) -> Option<Duration> {
        self.statement_timeout.as_ref()?.limit
    }

    pub fn get(&self, name: &str) -> Result<String> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "application_name" => self.application_name.clone(),
            "array_nulls" => word_for(self.preferences.refuses_null_elements, &ARRAY_NULLS),
            "cache" => word_for(self.preferences.uses_cache, &SWITCH),
            "client_min_messages" => word_for(self.messages, &MESSAGES),
            "default_transaction_isolation" => word_for(self.isolation, &ISOLATION),
            "default_transaction_read_only" => word_for(self.is_read_only, &SWITCH),
            "extra_float_digits" => word_for(self.float_digits, &FLOAT_DIGITS),
            "freshness" => word_for(self.freshness, &FRESHNESS),
            "idle_in_transaction_session_timeout" => self.idle_timeout.written.clone(),
            "maximum_bytes" => self.preferences.maximum_bytes.unwrap_or(0).to_string(),
            "rewrite" => word_for(self.preferences.rewrites, &SWITCH),
            "statement_timeout" => self.query_timeout().written.clone(),
            "timezone" => self.zone_name.clone(),
            "jit" => word_for(self.jit, &SWITCH),
            "search_path" => {
                let shown = |(catalog, schema): &Schema| match catalog.as_str() {
                    DEFAULT_CATALOG => identifier(schema),
                    _ => format!("{}.{}", identifier(catalog), identifier(schema)),
                };
                Vec::from_iter(self.search_path.iter().map(shown)).join(", ")
            }
            own if let Some(value) = self.custom.get(own) => value.clone(),
            _ => fixed(name)?[0].into(),
        })
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = &name.to_ascii_lowercase();
        match name.as_str() {
            "application_name" => self.application_name = text::shortened(value.into()),
            "array_nulls" => {
                self.preferences.refuses_null_elements = choice(name, value, &ARRAY_NULLS)?
            }
            "cache" => self.preferences.uses_cache = choice(name, value, &SWITCH)?,
            "client_min_messages" => self.messages = choice(name, value, &MESSAGES)?,
            "default_transaction_isolation" => self.isolation = choice(name, value, &ISOLATION)?,
            "default_transaction_read_only" => self.is_read_only = choice(name, value, &SWITCH)?,
            "extra_float_digits" => self.float_digits = choice(name, value, &FLOAT_DIGITS)?,
            "freshness" => self.freshness = choice(name, value, &FRESHNESS)?,
            "idle_in_transaction_session_timeout" => {
                self.idle_timeout = Timeout::parse(name, value)?
            }
            "maximum_bytes" => {
                let invalid = |_| {
                    OptionList::invalid(
                        name,
                        value,
                        "a number of bytes such as 1000000 or '1GiB', or 0 for no limit",
                    )
                };
                let bytes = value.parse::<bytesize::ByteSize>().map_err(invalid)?.0;
                self.preferences.maximum_bytes = (bytes > 0).then_some(bytes);
            }
            "rewrite" => self.preferences.rewrites = choice(name, value, &SWITCH)?,
            "statement_timeout" => self.statement_timeout = Some(Timeout::parse(name, value)?),
            "timezone" => (self.zone, self.zone_name) = Zone::of_session(value)?,
            "jit" => self.jit = choice(name, value, &SWITCH)?,
            "search_path" => {
                let search = Search { schemas: self.search_path.clone(), ..Search::default() };
                let paths = search_path(value)?;
                self.search_path =
                    paths.iter().map(|path| search.written_schema(path)).collect::<Result<_>>()?;
            }
            _ if name.contains('.') => {
                let others = self.custom.iter().filter(|(other, _)| *other != name);
                let bytes: usize = others.map(|(name, value)| name.len() + value.len()).sum();
                if bytes + name.len() + value.len() > MAX_CUSTOM_BYTES {
                    return Err(
                        Code::Limit.error("a session's own settings may have at most 1 MiB")
                    );
                }
                self.custom.insert(name.clone(), value.into());
            }
            _ => choice(name, value, &Vec::from_iter(fixed(name)?.iter().map(|word| (*word, ()))))?,
        }
        Ok(())
    }

    /// Gives one setting the value that it has in `initial`.
    pub fn reset(&mut self, name: &str, initial: &Self) -> Result<()> {
        match name {
            "statement_timeout" => self.statement_timeout = initial.statement_timeout.clone(),
            "search_path" => self.search_path = initial.search_path.clone(),
            "role" => self.role = initial.role,
            _ if name.contains('.') => self.set(name, &initial.get(name).unwrap_or_default())?,
            _ => self.set(name, &initial.get(name)?)?,
        }
        Ok(())
    }

    /// The names of all but an application's own.
    pub fn names() -> impl Iterator<Item = &'static str> {
        FIXED.map(|(name, _)| name).into_iter().chain(CHANGEABLE)
    }
}
