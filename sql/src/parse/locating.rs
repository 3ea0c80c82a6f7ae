//! Finds the word of a statement that an error is about.

use viewmill_change::{Code, Error};

use super::Script;
use crate::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

/// `error` with its place in the statement `text`, which starts at `line` and `column` of its script.
///
/// An error that names a word points at that. One that has no place yet points at the name that its
/// message quotes last, and failing that at the statement.
pub fn located(error: Error, text: &str, line: u64, column: u64) -> Error {
    if error.position().is_some() && error.word().is_none() {
        return error;
    }
    let mut script = Script { rest: text, start: Location::new(line, column) };
    let tokens = Script::take(&mut script).map(|(tokens, _)| tokens).unwrap_or_default();
    let found = match error.word() {
        Some(word) => {
            let from = error.position().map_or((0, 0), |(line, column)| (line.into(), column.into()));
            let is_later = |token: &&TokenWithSpan| (token.span.start.line, token.span.start.column) >= from;
            tokens.iter().filter(is_later).find(|token| spells(&token.token, word))
        }
        None => quoted_name(&error, &tokens),
    };
    match found.map(|token| token.span.start) {
        Some(start) => error.unplaced().near(start.line, start.column),
        None => error.near(line, column),
    }
}

fn quoted_name<'a>(error: &Error, tokens: &'a [TokenWithSpan]) -> Option<&'a TokenWithSpan> {
    let names = Vec::from_iter(error.message().split('"').skip(1).step_by(2));
    names.into_iter().rev().find_map(|name| {
        let last_part = name.rsplit('.').next().unwrap_or(name);
        let mut alike = tokens.iter().filter(|token| spells(&token.token, name) || spells(&token.token, last_part));
        if error.is(Code::DuplicateColumn) { alike.next_back() } else { alike.next() }
    })
}

fn spells(token: &Token, text: &str) -> bool {
    match token {
        Token::Word(word) if word.quote_style.is_none() => word.value.eq_ignore_ascii_case(text),
        Token::Word(word) => word.value == text,
        Token::SingleQuotedString(value) => value == text,
        Token::Neq => text == "<>" || text == "!=",
        other => other.to_string() == text,
    }
}
