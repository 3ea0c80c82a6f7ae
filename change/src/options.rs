//! A statement's `WITH (name = value, ...)` list. Whoever knows an option takes it out, and one
//! that nobody took is an error, so none is dropped in silence.

use std::time::Duration;

use crate::{Code, Error, Result, nearest};

/// The options that have not been taken yet.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct OptionList {
    given: Vec<(String, String)>,
    /// The options whose values are the names of environment variables.
    from_environment: Vec<String>,
    #[serde(skip)]
    asked: Vec<&'static str>,
}

/// Values that must not be shown, each with what stands for it.
#[derive(Clone, Default)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub fn extend(&mut self, Self(more): Self) {
        self.0.extend(more);
        self.0.sort_by(|a, b| (b.0.len(), b).cmp(&(a.0.len(), a)));
        self.0.dedup();
    }

    pub fn hide_in(&self, text: String) -> String {
        /// A shorter value would be found by chance in other words.
        const MIN_BYTES: usize = 4;
        let hide = |text: String, (value, mask): &(String, String)| match value.len() < MIN_BYTES {
            true => text.replace(&format!("'{value}'"), mask),
            false => text.replace(value, mask),
        };
        self.0.iter().fold(text, hide)
    }

    pub fn hide(&self, error: Error) -> Error {
        error.reworded(|text| self.hide_in(text))
    }
}

impl OptionList {
    /// Has an option take its value from the environment, and says whether it was set already.
    pub fn set_variable(&mut self, name: String, variable: String) -> bool {
        let was_set = self.set(name.clone(), variable);
        self.from_environment.push(name);
        was_set
    }

    /// Sets each option that `other` has.
    pub fn overlay(&mut self, other: &Self) {
        for (name, value) in other.given.iter().cloned() {
            if other.from_environment.contains(&name) {
                self.set_variable(name, value)
            } else {
                self.set(name, value)
            };
        }
    }

    /// The options that hold a password or a key that was written out, and not as `env('NAME')`.
    pub fn written_secrets(&self) -> impl Iterator<Item = &(String, String)> {
        const WORDS: [&str; 11] = [
            "password",
            "passphrase",
            "secret",
            "key.pem",
            "jaas",
            "oauthbearer.config",
            "access_key",
            "account_key",
            "master_key",
            "sas_key",
            "customer_key",
        ];
        const HEADER_WORDS: [&str; 5] = ["auth", "cookie", "key", "signature", "token"];
        self.given.iter().filter(|(name, _)| {
            (WORDS.iter().any(|word| name.contains(word))
                || name.contains("header.") && HEADER_WORDS.iter().any(|word| name.contains(word))
                || name.ends_with("token")
                || name == "credential")
                && !name.ends_with("_id")
                && !self.from_environment.contains(name)
        })
    }

    /// The options with the environment's values in place.
    pub fn resolved(mut self) -> Result<(Self, Secrets)> {
        let mut secrets =
            Vec::from_iter(self.written_secrets().map(|(_, value)| (value.clone(), "***".into())));
        let variables = std::mem::take(&mut self.from_environment);
        for (name, value) in self.given.iter_mut().filter(|(name, _)| variables.contains(name)) {
            let unset = |_| {
                Code::BadOption.error(format!(
                    "option \"{name}\": the environment variable {value} is not set"
                ))
            };
            let found = std::env::var(&value).map_err(unset)?;
            secrets.push((found.clone(), format!("env('{}')", std::mem::replace(value, found))));
        }
        let mut all = Secrets::default();
        all.extend(Secrets(secrets));
        Ok((self, all))
    }

    /// Takes the options whose names start with `prefix`, and gives the rest of each name.
    pub fn prefixed(&mut self, prefix: &str) -> Vec<(String, String)> {
        let taken = self.given.extract_if(.., |(name, _)| name.starts_with(prefix));
        taken.map(|(name, value)| (name[prefix.len()..].into(), value)).collect()
    }

    /// Whether its value is not taken from the environment.
    pub fn is_written(&self, name: &str) -> bool {
        self.from_environment.iter().all(|other| other != name)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.given.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// Sets an option, and says whether it was set already.
    pub fn set(&mut self, name: String, value: String) -> bool {
        let before = self.given.len();
        self.from_environment.retain(|other| *other != name);
        self.given.retain(|(other, _)| *other != name);
        self.given.push((name, value));
        self.given.len() == before
    }

    /// As [`Self::set`], for several values.
    pub fn set_list(&mut self, name: String, values: &[String]) -> bool {
        self.set(name, serde_json::Value::from(values).to_string())
    }

    /// An option of one value or of several.
    pub fn list(&mut self, name: &'static str) -> Option<Vec<String>> {
        self.text(name).map(|text| serde_json::from_str(&text).unwrap_or(vec![text]))
    }

    /// An option that NULL or an empty text unsets, and that `read` otherwise makes sense of.
    pub fn update<T>(
        &mut self,
        name: &'static str,
        target: &mut Option<T>,
        wanted: &str,
        read: impl Fn(&str) -> Option<Option<T>>,
    ) -> Result<()> {
        match self.text(name) {
            None => {}
            Some(text) if text.is_empty() || text.eq_ignore_ascii_case("null") => *target = None,
            Some(text) => {
                *target = read(text.trim()).ok_or_else(|| Self::invalid(name, &text, wanted))?
            }
        }
        Ok(())
    }

    /// Whether a value is `env('NAME')`.
    pub fn reads_environment(&self) -> bool {
        !self.from_environment.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.given.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(String, String)> {
        self.given.iter()
    }

    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.asked.push(name);
        self.unlisted(name)
    }

    /// Takes an option that users do not write, and that no hint therefore names.
    pub fn unlisted(&mut self, name: &str) -> Option<String> {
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
        let parse = |v: String| {
            duration(&v).ok_or_else(|| Self::invalid(name, &v, "a time such as '500ms' or '30s'"))
        };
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
    let units =
        [("", 0.001), ("ms", 0.001), ("s", 1.0), ("min", 60.0), ("h", 3600.0), ("d", 86400.0)];
    let (_, seconds) = units.into_iter().find(|(name, _)| *name == unit)?;
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()
}
