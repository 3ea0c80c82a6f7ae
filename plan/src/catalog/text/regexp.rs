//! The functions and operators that take a regular expression.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use viewmill_change::{Code, Result};

use super::columns::{ArrayWriter, Optional, Writer, arrays_of, write_arrays, write_each};
use super::cutting::{at_least_zero, bytes_of_first, count_characters};
use super::regular::{Groups, Need, Options, Pattern, Patterns};
use crate::catalog::arguments::{Arguments, Column};
use crate::catalog::function::{Function, Given, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("__match", &[Text, Text], Bool, |call| test(call, "")),
    Function::new("__imatch", &[Text, Text], Bool, |call| test(call, "i")),
    Function::new("regexp_like", &[Text, Text], Bool, |call| test(call, ""))
        .doc("Whether the pattern matches somewhere in the text. Flags may follow."),
    Function::new("regexp_like", &[Text, Text, Text], Bool, |call| test(call, "")),
    Function::new("substring", &[Text, Text], Text, substring)
        .doc("The first match, or its first group if the pattern has groups."),
    Function::new("regexp_match", &[Text, Text], TextArray, first_match)
        .doc("The groups of the first match, or all of it if there are none. Flags may follow."),
    Function::new("regexp_match", &[Text, Text, Text], TextArray, first_match),
    Function::new("regexp_matches", &[Text, Text], TextArray, all_matches)
        .returning(arrays_of_arrays)
        .rows()
        .doc("A row with what `regexp_match` gives, or one for each match with the flag `g`."),
    Function::new("regexp_matches", &[Text, Text, Text], TextArray, all_matches)
        .returning(arrays_of_arrays)
        .rows(),
    Function::new("regexp_count", &[Text, Text], Int4, count)
        .doc("The number of matches. A starting position and flags may follow."),
    Function::new("regexp_count", &[Text, Text, Int8], Int4, count),
    Function::new("regexp_count", &[Text, Text, Int8, Text], Int4, count),
    Function::new("regexp_substr", &[Text, Text], Text, substr).doc(
        "The text of a match. A starting position, the number of the match, flags and the number \
         of a group may follow.",
    ),
    Function::new("regexp_substr", &[Text, Text, Int8], Text, substr),
    Function::new("regexp_substr", &[Text, Text, Int8, Int8], Text, substr),
    Function::new("regexp_substr", &[Text, Text, Int8, Int8, Text], Text, substr),
    Function::new("regexp_substr", &[Text, Text, Int8, Int8, Text, Int8], Text, substr),
    Function::new("regexp_instr", &[Text, Text], Int4, instr).doc(
        "The position of a match, or 0. A starting position, the number of the match, 0 for its \
         start or 1 for its end, flags and the number of a group may follow.",
    ),
    Function::new("regexp_instr", &[Text, Text, Int8], Int4, instr),
    Function::new("regexp_instr", &[Text, Text, Int8, Int8], Int4, instr),
    Function::new("regexp_instr", &[Text, Text, Int8, Int8, Int8], Int4, instr),
    Function::new("regexp_instr", &[Text, Text, Int8, Int8, Int8, Text], Int4, instr),
    Function::new("regexp_instr", &[Text, Text, Int8, Int8, Int8, Text, Int8], Int4, instr),
    Function::new("regexp_instr", &[Text, Text, Int8, Int8, Text], Int4, instr),
    Function::new("regexp_instr", &[Text, Text, Int8, Int8, Text, Int8], Int4, instr),
    Function::new("regexp_replace", &[Text, Text, Text], Text, replace).doc(
        "The text with the first match replaced, or each with the flag `g`. In the replacement, \
         `\\1` is a group and `\\&` the match. A starting position and the number of the match, or \
         0 for all, may come before the flags.",
    ),
    Function::new("regexp_replace", &[Text, Text, Text, Text], Text, replace),
    Function::new("regexp_replace", &[Text, Text, Text, Int8], Text, replace),
    Function::new("regexp_replace", &[Text, Text, Text, Int8, Int8], Text, replace),
    Function::new("regexp_replace", &[Text, Text, Text, Int8, Int8, Text], Text, replace),
    Function::new("regexp_split_to_array", &[Text, Text], TextArray, split)
        .doc("The fields between matches. Flags may follow."),
    Function::new("regexp_split_to_array", &[Text, Text, Text], TextArray, split),
    Function::new("regexp_split_to_table", &[Text, Text], TextArray, split)
        .rows()
        .doc("A row for each field between matches. Flags may follow."),
    Function::new("regexp_split_to_table", &[Text, Text, Text], TextArray, split).rows(),
];

