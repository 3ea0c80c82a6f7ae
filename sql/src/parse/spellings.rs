//! PostgreSQL's spellings that the parser does not know. Each is put in a form that it does know, or
//! is refused by name.

use viewmill_change::{Code, Result};

use crate::algebra::HIDDEN;
use crate::template::{NOTHING, SYMMETRIC};
use crate::unsupported;
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Two words in a row, and the clause that they are a sign of.
const REFUSED: [(&str, &str, &str); 6] = [
    ("row", "exclude", "EXCLUDE in a window's frame"),
    ("preceding", "exclude", "EXCLUDE in a window's frame"),
    ("following", "exclude", "EXCLUDE in a window's frame"),
    ("by", "distinct", "GROUP BY DISTINCT"),
    ("like", "all", "LIKE ALL"),
    ("ilike", "all", "ILIKE ALL"),
];

/// The function that `TRIM(side FROM text, characters)` is.
const TRIMS: [(&str, &str); 3] = [("both", "btrim"), ("leading", "ltrim"), ("trailing", "rtrim")];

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
    if *token == Token::RParen
        && let [.., word, open, schema, dot, operator] = &out[..]
        && is(&word.token, "operator")
        && (&open.token, &dot.token) == (&Token::LParen, &Token::Period)
        && is(&schema.token, "pg_catalog")
    {
        let operator = operator.clone();
        out.splice(out.len() - 5.., [operator]);
        return Ok(false);
    }
    let touches = out.last().is_some_and(|last| last.span.end == span.start);
    if touches
        && let Some(text) = raw_text(token)
        && out.pop_if(|last| is(&last.token, "r")).is_some()
    {
        out.push(TokenWithSpan::new(Token::SingleQuotedString(text.into()), *span));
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
    if !super::streaming::keeps(token, *span, out).map_err(placed)? {
        return Ok(false);
    }
    let back = |count: usize| out.len().checked_sub(count).map_or(&Token::EOF, |at| &out[at].token);
    let follows_bracket = |word: &str| *back(2) == Token::LParen && is(back(3), word);
    if is(token, "from") && follows_bracket("exists") && is(back(1), "select") {
        out.push(TokenWithSpan::new(Token::Number("1".into(), false), *span));
    } else if is(token, "from") && *back(1) == Token::LParen && is(back(2), "trim") {
        let at = out.len() - 2;
        out[at].token = Token::make_word("btrim", None);
        return Ok(false);
    } else if is(token, "from")
        && follows_bracket("trim")
        && let Some((_, name)) = TRIMS.iter().find(|(side, _)| is(back(1), side))
    {
        out.pop();
        let at = out.len() - 2;
        out[at].token = Token::make_word(name, None);
        return Ok(false);
    } else if is(token, "from")
        && *back(1) == Token::RParen
        && is(back(4), "week")
        && is(back(6), "extract")
    {
        let field = Token::make_word(&format!("week({})", back(2)), Some('"'));
        out.splice(out.len() - 4.., [TokenWithSpan::new(field, *span)]);
    } else if is(back(1), "between") && (is(token, "symmetric") || is(token, "asymmetric")) {
        let mark = is(token, "symmetric").then(|| Token::make_word(SYMMETRIC, Some('"')));
        out.extend(mark.map(|mark| TokenWithSpan::new(mark, *span)));
        return Ok(false);
    } else if is(token, "nothing") && is(back(1), "do") && is(back(2), "then") {
        out.pop();
        let action = idle_action(out);
        out.extend(action.into_iter().map(|token| TokenWithSpan::new(token, *span)));
        return Ok(false);
    } else if (is(token, "preceding") || is(token, "following"))
        && is(back(1), "interval")
        && matches!((back(3), back(2)), (Token::SingleQuotedString(_), Token::DoubleColon))
    {
        // A quoted offset is read as an interval anyway.
        out.truncate(out.len() - 2);
    }
    Ok(true)
}

/// What `token` holds if it follows the `r` of a raw string. A backslash is itself in any string.
fn raw_text(token: &Token) -> Option<&str> {
    match token {
        Token::SingleQuotedString(text) => Some(text),
        Token::Word(word) if word.quote_style == Some('"') => Some(&word.value),
        _ => None,
    }
}

/// An action that stands for `DO NOTHING` in the clause of a `MERGE` that `before` ends with.
fn idle_action(before: &[TokenWithSpan]) -> Vec<Token> {
    let has = |at: usize, word: &str| before.get(at).is_some_and(|it| is(&it.token, word));
    let starts =
        |at: &usize| has(*at, "when") && (has(at + 1, "matched") || has(at + 2, "matched"));
    let has_no_row = (0..before.len())
        .rfind(starts)
        .is_some_and(|at| has(at + 1, "not") && !has(at + 4, "source"));
    let [column, null] = [Token::make_word(NOTHING, Some('"')), Token::make_keyword("NULL")];
    let word = Token::make_keyword;
    match has_no_row {
        true => vec![
            word("INSERT"),
            Token::LParen,
            column,
            Token::RParen,
            word("VALUES"),
            Token::LParen,
            null,
            Token::RParen,
        ],
        false => vec![word("UPDATE"), word("SET"), column, Token::Eq, null],
    }
}

/// Makes JSON's operators of `?`, `?|` and `?&`, which have been read as parameters.
pub(super) fn with_question_marks(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut out: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut rest = tokens.into_iter().peekable();
    while let Some(mut token) = rest.next() {
        if matches!(&token.token, Token::Placeholder(name) if name == "?")
            && out.last().is_some_and(|last| ends_operand(&last.token))
            && rest.peek().is_some_and(|next| !matches!(next.token, Token::Comma | Token::RParen))
        {
            let is_part = |next: &TokenWithSpan| {
                next.span.start == token.span.end
                    && matches!(next.token, Token::Pipe | Token::Ampersand)
            };
            token.token = match rest.next_if(is_part).map(|next| next.token) {
                Some(Token::Pipe) => Token::QuestionPipe,
                Some(_) => Token::QuestionAnd,
                None => Token::Question,
            };
        }
        out.push(token);
    }
    out
}

pub(super) fn ends_operand(token: &Token) -> bool {
    match token {
        Token::Word(_) => !["select", "where", "and", "or", "between", "like", "limit"]
            .iter()
            .any(|word| is(token, word)),
        other => matches!(
            other,
            Token::RParen
                | Token::RBracket
                | Token::Number(..)
                | Token::SingleQuotedString(_)
                | Token::DollarQuotedString(_)
                | Token::Placeholder(_)
        ),
    }
}

/// Whether `token` is the unquoted word `keyword`.
pub(super) fn is(token: &Token, keyword: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
}
