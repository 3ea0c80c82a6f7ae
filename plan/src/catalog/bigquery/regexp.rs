//! `SPLIT`, and regular expressions in RE2's syntax. Its first alternative that matches wins, where in
//! PostgreSQL's the longest does.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use arrow::array::ArrayRef;
use regex::Regex;
use viewmill_change::text::shortened;
use viewmill_change::{Code, Result};

use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Kind::*};
use crate::catalog::time::batch::Meanings;

/// How many compiled patterns a thread keeps, so that a batch of one row does not compile its own.
const MAX_KEPT: usize = 32;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("split", &[Text], TextArray, split)
        .doc("The fields between delimiters, by default commas. An empty delimiter gives each character."),
    Function::new("split", &[Text, Text], TextArray, split),
    Function::new("regexp_contains", &[Text, Text], Bool, contains)
        .doc("Whether the pattern, which is RE2's, matches somewhere in the text."),
    Function::new("regexp_extract", &[Text, Text], Text, extract)
        .doc("The first match, or its one group. A starting position and the number of the match may follow."),
    Function::new("regexp_extract", &[Text, Text, Int8], Text, extract),
    Function::new("regexp_extract", &[Text, Text, Int8, Int8], Text, extract),
    Function::new("regexp_extract_all", &[Text, Text], TextArray, extract_all).doc("The same for every match."),
];

fn split(call: &Arguments) -> Result<ArrayRef> {
    let texts = call.column::<&str>(0);
    let delimiters = call.optional(1, ",");
    call.each(|row| {
        Ok(texts.get(row).zip(delimiters(row)).map(|(text, delimiter)| -> Vec<Option<String>> {
            match delimiter {
                _ if text.is_empty() => vec![Some(String::new())],
                "" => text.chars().map(|letter| Some(letter.into())).collect(),
                _ => text.split(delimiter).map(|field| Some(field.into())).collect(),
            }
        }))
    })
}

/// The pattern as the `regex` crate reads it. In RE2, `\d` and its kin are ASCII, and a class has no
/// operators of sets.
fn translated(pattern: &str) -> String {
    let mut out = String::new();
    let mut is_in_class = false;
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => match letters.next() {
                Some('d') => out += "[0-9]",
                Some('D') => out += "[^0-9]",
                Some('w') => out += "[0-9A-Za-z_]",
                Some('W') => out += "[^0-9A-Za-z_]",
                Some('s') => out += r"[\t\n\f\r ]",
                Some('S') => out += r"[^\t\n\f\r ]",
                Some('b') => out += r"(?-u:\b)",
                Some('B') => out += r"(?-u:\B)",
                Some(plain @ ('<' | '>')) => out.push(plain),
                Some('Q') => {
                    let (quoted, rest) =
                        letters.as_str().split_once(r"\E").unwrap_or((letters.as_str(), ""));
                    out += &regex::escape(quoted);
                    letters = rest.chars();
                }
                other => out.extend(['\\'].into_iter().chain(other)),
            },
            '[' if is_in_class
                && letters.as_str().starts_with(':')
                && let Some((name, rest)) = letters.as_str().split_once(":]") =>
            {
                out.extend(["[", name, ":]"]);
                letters = rest.chars();
            }
            '[' | '&' | '~' if is_in_class => out.extend(['\\', letter]),
            '[' => {
                is_in_class = true;
                // A bracket that comes first does not end the class.
                let start =
                    ["^]", "]"].into_iter().find(|start| letters.as_str().starts_with(start));
                out.extend(["[", start.unwrap_or_default()]);
                letters = letters.as_str()[start.map_or(0, str::len)..].chars();
            }
            _ => {
                is_in_class &= letter != ']';
                out.push(letter);
            }
        }
    }
    out
}

fn compiled(pattern: &str) -> Result<Rc<Regex>> {
    thread_local! {
        static KEPT: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
    }
    KEPT.with_borrow_mut(|kept| {
        if let Some(known) = kept.get(pattern) {
            return Ok(known.clone());
        }
        let new = Rc::new(Regex::new(&translated(pattern)).map_err(|cause| {
            let cause = cause.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Code::BadRegex
                .error(format!("'{}' is not a valid pattern: {cause}", shortened(pattern.into())))
        })?);
        if kept.len() == MAX_KEPT {
            kept.clear();
        }
        kept.insert(pattern.into(), new.clone());
        Ok(new)
    })
}

fn contains<'a>(call: &Arguments<'a>) -> Result<ArrayRef> {
    let mut known = Meanings::new();
    call.map2(|text: &str, pattern: &'a str| Ok(known.of(pattern, compiled)?.is_match(text)))
}

/// Each match, or its one group, which is None if it took no part.
fn extracts<'t>(text: &'t str, pattern: &Regex) -> Result<impl Iterator<Item = Option<&'t str>>> {
    let group = pattern.captures_len() - 1;
    if group > 1 {
        return Err(Code::BadRegex.error("a pattern to extract by may have at most one group"));
    }
    let matches = crate::running::until_stopped(pattern.captures_iter(text));
    Ok(matches.map(move |found| Some(found.get(group)?.as_str())))
}

fn extract(call: &Arguments) -> Result<ArrayRef> {
    let [texts, patterns] = [0, 1].map(|at| call.column::<&str>(at));
    let [starts, numbers] = [2, 3].map(|at| call.optional(at, 1_i64));
    let mut known = Meanings::new();
    call.each(|row| {
        let (Some(text), Some(pattern), Some(start), Some(number)) =
            (texts.get(row), patterns.get(row), starts(row), numbers(row))
        else {
            return Ok(None);
        };
        if start < 1 || number < 1 {
            return Err(
                Code::BadOption.error("a position and the number of a match must be at least 1")
            );
        }
        let offset = if start == 1 {
            Some(0)
        } else {
            text.char_indices().nth(start as usize - 1).map(|(at, _)| at)
        };
        let Some(offset) = offset else { return Ok(None) };
        Ok(extracts(&text[offset..], known.of(pattern, compiled)?)?
            .nth(number as usize - 1)
            .flatten())
    })
}

fn extract_all<'a>(call: &Arguments<'a>) -> Result<ArrayRef> {
    let mut known = Meanings::new();
    call.map2(|text: &str, pattern: &'a str| {
        let found = extracts(text, known.of(pattern, compiled)?)?;
        Ok(Vec::from_iter(found.map(|part| Some(part.unwrap_or_default().to_string()))))
    })
}