/// The place of an argument that no call has.
const ABSENT: usize = usize::MAX;

/// The arguments that all these functions share: a text, a pattern and flags.
struct Subjects<'a> {
    texts: Column<'a, &'a str>,
    sources: Column<'a, &'a str>,
    flags: Optional<'a, &'a str>,
}

/// Those arguments in one row.
struct Subject<'a> {
    text: &'a str,
    source: &'a str,
    flags: &'a str,
}

impl<'a> Subjects<'a> {
    fn new(call: &Arguments<'a>, flags_at: usize) -> Self {
        let flags = Optional::new(call, flags_at, "");
        Self { texts: call.column(0), sources: call.column(1), flags }
    }

    #[inline]
    fn get(&self, row: usize) -> Option<Subject<'a>> {
        let text = self.texts.get(row)?;
        Some(Subject { text, source: self.sources.get(row)?, flags: self.flags.get(row)? })
    }
}

impl Subject<'_> {
    /// The compiled pattern, for a function that does not take the flag `g`.
    fn pattern<'p>(&self, patterns: &'p mut Patterns, need: Need) -> Result<&'p Pattern> {
        let (options, is_global) = Options::from_flags(self.flags)?;
        if is_global {
            let message = "only regexp_replace and regexp_matches take the flag \"g\"";
            return Err(Code::BadOption.error(message));
        }
        patterns.get(self.text, self.source, options, need)
    }

    /// The offset of a starting position. It is past the end if the position is.
    fn offset(&self, start: i64) -> Result<usize> {
        let skipped = at_least(1, start, "the starting position")? - 1;
        let offset = bytes_of_first(self.text, skipped);
        let is_past = offset == self.text.len() && skipped > count_characters(self.text);
        Ok(offset + usize::from(is_past))
    }
}

fn at_least(least: i64, value: i64, what: &str) -> Result<usize> {
    if value < least {
        return Err(Code::BadOption.error(format!("{what} must be at least {least}, not {value}")));
    }
    Ok(at_least_zero(value))
}

fn is_text(call: &Arguments, at: usize) -> bool {
    call.values.get(at).is_some_and(|values| *values.data_type() == DataType::Utf8)
}

fn test<'a>(call: &Arguments<'a>, default_flags: &'a str) -> Result<ArrayRef> {
    let mut subjects = Subjects::new(call, 2);
    subjects.flags = Optional::new(call, 2, default_flags);
    let mut patterns = Patterns::default();
    call.each(|row| {
        let Some(subject) = subjects.get(row) else { return Ok(None) };
        Ok(Some(subject.pattern(&mut patterns, Need::Test)?.is_match(subject.text)))
    })
}

fn substring(call: &Arguments) -> Result<ArrayRef> {
    let subjects = Subjects::new(call, ABSENT);
    let mut patterns = Patterns::default();
    let mut groups = Groups::default();
    call.each(|row| {
        let Some(subject) = subjects.get(row) else { return Ok(None) };
        let pattern = subject.pattern(&mut patterns, Need::Groups)?;
        let Some(span) = pattern.matches(subject.text, 0).next() else { return Ok(None) };
        pattern.divide(subject.text, span, &mut groups);
        Ok(groups.get(pattern.groups.min(1)).map(|span| &subject.text[span]))
    })
}

/// Writes the groups of a match as elements, or the whole match if the pattern has none.
fn push_groups(
    text: &str,
    pattern: &Pattern,
    groups: &Groups,
    out: &mut ArrayWriter,
) -> Result<()> {
    for number in pattern.groups.min(1)..=pattern.groups {
        out.push(groups.get(number).map(|span| &text[span]))?;
    }
    Ok(())
}

fn first_match(call: &Arguments) -> Result<ArrayRef> {
    let subjects = Subjects::new(call, 2);
    let mut patterns = Patterns::default();
    let mut groups = Groups::default();
    write_arrays(call, |row, out| {
        let Some(subject) = subjects.get(row) else { return Ok(false) };
        let pattern = subject.pattern(&mut patterns, Need::Groups)?;
        let Some(span) = pattern.matches(subject.text, 0).next() else { return Ok(false) };
        pattern.divide(subject.text, span, &mut groups);
        push_groups(subject.text, pattern, &groups, out)?;
        Ok(true)
    })
}

