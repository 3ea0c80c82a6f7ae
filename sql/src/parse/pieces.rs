//! A text as its tokens, each with the bytes that it was read from.

use std::ops::Range;

use crate::dialect::Viewmill;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

/// A token that is not white space or a comment.
pub(super) struct Piece {
    pub token: Token,
    pub bytes: Range<usize>,
}

/// The tokens of `sql`, and where they end. That is short of the text's end if the rest cannot be read,
/// as when a quote is not closed.
pub(super) fn pieces(sql: &str) -> (Vec<Piece>, usize) {
    let mut tokens = Vec::new();
    // The tokens before an error are kept.
    let _ = Tokenizer::new(&Viewmill::default(), sql).tokenize_with_location_into_buf(&mut tokens);
    let mut pieces = Vec::new();
    let mut characters = sql.chars();
    let mut place = Location::new(1, 1);
    let mut end = 0;
    for TokenWithSpan { token, span } in tokens {
        let start = end;
        while place < span.end
            && let Some(character) = characters.next()
        {
            end += character.len_utf8();
            place = match character {
                '\n' => Location::new(place.line + 1, 1),
                _ => Location::new(place.line, place.column + 1),
            };
        }
        if !matches!(token, Token::Whitespace(_)) {
            pieces.push(Piece { token, bytes: start..end });
        }
    }
    (pieces, end)
}

/// One statement's tokens with no comments, one space between them, and unquoted words in lower case.
/// Equal statements in other layouts give equal texts. It keeps any password that the statement has.
pub fn canonical_text(sql: &str) -> String {
    let (pieces, end) = pieces(sql);
    let mut texts = Vec::new();
    for Piece { token, bytes } in pieces {
        match token {
            Token::SemiColon => {}
            Token::Word(word) if word.quote_style.is_none() => {
                texts.push(word.value.to_ascii_lowercase());
            }
            _ => texts.push(sql[bytes].to_string()),
        }
    }
    if end < sql.len() {
        texts.push(sql[end..].to_string());
    }
    texts.join(" ")
}
