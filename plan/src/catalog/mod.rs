//! The catalog of functions: each one's names, signatures, kernel and line in the manual.
//!
//! Operators and casts are entries too, under names that start with `__`. A stored plan names an
//! entry by its signature, so a kernel that is to give other values needs another signature or name.

mod arguments;
mod arithmetic;
mod array;
mod bigquery;
mod clauses;
mod conditional;
mod conversion;
pub(crate) mod decimal;
mod format;
pub(crate) mod function;
mod identifiers;
pub mod interval;
mod json;
pub(crate) mod lent;
mod math;
mod moments;
mod numbers_as_text;
mod reflection;
mod resolve;
mod sessions;
mod text;
pub(crate) mod time;
mod typing;
mod wrappers;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use arguments::{Arguments, spread};
pub use bigquery::Period;
pub use decimal::quotient_type;
pub use function::{Function, Given, Typing};
pub use moments::ZONE_GRAIN_MICROS;
pub use resolve::resolve;
pub use text::quoting::identifier;
pub use time::series::MAX_HOPS;
pub use typing::{common_type, converts_implicitly, is_lossless, literal_type};

/// The headings of the manual, each with its entries.
pub(crate) fn sections() -> impl Iterator<Item = &'static (&'static str, &'static [Function])> {
    [
        conditional::SECTIONS,
        arithmetic::SECTIONS,
        math::SECTIONS,
        text::SECTIONS,
        format::SECTIONS,
        time::SECTIONS,
        numbers_as_text::SECTIONS,
        array::SECTIONS,
        json::SECTIONS,
        identifiers::SECTIONS,
        bigquery::SECTIONS,
        clauses::SECTIONS,
        sessions::SECTIONS,
        reflection::SECTIONS,
        conversion::SECTIONS,
        moments::SECTIONS,
        wrappers::SECTIONS,
        lent::SECTIONS,
    ]
    .into_iter()
    .flatten()
}

pub fn entries() -> impl Iterator<Item = &'static Function> {
    sections().flat_map(|(_, functions)| functions.iter())
}

static BY_NAME: LazyLock<HashMap<&'static str, Vec<&'static Function>>> = LazyLock::new(|| {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for function in entries() {
        by_name.entry(function.name).or_default().push(function);
    }
    for function in entries() {
        for alias in function.aliases {
            by_name.insert(alias, by_name[function.name].clone());
        }
    }
    by_name
});

static BY_SIGNATURE: LazyLock<HashMap<String, &'static Function>> =
    LazyLock::new(|| entries().map(|function| (function.signature(), function)).collect());

/// The entries that are called `name`, in the order in which they are tried.
pub fn named(name: &str) -> &'static [&'static Function] {
    BY_NAME.get(name).map_or(&[], Vec::as_slice)
}

/// The entry whose [`Function::signature`] this is.
pub fn with_signature(signature: &str) -> Option<&'static Function> {
    BY_SIGNATURE.get(signature).copied()
}

/// The names that users may call.
pub fn names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied().filter(|name| !name.starts_with("__"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_entries_have_one_signature() {
        for function in entries() {
            let found = with_signature(&function.signature()).unwrap();
            assert!(std::ptr::eq(found, function), "{}", function.signature());
        }
    }

    #[test]
    fn no_alias_hides_a_name() {
        for alias in entries().flat_map(|function| function.aliases) {
            assert!(entries().all(|function| function.name != *alias), "{alias}");
        }
    }

    #[test]
    fn each_name_has_its_sentence() {
        for name in names() {
            assert!(named(name).iter().any(|function| function.doc.ends_with('.')), "{name}");
        }
    }
}
