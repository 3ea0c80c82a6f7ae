//! The clauses of event time: `WATERMARK FOR`, `EMIT ON WINDOW CLOSE` and `ASOF JOIN`.
//!
//! The parser knows only one spelling of the last. The others are given to it as a `GLOBAL` join, which
//! no statement may have.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::IntervalMonthDayNanoType;
use viewmill_change::partition::Span;
use viewmill_change::{Code, Result, convert, types};
use viewmill_plan::catalog::interval;

use super::spellings::{ends_operand, is};
use super::statements::Reader;
use crate::{Watermark, unsupported};
use sqlparser::tokenizer::{self, Token, TokenWithSpan};

/// Stands for `EMIT ON WINDOW CLOSE`. The parser ends a query there, and no statement holds one.
const EMIT: Token = Token::SemiColon;

/// Whether the word `token` is to follow the tokens in `out`, which may be changed to suit it.
pub(super) fn keeps(
    token: &Token,
    span: tokenizer::Span,
    out: &mut Vec<TokenWithSpan>,
) -> Result<bool> {
    if is(token, "close")
        && let Some(start) = start_of(&["emit", "on", "window"], out)
    {
        let is_kept =
            |word: &TokenWithSpan| is(&word.token, "materialized") || is(&word.token, "sink");
        if !is(&out[0].token, "create") || !out.iter().take(4).any(is_kept) || depth(out) > 0 {
            let error = unsupported("EMIT ON WINDOW CLOSE in this place");
            return Err(error.with_hint("put it after the query of a materialized view or a sink"));
        }
        out.splice(start.., [TokenWithSpan::new(EMIT, span)]);
        return Ok(false);
    } else if is(token, "join") {
        mark_as_of(out)?;
    } else if is(token, "match_condition") {
        let is_mark = |at: &usize| is(&out[*at].token, "global") && depth(&out[*at..]) == 0;
        let last_join =
            (0..out.len()).rfind(|at| is(&out[*at].token, "join") && depth(&out[*at..]) == 0);
        if let Some(join) = last_join
            && let Some(mark) = (join.saturating_sub(2)..join).find(is_mark)
        {
            out.splice(mark..join, [TokenWithSpan::new(Token::make_keyword("ASOF"), span)]);
        }
    }
    Ok(true)
}

/// Respells the words before a `JOIN` that `out` ends with, if they make it an as-of join.
fn mark_as_of(out: &mut Vec<TokenWithSpan>) -> Result<()> {
    let follows_table = |start: &usize| {
        out[..*start].last().is_some_and(|before| {
            let starts_name =
                ["as", "from", "join", "on"].iter().any(|word| is(&before.token, word));
            ends_operand(&before.token) && !starts_name
        })
    };
    let find = |first: &str, kinds: &[&[&str]]| {
        kinds
            .iter()
            .find_map(|kind| start_of(&[&[first], *kind].concat(), out).filter(follows_table))
    };
    let [inner, left]: [&[&[&str]]; 2] = [&[&[], &["inner"]], &[&["left"], &["left", "outer"]]];
    let others: &[&[&str]] = &[&["right"], &["right", "outer"], &["full"], &["full", "outer"]];
    if [inner, left, others, &[&["cross"], &["semi"], &["anti"]]]
        .iter()
        .any(|kinds| find("global", kinds).is_some())
    {
        return Err(unsupported("GLOBAL JOIN"));
    } else if find("asof", others).is_some() {
        return Err(unsupported("a RIGHT or FULL ASOF join"));
    }
    let (start, words) =
        match (find("asof", left).or(find("left", &[&["asof"]])), find("asof", inner)) {
            (Some(start), _) => (start, &["GLOBAL", "LEFT"][..]),
            (None, Some(start)) => (start, &["GLOBAL"][..]),
            (None, None) => return Ok(()),
        };
    let span = out[start].span;
    out.splice(
        start..,
        words.iter().map(|word| TokenWithSpan::new(Token::make_keyword(word), span)),
    );
    Ok(())
}

/// Where `words` start, if `tokens` end with them.
fn start_of(words: &[&str], tokens: &[TokenWithSpan]) -> Option<usize> {
    let start = tokens.len().checked_sub(words.len())?;
    tokens[start..].iter().zip(words).all(|(token, word)| is(&token.token, word)).then_some(start)
}

/// How many more brackets `tokens` open than they close.
fn depth(tokens: &[TokenWithSpan]) -> isize {
    let step = |it: &TokenWithSpan| {
        isize::from(it.token == Token::LParen) - isize::from(it.token == Token::RParen)
    };
    tokens.iter().map(step).sum()
}

/// Moves past `EMIT ON WINDOW CLOSE`, if it is next.
pub(super) fn takes_emit(reader: &mut Reader) -> bool {
    reader.0.consume_token(&EMIT)
}

/// What follows `WATERMARK FOR`.
pub(super) fn watermark(reader: &mut Reader) -> Result<Watermark> {
    let column = reader.name()?;
    reader.expect("AS")?;
    let start = reader.0.peek_token_ref().span.start;
    let refusal = || {
        let hint = format!("write {column}, or {column} - INTERVAL '10 seconds'");
        unsupported("this expression as a WATERMARK").with_hint(hint).near(start.line, start.column)
    };
    if reader.name().ok().as_ref() != Some(&column) {
        return Err(refusal());
    }
    let mut delay_micros = 0;
    if reader.sees("- INTERVAL") && reader.takes("-") {
        delay_micros = delay(reader)?.filter(|micros| *micros >= 0).ok_or_else(|| {
            Code::BadOption.error("the delay of a WATERMARK cannot have months, or be below zero")
        })?;
    }
    if !reader.sees(",") && !reader.sees(")") {
        return Err(refusal());
    }
    Ok(Watermark { column, delay_micros })
}

/// The microseconds of the interval that is next, unless it has months.
fn delay(reader: &mut Reader) -> Result<Option<i64>> {
    if matches!(reader.0.peek_nth_token_ref(2).token, Token::Word(_)) {
        return Ok(match reader.length()? {
            Some(Span::Months(_)) => None,
            Some(Span::Micros(micros)) => Some(micros),
            None => Some(0),
        });
    }
    reader.expect("INTERVAL")?;
    let text: ArrayRef = Arc::new(StringArray::from(vec![reader.value()?]));
    let read = convert(&text, &types::INTERVAL)?;
    Ok(interval::micros(read.as_primitive::<IntervalMonthDayNanoType>().value(0)))
}
