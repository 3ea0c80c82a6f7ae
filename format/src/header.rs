//! Matches the names in a file's header or schema with a table's columns, for every format and route.

use viewmill_change::{Code, Column, Error, Result, text};

use crate::{DIFF_FIELD, Field};

/// What it means when a file's fields are not just the table's columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Matching {
    /// A header must have each column, and its other fields are passed over.
    Declared,
    /// As `Declared`, but a column that a header lacks is NULL, with a warning.
    Optional,
    /// A column that is lacking is NULL, and another field becomes a column. A header with both is
    /// an error, as a field has probably been renamed.
    Inferred,
    /// A field that is no column is an error.
    Exact,
}

#[derive(Default)]
pub struct Matched {
    /// For each column, where it is among the names.
    pub places: Vec<Option<usize>>,
    /// The places of the fields that are to become columns.
    pub new_fields: Vec<usize>,
    pub warnings: Vec<String>,
}

/// Where `name` is among `names`: exactly, or else in any letter case. Two that fit are an error.
pub fn find_name<S: AsRef<str>>(names: &[S], name: &str) -> Result<Option<usize>> {
    let Some(at) = Column::position(names, name) else { return Ok(None) };
    let found = names[at].as_ref();
    let is_rival = |other: &&str| match found == name {
        true => *other == name,
        false => Column::position(&[other], name).is_some(),
    };
    match names[at + 1..].iter().map(S::as_ref).find(is_rival) {
        Some(rival) => Err(named_twice(found, rival)),
        None => Ok(Some(at)),
    }
}

pub(crate) fn named_twice(one: &str, other: &str) -> Error {
    if one == other {
        return Code::BadData.error(format!("the header has column \"{one}\" twice"));
    }
    let message =
        format!("the column \"{one}\" is there twice, as \"{other}\" differs only in letter case");
    Code::BadData.error(message).with_hint("declare the columns with these exact names, in quotes")
}

/// The error for a file that `has` a field that the table has not, and `lacks` one of its columns.
pub(crate) fn disagreement(has: &str, lacks: &str) -> Error {
    let has = text::shortened(has.into());
    let message =
        format!("its columns disagree with the table's: it has \"{has}\", and lacks \"{lacks}\"");
    Code::TypeMismatch.error(message).with_hint(
        "leave the file out, or declare the columns; or, if no field was renamed, give a source \
         the new column with ALTER TABLE ... ADD COLUMN",
    )
}

pub(crate) fn unread_diffs() -> Error {
    other_envelope("has a \"_diff\"", "envelope = 'diff', or declare the column _diff")
}

pub(crate) fn other_envelope(sign: &str, remedy: &str) -> Error {
    Code::WrongState
        .error(format!("the record {sign}, which the table's envelope does not read"))
        .with_hint(format!("create the table with {remedy}"))
}

pub fn no_column(name: &str, columns: impl Iterator<Item = impl AsRef<str>>) -> Error {
    let message = format!("column \"{}\" does not exist", text::shortened(name.into()));
    Code::UndefinedColumn.error(message).suggesting(name, columns)
}

fn not_in_file(name: &str, names: &[String]) -> Error {
    let has = text::shortened(names.join(", "));
    let error = Code::UndefinedColumn
        .error(format!("column \"{name}\" is not in the file"))
        .with_hint(format!("its first row has {has}; if that is no header, set header = false"));
    if name.len() > 1 { error.suggesting(name, names) } else { error }
}

/// Finds `columns` among a file's `names`. The `ignored` ones are no columns, and never become any.
pub fn match_columns(
    columns: &[Column],
    names: &[String],
    matching: Matching,
    ignored: &[String],
) -> Result<Matched> {
    let fields = Vec::from_iter(columns.iter().map(|column| Field::of(column, matching)));
    match_fields(&fields, names, matching, ignored)
}

pub(crate) fn match_fields(
    fields: &[Field],
    names: &[String],
    matching: Matching,
    ignored: &[String],
) -> Result<Matched> {
    let mut matched = Matched::default();
    let mut lacking = Vec::new();
    for field in fields {
        let place = find_name(names, &field.name)?;
        if place.is_none() && field.required {
            lacking.push(field);
        }
        matched.places.push(place);
    }
    let known = Vec::from_iter(fields.iter().map(|field| &field.name).chain(ignored));
    let is_unknown = |at: &usize| Column::position(&known, &names[*at]).is_none();
    let unknown = Vec::from_iter((0..names.len()).filter(is_unknown));
    if unknown.iter().any(|at| names[*at] == DIFF_FIELD) {
        return Err(unread_diffs());
    }
    match (matching, unknown.first(), lacking.first()) {
        (Matching::Exact, Some(&at), _) => return Err(no_column(&names[at], known.iter())),
        (Matching::Inferred, Some(&at), Some(field)) => {
            return Err(disagreement(&names[at], &field.name));
        }
        (Matching::Inferred, ..) => matched.new_fields = unknown,
        _ => {}
    }
    let has_none = matched.places.iter().all(Option::is_none);
    for Field { name, may_lack, .. } in lacking {
        if has_none || !may_lack {
            return Err(not_in_file(name, names));
        } else if matching == Matching::Optional {
            matched.warnings.push(format!("column \"{name}\" is not in the file, and is NULL"));
        }
    }
    Ok(matched)
}
