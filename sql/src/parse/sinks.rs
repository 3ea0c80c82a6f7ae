//! What follows a sink's name in `CREATE SINK`.
//!
//! `sqlparser` would take the `WITH (...)` after a query for hints on the query's last table, so the
//! options are cut off before it sees the query.

use viewmill_change::{OptionList, Result};

use super::pieces::pieces;
use super::read_all;
use super::spellings::is;
use super::statements::Reader;
use super::streaming::takes_emit;
use crate::SinkInput;
use sqlparser::tokenizer::Token;

/// Whether these two tokens are `WITH (`.
fn start_options(first: &Token, second: &Token) -> bool {
    is(first, "with") && *second == Token::LParen
}

/// Reads `FROM relation WITH (...)` or `AS query WITH (...)`.
pub(super) fn input_and_options(reader: &mut Reader) -> Result<(SinkInput, OptionList)> {
    if reader.takes("FROM") {
        let relation = reader.path()?;
        reader.expect("WITH")?;
        return Ok((SinkInput::Relation(relation), reader.options()?));
    }
    if !reader.takes("AS") {
        return Err(reader.expected("FROM or AS"));
    }
    let mut tokens = Vec::new();
    while reader.0.peek_token_ref().token != Token::EOF {
        tokens.push(reader.0.next_token());
    }
    let with = tokens.windows(2).rposition(|pair| start_options(&pair[0].token, &pair[1].token));
    let Some(with) = with else {
        return Err(reader.expected("WITH and the sink's options"));
    };
    let options = tokens.split_off(with + 1);
    tokens.pop();
    let input = read_all(tokens, |reader| {
        Ok(SinkInput::Query { query: reader.query()?, emits_on_close: takes_emit(reader) })
    })?;
    Ok((input, read_all(options, |reader| reader.options())?))
}

/// The query of a `CREATE SINK ... AS query`, as it was written. None if `sql` has none.
pub fn query_of_sink(sql: &str) -> Option<&str> {
    let (pieces, _) = pieces(sql);
    // A part of the sink's name may be the word `as` too, but no query starts with what follows that.
    let as_word = pieces.windows(2).position(|pair| {
        is(&pair[0].token, "as") && pair[1].token != Token::Period && !is(&pair[1].token, "as")
    })?;
    let with = pieces.windows(2).rposition(|pair| start_options(&pair[0].token, &pair[1].token))?;
    let query = pieces.get(as_word + 1..with)?;
    sql.get(query.first()?.bytes.start..query.last()?.bytes.end)
}
