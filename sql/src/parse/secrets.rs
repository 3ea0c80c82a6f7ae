//! Takes passwords and keys out of a statement's text, so that it can be shown.
//!
//! A statement that does not parse is logged too, and a slip of the pen must not lay its password
//! open. So this reads only tokens, and where it is in doubt it hides too much.

use std::ops::Range;

use viewmill_change::OptionList;

use super::pieces::{Piece, pieces};
use super::spellings::is;
use sqlparser::tokenizer::Token;

const HIDDEN_VALUE: &str = "'***'";

/// The statements that start with these words only hold data, whatever their columns are called.
const DATA_VERBS: [&str; 8] =
    ["select", "with", "values", "explain", "insert", "update", "delete", "merge"];

/// `sql` with `'***'` in the place of each user's password and of each secret option's value.
pub fn without_secrets(sql: &str) -> String {
    if !may_have_secrets(sql) {
        return sql.into();
    }
    let (pieces, end) = pieces(sql);
    let mut secrets = find_secrets(sql, &pieces);
    if end < sql.len() {
        // A quote is missing or unescaped, so any word after the first quote may be part of a secret.
        let first_quote = sql.find(['\'', '"', '`', '$']).unwrap_or(end).min(end);
        let start = secrets.first().map_or(first_quote, |first| first.start.min(first_quote));
        secrets.clear();
        secrets.push(start..sql.len());
    }
    let mut shown = String::new();
    let mut copied = 0;
    for secret in secrets {
        shown.push_str(&sql[copied..secret.start]);
        shown.push_str(HIDDEN_VALUE);
        copied = secret.end;
    }
    shown.push_str(&sql[copied..]);
    shown
}

/// A quick test that few statements pass, and all that have a secret.
fn may_have_secrets(sql: &str) -> bool {
    let mut text = sql.to_ascii_lowercase();
    let has = |word: &str| text.contains(word);
    if has("token")
        || has("credential")
        || (has("create") || has("alter")) && (has("user") || has("role"))
    {
        return true;
    }
    // The other secret options are known by a word anywhere in their names, unless they end in `_id`.
    text.push(' ');
    is_secret_option(text)
}

fn is_secret_option(name: String) -> bool {
    let mut options = OptionList::default();
    options.set(name, String::new());
    options.written_secrets().next().is_some()
}

/// Where the secrets are, in order.
fn find_secrets(sql: &str, pieces: &[Piece]) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    for statement in pieces.split(|piece| piece.token == Token::SemiColon) {
        let Some(first) = statement.first() else { continue };
        let mut holds_data = DATA_VERBS.iter().any(|verb| is(&first.token, verb));
        let mut is_of_user = false;
        let mut at = 0;
        while let Some(Piece { token, .. }) = statement.get(at) {
            let after = &statement[at + 1..];
            // These count in any place, as the semicolon before them may be missing.
            if is(token, "create") || is(token, "alter") {
                holds_data = false;
                let is_replacing = after.first().is_some_and(|next| is(&next.token, "or"));
                let kind = after.get(if is_replacing { 2 } else { 0 });
                is_of_user |=
                    kind.is_some_and(|kind| is(&kind.token, "user") || is(&kind.token, "role"));
            }
            let hidden = if is_of_user {
                password(token, after)
            } else if holds_data {
                0..0
            } else {
                option_value(sql, &statement[..=at], after)
            };
            if hidden.is_empty() {
                at += 1;
            } else {
                secrets.push(after[hidden.start].bytes.start..after[hidden.end - 1].bytes.end);
                at += 1 + hidden.end;
            }
        }
    }
    secrets
}

/// Which of the pieces `after` a token of `CREATE USER` or the like are to be hidden. A password is
/// the last thing in such a statement, and the only string, so all from there on are.
fn password(token: &Token, after: &[Piece]) -> Range<usize> {
    let is_next = match after {
        [] => false,
        [variable, open, _, _] if is_variable(variable, open) => false,
        // The variable's name.
        [_, close] if *token == Token::LParen && close.token == Token::RParen => false,
        [next, ..] => is(token, "password") && !is(&next.token, "password") || is_string(next),
    };
    if is_next { 0..after.len() } else { 0..0 }
}

/// Which of the pieces `after` are the value of a secret option whose name ends `before`.
fn option_value(sql: &str, before: &[Piece], after: &[Piece]) -> Range<usize> {
    use Token::{Assignment, Colon, DoubleEq, Eq, RArrow};
    let start = match after.first() {
        Some(Piece { token: Eq | DoubleEq | RArrow | Colon | Assignment, .. }) => 1,
        Some(next) if is_string(next) => 0,
        _ => return 0..0,
    };
    let value = &after[start..];
    let is_written = !matches!(value, [variable, open, ..] if is_variable(variable, open));
    if !is_written || !is_secret_option(last_name(sql, before)) {
        return 0..0;
    }
    let mut depth = 0;
    let length = value.iter().position(|piece| {
        match piece.token {
            Token::Comma | Token::RParen if depth <= 0 => return true,
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket => depth -= 1,
            _ => {}
        }
        false
    });
    start..start + length.unwrap_or(value.len())
}

/// The name that `pieces` end with, in lower case. It may be quoted, or have dots.
fn last_name(sql: &str, pieces: &[Piece]) -> String {
    let last = pieces.len() - 1;
    let mut first = last;
    while first >= 2 && pieces[first - 1].token == Token::Period {
        first -= 2;
    }
    let written = &sql[pieces[first].bytes.start..pieces[last].bytes.end];
    written.trim_matches(['\'', '"', '`', '$']).to_ascii_lowercase()
}

/// Whether these start `env('NAME')`, which is no secret.
fn is_variable(word: &Piece, open: &Piece) -> bool {
    is(&word.token, "env") && open.token == Token::LParen
}

fn is_string(piece: &Piece) -> bool {
    matches!(
        piece.token,
        Token::SingleQuotedString(_)
            | Token::EscapedStringLiteral(_)
            | Token::DollarQuotedString(_)
            | Token::NationalStringLiteral(_)
            | Token::UnicodeStringLiteral(_)
    )
}
