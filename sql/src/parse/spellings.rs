//! PostgreSQL's spellings that the parser does not know. Each is put in a form that it does know, or
//! is refused by name.

use viewmill_change::{Code, Result};

use crate::algebra::HIDDEN;
use crate::sqlparser::tokenizer::{Token, TokenWithSpan};
use crate::unsupported;

/// Two words in a row, and the clause that they are a sign of.
const REFUSED: [(&str, &str, &str); 8] = [
    ("row", "exclude", "EXCLUDE in a window's frame"),
    ("preceding", "exclude", "EXCLUDE in a window's frame"),
    ("following", "exclude", "EXCLUDE in a window's frame"),
    ("between", "symmetric", "BETWEEN SYMMETRIC"),
    ("then", "do", "DO NOTHING in MERGE"),
    ("by", "distinct", "GROUP BY DISTINCT"),
    ("like", "all", "LIKE ALL"),
    ("ilike", "all", "ILIKE ALL"),
];

/// Whether `token` is to follow the tokens in `out`, which may be changed to suit it.
pub(super) fn keeps(token: &TokenWithSpan, out: &mut Vec<TokenWithSpan>) -> Result<bool> {
    let TokenWithSpan { token, span } = token;
    let placed = |error: viewmill_change::Error| error.near(span.start.line, span.start.column);
    // A literal goes on in one that starts on a later line.
    if let Token::SingleQuotedString(more) = token
        && let Some(TokenWithSpan { token: Token::SingleQuotedString(text), span: before }) =
            out.last_mut()
        && before.end.line < span.start.line
    {
        text.push_str(more);
        before.end = span.end;
        return Ok(false);
    }
    let Token::Word(word) = token else { return Ok(true) };
    if word.value.contains(HIDDEN) {
        return Err(placed(Code::Syntax.error("a name cannot hold the character U+0001")));
    }
    let back = |count: usize| out.len().checked_sub(count).map_or(&Token::EOF, |at| &out[at].token);
    let is_refused =
        |(first, second, _): &&(&str, &str, &str)| is(token, second) && is(back(1), first);
    if let Some((.., clause)) = REFUSED.iter().find(is_refused) {
        return Err(placed(unsupported(clause)));
    }
    let follows_bracket = |word: &str| *back(2) == Token::LParen && is(back(3), word);
    if is(token, "from") && follows_bracket("exists") && is(back(1), "select") {
        out.push(TokenWithSpan::new(Token::Number("1".into(), false), *span));
    } else if is(token, "from") && follows_bracket("trim") {
        return Ok(!["both", "leading", "trailing"].iter().any(|side| is(back(1), side)));
    } else if (is(token, "preceding") || is(token, "following"))
        && is(back(1), "interval")
        && matches!((back(3), back(2)), (Token::SingleQuotedString(_), Token::DoubleColon))
    {
        // A quoted offset is read as an interval anyway.
        out.truncate(out.len() - 2);
    }
    Ok(true)
}

/// Whether `token` is the unquoted word `keyword`.
pub(super) fn is(token: &Token, keyword: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
}
