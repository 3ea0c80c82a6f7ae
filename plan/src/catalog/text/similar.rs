//! `SIMILAR TO` and the `substring` that goes with it, whose patterns are rewritten as regular
//! expressions.

use arrow::array::ArrayRef;
use viewmill_change::{Code, Result};

use super::columns::Optional;
use super::regular::{Groups, Need, Options, Pattern, Patterns};
use crate::catalog::arguments::{Arguments, Output};
use crate::catalog::function::{Function, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("__similar", &[Text, Text], Bool, similar),
    Function::new("__similar", &[Text, Text, Text], Bool, similar),
    Function::new("substring", &[Text, Text, Text], Text, substring).doc(
        "The part of a text that matches between two marks in a pattern of `SIMILAR TO`. A mark is \
         the escape character, which is the third argument, and a double quote.",
    ),
];

fn similar(call: &Arguments) -> Result<ArrayRef> {
    each_pattern(call, Need::Test, |text, pattern| Some(pattern.is_match(text)))
}

fn substring(call: &Arguments) -> Result<ArrayRef> {
    let mut groups = Groups::default();
    each_pattern(call, Need::Groups, |text, pattern| {
        pattern.divide(text, pattern.matches(text, 0).next()?, &mut groups);
        Some(&text[groups.get(pattern.groups.min(1))?])
    })
}

/// The result, from what `value` gives for each row's text and compiled pattern.
fn each_pattern<'a, R: Output>(
    call: &Arguments<'a>,
    need: Need,
    mut value: impl FnMut(&'a str, &Pattern) -> Option<R>,
) -> Result<ArrayRef> {
    let texts = call.column::<&str>(0);
    let sources = call.column::<&str>(1);
    let escapes = Optional::new(call, 2, "\\");
    let mut patterns = Patterns::default();
    let mut rewritten_from = None;
    let mut rewritten = String::new();
    call.each(|row| {
        let (Some(text), Some(source), Some(escape)) =
            (texts.get(row), sources.get(row), escapes.get(row))
        else {
            return Ok(None);
        };
        if rewritten_from != Some((source, escape)) {
            rewritten = rewrite(source, escape)?;
            rewritten_from = Some((source, escape));
        }
        Ok(value(text, patterns.get(text, &rewritten, Options::default(), need)?))
    })
}

/// The regular expression for a pattern. Its only group is the part between the marks.
fn rewrite(source: &str, escape: &str) -> Result<String> {
    if escape.chars().count() > 1 {
        return Err(Code::BadEscape.error("ESCAPE takes at most one character"));
    }
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut open_brackets = 0_usize;
    // Where the members of the outermost bracket expression start in `part`.
    let mut members = 0;
    let mut rest = source.chars();
    while let Some(c) = rest.next() {
        if escape.starts_with(c) {
            match rest.next() {
                Some('"') if open_brackets == 0 => parts.push(std::mem::take(&mut part)),
                Some(escaped) => part.extend(['\\', escaped]),
                None => {}
            }
            continue;
        }
        match c {
            '\\' => part.push_str(r"\\"),
            '[' => {
                part.push(c);
                if open_brackets == 0 {
                    members = part.len();
                }
                open_brackets += 1;
            }
            ']' if open_brackets > 0 => {
                if !matches!(&part[members..], "" | "^") {
                    open_brackets -= 1;
                }
                part.push(c);
            }
            _ if open_brackets > 0 => part.push(c),
            '%' => part.push_str(".*"),
            '_' => part.push('.'),
            '(' => part.push_str("(?:"),
            '.' | '^' | '$' => part.extend(['\\', c]),
            _ => part.push(c),
        }
    }
    // What precedes the first mark matches as little as it can, and the marked part as much.
    match parts.as_slice() {
        [] => Ok(format!("^(?:{part})$")),
        [before] => Ok(format!("^(?:{before}){{1,1}}?({part})$")),
        [before, marked] => Ok(format!("^(?:{before}){{1,1}}?({marked}){{1,1}}(?:{part})$")),
        _ => Err(Code::BadEscapeUse.error("a pattern of SIMILAR TO has more than two marks")),
    }
}
