//! Finds the word of a statement that an error is about.

use viewmill_change::{Code, Error};

use super::Script;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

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
        Some(word) => named_word(word, error.position().unwrap_or_default(), &tokens),
        None => quoted_name(&error, &tokens),
    };
    match found.map(|token| token.span.start) {
        Some(start) => error.unplaced().near(start.line, start.column),
        None => error.near(line, column),
    }
}

/// An operator stands before the operand that its error points at, and another word after the start
/// of its clause.
fn named_word<'a>(
    word: &str,
    (line, column): (u32, u32),
    tokens: &'a [TokenWithSpan],
) -> Option<&'a TokenWithSpan> {
    let place = Location::new(line.into(), column.into());
    let is_operator = !word.starts_with(char::is_alphabetic)
        || ["in", "like", "ilike", "similar"].contains(&word.to_lowercase().as_str());
    let mut alike = tokens.iter().filter(|token| spells(&token.token, word));
    let before = alike.clone().rfind(|token| token.span.start <= place).filter(|_| is_operator);
    before.or_else(|| alike.find(|token| token.span.start >= place))
}

fn quoted_name<'a>(error: &Error, tokens: &'a [TokenWithSpan]) -> Option<&'a TokenWithSpan> {
    let names = Vec::from_iter(error.message().split('"').skip(1).step_by(2));
    names.into_iter().rev().find_map(|name| {
        let last_part = name.rsplit('.').next().unwrap_or(name);
        let mut alike = tokens
            .iter()
            .filter(|token| spells(&token.token, name) || spells(&token.token, last_part));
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
