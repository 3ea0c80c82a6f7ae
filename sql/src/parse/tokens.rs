//! What must be settled before parsing: the limit on nesting, hyphens in a catalog's name, a null
//! clause that stands last in a call, and other [`spellings`].

use viewmill_change::{Code, Result};

use super::spellings;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

/// The most operators, joins and set operations that may stand on top of each other.
pub(super) const MAX_DEPTH: usize = 1000;
/// The most brackets that may be open at once.
const MAX_BRACKETS: usize = 64;

/// What is known inside one pair of brackets.
#[derive(Default)]
struct Level {
    /// The operators since the last comma, and the depth of the deepest bracket among them.
    operators: usize,
    inner: usize,
    /// Joins and set operations, whose chain a comma does not end.
    links: usize,
    deepest: usize,
    /// Where the first `ORDER` or `LIMIT` is in the output.
    first_clause: Option<usize>,
    in_from: bool,
    is_case: bool,
}

fn keyword(token: Option<&TokenWithSpan>) -> Keyword {
    match token.map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

pub(super) fn prepare(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    use Keyword::*;
    let mut out: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let (mut outer, mut level) = (Vec::<Level>::new(), Level::default());
    let mut rest = &tokens[..];
    while let Some(token) = rest.first() {
        let before_name = match out.last().map(|last| &last.token) {
            Some(Token::Comma | Token::LParen) => level.in_from,
            _ => {
                matches!(
                    keyword(out.last()),
                    FROM | JOIN
                        | TABLE
                        | VIEW
                        | INTO
                        | UPDATE
                        | USING
                        | EXISTS
                        | SCHEMA
                        | DATABASE
                        | DESCRIBE
                        | TRUNCATE
                        | USE
                        | MERGE
                        | NoKeyword
                ) && (keyword(out.last()) != NoKeyword || is_sink(out.last()))
            }
        };
        if before_name && let Some((name, length)) = hyphenated(rest, out.len() < 7) {
            out.extend(name);
            rest = &rest[length..];
            continue;
        }
        if !spellings::keeps(token, &mut out)? {
            rest = &rest[1..];
            continue;
        }
        match (&token.token, keyword(Some(token))) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, CASE) => {
                let is_case = keyword(Some(token)) == CASE;
                outer.push(std::mem::replace(&mut level, Level { is_case, ..Level::default() }));
            }
            (_, END) if !level.is_case => {}
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, END) => {
                let null_clause = matches!(keyword(out.iter().rev().nth(1)), IGNORE | RESPECT);
                if let Some(at) =
                    level.first_clause.filter(|_| null_clause && keyword(out.last()) == NULLS)
                {
                    out[at..].rotate_right(2);
                }
                let depth = level.deepest + 1;
                level = outer.pop().unwrap_or_default();
                level.inner = level.inner.max(depth);
                level.operators +=
                    if token.token == Token::RBracket { MAX_DEPTH / MAX_BRACKETS } else { 0 };
            }
            (Token::Comma, _) | (_, WHEN) => (level.operators, level.inner) = (0, 0),
            (_, JOIN | UNION | INTERSECT | EXCEPT) => {
                (level.operators, level.inner, level.links) = (0, 0, level.links + 1);
            }
            (_, ORDER | LIMIT) => {
                level.first_clause.get_or_insert(out.len());
                level.in_from = false;
            }
            (_, FROM) => level.in_from = keyword(out.last()) != DISTINCT,
            (_, SELECT | WHERE | GROUP | HAVING | QUALIFY | WINDOW | RETURNING) => {
                level.in_from = false
            }
            (
                _,
                AND | OR | NOT | IS | LIKE | ILIKE | IN | BETWEEN | AT | COLLATE | SIMILAR
                | NOTNULL | XOR | OPERATOR,
            ) => {
                level.operators += 1;
            }
            (Token::Word(word), _) if word.value.eq_ignore_ascii_case("isnull") => {
                level.operators += 1
            }
            (Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_), _) => {}
            // A comparison sits beside the chain of ANDs and ORs, not in it.
            (Token::Eq | Token::Period, _) if !matches!(rest.get(2).map(|t| &t.token), Some(t) if *t == token.token) =>
                {}
            _ => level.operators += 1,
        }
        level.deepest = level.deepest.max(level.links + level.operators + level.inner);
        if level.deepest > MAX_DEPTH || outer.len() > MAX_BRACKETS {
            let hint = format!(
                "the limits are {MAX_BRACKETS} open brackets and {MAX_DEPTH} operators in a chain"
            );
            let error = Code::Limit.error("the statement is nested too deeply").with_hint(hint);
            return Err(error.near(token.span.start.line, token.span.start.column));
        }
        // The parser would take these for the start of Hive's own INSERT.
        let is_name =
            keyword(out.last()) == INTO && matches!(keyword(Some(token)), LOCAL | DIRECTORY);
        let name = is_name.then(|| Token::make_word(&token.to_string().to_lowercase(), Some('"')));
        out.push(TokenWithSpan::new(name.unwrap_or(token.token.clone()), token.span));
        // The parser takes no brackets after these.
        let is_bare = matches!(keyword(Some(token)), CURRENT_USER | SESSION_USER)
            && matches!(rest, [_, open, close, ..] if open.token == Token::LParen && close.token == Token::RParen);
        rest = &rest[if is_bare { 3 } else { 1 }..];
    }
    Ok(out)
}

fn is_sink(token: Option<&TokenWithSpan>) -> bool {
    matches!(token.map(|t| &t.token), Some(Token::Word(word)) if word.value.eq_ignore_ascii_case("sink"))
}

/// If `tokens` start with a name such as `my-project-2` before a dot, that name as one token, and
/// how many it replaces. With `alone`, as in `CREATE DATABASE my-project`, it needs no dot.
fn hyphenated(tokens: &[TokenWithSpan], alone: bool) -> Option<(Vec<TokenWithSpan>, usize)> {
    let (mut name, mut length) = (String::new(), 0);
    for (at, token) in tokens.iter().enumerate() {
        let touches = at == 0 || tokens[at - 1].span.end == token.span.start;
        match &token.token {
            _ if !touches || name.ends_with('.') => break,
            Token::Word(word) if word.quote_style.is_none() => name.push_str(&word.value),
            Token::Number(digits, false) if at > 0 => name.push_str(digits),
            Token::Minus if at > 0 => name.push('-'),
            _ => break,
        }
        length = at + 1;
    }
    // The tokeniser reads the `2.` of `my-project-2.sales` as one number.
    let took_dot = name.ends_with('.');
    let dotted = took_dot || tokens.get(length).is_some_and(|next| next.token == Token::Period);
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    if !name.contains('-') || name.ends_with('-') || !(dotted || alone && length == tokens.len()) {
        return None;
    }
    let span = Span::new(tokens[0].span.start, tokens[length - 1].span.end);
    let replacement = [Some(Token::make_word(&name, Some('"'))), took_dot.then_some(Token::Period)];
    Some((
        replacement.into_iter().flatten().map(|token| TokenWithSpan::new(token, span)).collect(),
        length,
    ))
}
