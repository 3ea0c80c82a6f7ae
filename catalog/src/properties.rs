//! The properties that partitioned tables and views share, and other systems' hints.

use viewmill_change::partition::{Expiry, Span};
use viewmill_change::{OptionList, Result};

/// Other systems' settings for where and how rows are stored.
const STORAGE_HINTS: [&str; 13] = [
    "bloom_filter_columns",
    "bucket_size",
    "colocate_with",
    "compression",
    "enable_persistent_index",
    "fast_schema_evolution",
    "in_memory",
    "replicated_storage",
    "replication_num",
    "resource_group",
    "storage_medium",
    "warehouse",
    "write_quorum",
];

pub fn no_effect(what: &str) -> String {
    format!("{what} has no effect")
}

/// Takes the properties that only describe or hint, and returns a notice for each hint.
pub fn take_hints(properties: &mut OptionList) -> Vec<String> {
    ["description", "friendly_name"].into_iter().for_each(|name| drop(properties.text(name)));
    let given =
        Vec::from_iter(STORAGE_HINTS.into_iter().filter(|name| properties.get(name).is_some()));
    given.into_iter().filter_map(|name| properties.text(name).map(|_| no_effect(name))).collect()
}

pub fn number_or_all(
    properties: &mut OptionList,
    name: &'static str,
    target: &mut Option<usize>,
) -> Result<()> {
    let read = |text: &str| {
        if text == "-1" {
            Some(None)
        } else {
            text.parse().ok().filter(|count| *count > 0).map(Some)
        }
    };
    properties.update(name, target, "a number above zero, or -1 for all", read)
}

/// A property that is a number of some `unit`. Zero unsets it.
pub fn span_of(
    properties: &mut OptionList,
    name: &'static str,
    unit: &str,
    target: &mut Option<Span>,
) -> Result<()> {
    let read = |text: &str| {
        if text == "0" { Some(None) } else { Span::parse(&format!("{text} {unit}")).ok().map(Some) }
    };
    properties.update(name, target, "a number that is not negative", read)
}

pub fn take_expiry(properties: &mut OptionList, expiry: &mut Expiry) -> Result<()> {
    span_of(properties, "partition_expiration_days", "DAY", &mut expiry.age)?;
    properties.update("partition_ttl", &mut expiry.age, "a time such as '2 MONTH'", |text| {
        Span::parse(text).ok().map(Some)
    })?;
    number_or_all(properties, "partition_ttl_number", &mut expiry.count)?;
    number_or_all(properties, "partition_live_number", &mut expiry.count)
}
