//! The options that say which topics a source reads, and from where.

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::TimestampMicrosecondType;
use regex::Regex;
use viewmill_change::{Code, OptionList, Result, parsed, types};
use viewmill_kafka::{PROGRESS_SUFFIX, Topic};

/// Where the partitions are first read from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    Earliest,
    /// Offset 0, so that it is a loss if any message has expired.
    Zero,
    Latest,
    Millis(i64),
    /// The offset that is nearest to this one.
    Near(i64),
}

impl Start {
    pub fn take(options: &mut OptionList) -> Result<Self> {
        let Some(text) = options.text("start") else { return Ok(Self::Earliest) };
        let instant = parsed(&StringArray::from(vec![text.trim()]), &types::TIMESTAMP)?;
        let micros = instant.as_primitive::<TimestampMicrosecondType>().iter().next().flatten();
        match (text.to_lowercase().as_str(), micros) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            (_, Some(micros)) => Ok(Self::Millis(micros.max(0) / 1000)),
            _ => Err(OptionList::invalid(
                "start",
                &text,
                "earliest, latest or a timestamp such as '2025-03-01 12:00'",
            )),
        }
    }
}

/// Which topics the name of a [`Topic`] stands for.
pub(super) enum Selection {
    One,
    /// One, which counts as empty until it is made.
    Awaited,
    Pattern(Regex),
}

impl Selection {
    /// Takes `topic` or `topic_pattern`, and the options that say how to reach the brokers.
    pub fn take(options: &mut OptionList) -> Result<(Topic, Self)> {
        let Some(pattern) = options.text("topic_pattern") else {
            return Ok((Topic::new(options)?, Self::One));
        };
        if options.get("topic").is_some() {
            return Err(
                Code::BadOption.error("options \"topic\" and \"topic_pattern\" exclude each other")
            );
        }
        let whole = Regex::new(&pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        let whole = whole.map_err(|_| {
            let wanted = "a regular expression for whole names, such as 'orders-.*'";
            OptionList::invalid("topic_pattern", &pattern, wanted)
        })?;
        let brokers = options.required("brokers")?;
        Ok((Topic::at(brokers, pattern, options)?, Self::Pattern(whole)))
    }

    pub fn is_pattern(&self) -> bool {
        matches!(self, Self::Pattern(_))
    }

    /// Whether it is a pattern that takes this topic in. None takes in Kafka's or a sink's own.
    pub fn matches(&self, name: &str) -> bool {
        let is_internal = name.starts_with("__") || name.ends_with(PROGRESS_SUFFIX);
        matches!(self, Self::Pattern(pattern) if !is_internal && pattern.is_match(name))
    }
}

/// Fails unless `options` are just those that say how to reach a topic.
pub fn check_kafka(mut options: OptionList) -> Result<()> {
    Topic::new(&mut options).and_then(|_| options.finish())
}