fn arrays_of_arrays(_: &[Given]) -> DataType {
    DataType::new_list(DataType::new_list(DataType::Utf8, true), true)
}

fn all_matches(call: &Arguments) -> Result<ArrayRef> {
    let subjects = Subjects::new(call, 2);
    let mut patterns = Patterns::default();
    let mut groups = Groups::default();
    let mut out = ArrayWriter::new(call.rows);
    let mut offsets = vec![0];
    let mut matches = 0;
    for stride in call.strides() {
        for row in stride? {
            if let Some(Subject { text, source, flags }) = subjects.get(row) {
                let (options, is_global) = Options::from_flags(flags)?;
                let pattern = patterns.get(text, source, options, Need::Groups)?;
                for span in pattern.matches(text, 0).take(if is_global { usize::MAX } else { 1 }) {
                    pattern.divide(text, span, &mut groups);
                    push_groups(text, pattern, &groups, &mut out)?;
                    out.end_array(true);
                    matches += 1;
                }
            }
            offsets.push(matches);
        }
    }
    arrays_of(out.finish()?, offsets, None)
}

fn count(call: &Arguments) -> Result<ArrayRef> {
    let subjects = Subjects::new(call, 3);
    let starts = Optional::new(call, 2, 1_i64);
    let mut patterns = Patterns::default();
    call.each(|row| {
        let (Some(subject), Some(start)) = (subjects.get(row), starts.get(row)) else {
            return Ok(None);
        };
        let from = subject.offset(start)?;
        let pattern = subject.pattern(&mut patterns, Need::Spans)?;
        Ok(Some(pattern.matches(subject.text, from).count() as i32))
    })
}

/// Finds the group of the match that a call of `regexp_substr` or `regexp_instr` asks for.
#[derive(Default)]
struct Locator {
    patterns: Patterns,
    groups: Groups,
}

impl Locator {
    fn locate(
        &mut self,
        subject: &Subject,
        start: i64,
        number: i64,
        group: i64,
    ) -> Result<Option<Range<usize>>> {
        let from = subject.offset(start)?;
        let skipped = at_least(1, number, "the number of the match")? - 1;
        let group = at_least(0, group, "the number of the group")?;
        let need = if group == 0 { Need::Spans } else { Need::Groups };
        let pattern = subject.pattern(&mut self.patterns, need)?;
        let Some(span) = pattern.matches(subject.text, from).nth(skipped) else { return Ok(None) };
        // The whole match serves as the first group of a pattern that has none.
        if group == 0 || (group == 1 && pattern.groups == 0) {
            return Ok(Some(span));
        }
        pattern.divide(subject.text, span, &mut self.groups);
        Ok(self.groups.get(group))
    }
}

fn substr(call: &Arguments) -> Result<ArrayRef> {
    let subjects = Subjects::new(call, 4);
    let starts = Optional::new(call, 2, 1_i64);
    let numbers = Optional::new(call, 3, 1_i64);
    let groups = Optional::new(call, 5, 0_i64);
    let mut locator = Locator::default();
    call.each(|row| {
        let (Some(subject), Some(start), Some(number), Some(group)) =
            (subjects.get(row), starts.get(row), numbers.get(row), groups.get(row))
        else {
            return Ok(None);
        };
        Ok(locator.locate(&subject, start, number, group)?.map(|span| &subject.text[span]))
    })
}

fn instr(call: &Arguments) -> Result<ArrayRef> {
    // The choice of start or end may be left out before the flags.
    let (side_at, flags_at) = if is_text(call, 4) { (ABSENT, 4) } else { (4, 5) };
    let subjects = Subjects::new(call, flags_at);
    let starts = Optional::new(call, 2, 1_i64);
    let numbers = Optional::new(call, 3, 1_i64);
    let sides = Optional::new(call, side_at, 0_i64);
    let groups = Optional::new(call, flags_at + 1, 0_i64);
    let mut locator = Locator::default();
    call.each(|row| {
        let (Some(subject), Some(start), Some(number), Some(side), Some(group)) =
            (subjects.get(row), starts.get(row), numbers.get(row), sides.get(row), groups.get(row))
        else {
            return Ok(None);
        };
        if !matches!(side, 0 | 1) {
            let message =
                format!("regexp_instr takes 0 for the start or 1 for the end, not {side}");
            return Err(Code::BadOption.error(message));
        }
        let Some(span) = locator.locate(&subject, start, number, group)? else {
            return Ok(Some(0));
        };
        let offset = if side == 0 { span.start } else { span.end };
        Ok(Some((count_characters(&subject.text[..offset]) + 1) as i32))
    })
}

/// A piece of a replacement.
enum Piece<'a> {
    Literal(&'a str),
    /// Group 0 is the whole match.
    Group(usize),
}

fn read_replacement<'a>(mut rest: &'a str, pieces: &mut Vec<Piece<'a>>) {
    pieces.clear();
    while let Some((before, after)) = rest.split_once('\\') {
        let (piece, length) = match after.bytes().next() {
            Some(digit @ b'1'..=b'9') => (Piece::Group(usize::from(digit - b'0')), 1),
            Some(b'&') => (Piece::Group(0), 1),
            Some(b'\\') => (Piece::Literal("\\"), 1),
            _ => (Piece::Literal("\\"), 0),
        };
        pieces.extend([Piece::Literal(before), piece]);
        rest = &after[length..];
    }
    pieces.push(Piece::Literal(rest));
}

fn push_replacement(
    text: &str,
    span: &Range<usize>,
    pieces: &[Piece],
    groups: &Groups,
    out: &mut Writer,
) -> Result<()> {
    for piece in pieces {
        out.push(match *piece {
            Piece::Literal(literal) => literal,
            Piece::Group(0) => &text[span.clone()],
            Piece::Group(number) => groups.get(number).map_or("", |span| &text[span]),
        })?;
    }
    Ok(())
}

fn replace(call: &Arguments) -> Result<ArrayRef> {
    let (start_at, flags_at) = if is_text(call, 3) { (ABSENT, 3) } else { (3, 5) };
    let subjects = Subjects::new(call, flags_at);
    let replacements = call.column::<&str>(2);
    let starts = Optional::new(call, start_at, 1_i64);
    let numbers = Optional::new(call, 4, 1_i64);
    let has_number = call.values.len() > 4;
    let mut patterns = Patterns::default();
    let mut groups = Groups::default();
    let mut read_from = None;
    let mut pieces = Vec::new();
    let mut need = Need::Spans;
    write_each(call, |row, out| {
        let (Some(subject), Some(replacement), Some(start), Some(number)) =
            (subjects.get(row), replacements.get(row), starts.get(row), numbers.get(row))
        else {
            return Ok(false);
        };
        if read_from != Some(replacement) {
            read_from = Some(replacement);
            read_replacement(replacement, &mut pieces);
            let has_groups = pieces.iter().any(|piece| matches!(piece, Piece::Group(1..)));
            need = if has_groups { Need::Groups } else { Need::Spans };
        }
        let from = subject.offset(start)?;
        let number = at_least(0, number, "the number of the match")?;
        let (options, is_global) = Options::from_flags(subject.flags)?;
        let pattern = patterns.get(subject.text, subject.source, options, need)?;
        let replaces_all = if has_number { number == 0 } else { is_global };
        let most = if replaces_all { usize::MAX } else { 1 };

        let text = subject.text;
        let mut copied = 0;
        for span in pattern.matches(text, from).skip(number.saturating_sub(1)).take(most) {
            if need == Need::Groups {
                pattern.divide(text, span.clone(), &mut groups);
            }
            out.push(&text[copied..span.start])?;
            push_replacement(text, &span, &pieces, &groups, out)?;
            copied = span.end;
        }
        out.push(&text[copied..])?;
        Ok(true)
    })
}

fn split(call: &Arguments) -> Result<ArrayRef> {
    let subjects = Subjects::new(call, 2);
    let mut patterns = Patterns::default();
    write_arrays(call, |row, out| {
        let Some(subject) = subjects.get(row) else { return Ok(false) };
        let text = subject.text;
        let mut field_start = 0;
        for span in subject.pattern(&mut patterns, Need::Spans)?.matches(text, 0) {
            // An empty match does not split at either end, nor directly after another match.
            if span.start < text.len() && span.end > field_start {
                out.push(Some(&text[field_start..span.start]))?;
                field_start = span.end;
            }
        }
        out.push(Some(&text[field_start..]))?;
        Ok(true)
    })
}
