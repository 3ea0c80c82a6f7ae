//! Splits a script into statements, and parses each when its turn comes.

mod access;
mod alterations;
mod columns;
mod definitions;
mod imports;
mod indexes;
mod locating;
mod partitions;
mod pieces;
mod refreshes;
mod requests;
mod routines;
mod secrets;
mod sinks;
mod spellings;
mod statements;
mod streaming;
mod tokens;

use std::ops::ControlFlow;

use viewmill_change::{Code, Error, Result};

use crate::dialect::Viewmill;
use crate::name::{Path, folded};
use crate::statement::{Request, Statement};
use crate::walk;
pub use locating::located;
pub use pieces::canonical_text;
pub use secrets::without_secrets;
pub use sinks::query_of_sink;
use spellings::with_question_marks;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

/// The longest statement.
pub const MAX_STATEMENT_BYTES: usize = 16 << 20;

/// About the memory that parsing and binding `sql` will take. It is nearly all for the tokens, so a
/// long string costs little.
pub fn parsing_bytes(sql: &str) -> usize {
    const TOKEN_BYTES: usize = 512;
    let outside_strings = sql.split('\'').step_by(2).flat_map(str::bytes);
    outside_strings.filter(|byte| byte.is_ascii_punctuation()).count() * TOKEN_BYTES
}

/// The statements of some SQL text.
pub struct Script<'a> {
    rest: &'a str,
    /// Where `rest` starts.
    start: Location,
}

/// A statement, and where it came from.
pub struct Parsed<'a> {
    pub statement: Statement,
    pub text: &'a str,
    pub line: u64,
    pub column: u64,
    /// The greatest `n` of its parameters `$n`.
    pub parameters: usize,
}

impl<'a> Script<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.trim_start_matches('\u{feff}'), start: Location::new(1, 1) }
    }

    /// Takes the next statement's tokens and text. Only about as much as it needs is tokenised, so
    /// a long script costs no more memory than its longest statement.
    fn take(&mut self) -> Result<(Vec<TokenWithSpan>, &'a str)> {
        let mut reach = 0;
        loop {
            let from = self.rest.ceil_char_boundary(reach * 2);
            reach = self.rest[from..].find(';').map_or(self.rest.len(), |at| from + at + 1);
            let window =
                &self.rest[..self.rest.floor_char_boundary(reach.min(MAX_STATEMENT_BYTES))];
            let mut tokens = Vec::new();
            let outcome = Tokenizer::new(&Viewmill::default(), window)
                .tokenize_with_location_into_buf(&mut tokens);
            let end = tokens.iter().position(|token| token.token == Token::SemiColon);
            match (end, outcome) {
                (None, _) if reach > MAX_STATEMENT_BYTES => {
                    let limit = MAX_STATEMENT_BYTES >> 20;
                    let error =
                        Code::Limit.error(format!("a statement may have at most {limit} MiB"));
                    return Err(error.near(self.start.line, self.start.column));
                }
                (None, _) if reach < self.rest.len() => continue,
                (None, Err(error)) => {
                    let at = self.placed(error.location);
                    return Err(syntax_error(&error.message).near(at.line, at.column));
                }
                (end, _) => tokens.truncate(end.map_or(tokens.len(), |end| end + 1)),
            }
            let offset = |at: Location| {
                let line: usize =
                    window.split_inclusive('\n').take(at.line as usize - 1).map(str::len).sum();
                let column = window[line..].char_indices().nth(at.column as usize - 1);
                column.map_or(window.len(), |(column, _)| line + column)
            };
            let stop = tokens.last().map_or(Location::new(1, 1), |last| last.span.end);
            tokens.retain(|token| !matches!(token.token, Token::Whitespace(_) | Token::SemiColon));
            let ends = tokens.first().zip(tokens.last());
            let text = ends.map_or("", |(first, last)| {
                &window[offset(first.span.start)..offset(last.span.end)]
            });
            for token in &mut tokens {
                (token.span.start, token.span.end) =
                    (self.placed(token.span.start), self.placed(token.span.end));
            }
            (self.rest, self.start) = (&self.rest[offset(stop)..], self.placed(stop));
            return Ok((with_question_marks(with_brackets_apart(tokens)), text));
        }
    }

    /// A place in `rest` as one in the whole script.
    fn placed(&self, at: Location) -> Location {
        let column = if at.line == 1 { self.start.column - 1 + at.column } else { at.column };
        Location::new(self.start.line + at.line - 1, column)
    }
}

/// Splits the `>>` of `STRUCT<a STRUCT<b INT>>[]`, as the parser would give the `[]` to the inner type.
fn with_brackets_apart(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    for at in (1..tokens.len()).rev() {
        if tokens[at].token == Token::LBracket && tokens[at - 1].token == Token::ShiftRight {
            tokens[at - 1].token = Token::Gt;
            tokens.insert(at, tokens[at - 1].clone());
        }
    }
    tokens
}

impl<'a> Iterator for Script<'a> {
    type Item = Result<Parsed<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            let (tokens, text) = match self.take() {
                Ok(taken) => taken,
                Err(error) => {
                    self.rest = "";
                    return Some(Err(error));
                }
            };
            if let Some(Location { line, column }) = tokens.first().map(|first| first.span.start) {
                let parsed = parameter_count(&tokens).and_then(|parameters| {
                    let mut statement = parse(tokens)?;
                    if let Statement::Request(Request::Prepare { parameters: own, .. }) =
                        &mut statement
                    {
                        *own = parameters;
                        return Ok(Parsed { statement, text, line, column, parameters: 0 });
                    }
                    // In a function's body they are its arguments.
                    let parameters = if matches!(statement, Statement::CreateFunction(_)) {
                        0
                    } else {
                        parameters
                    };
                    Ok(Parsed { statement, text, line, column, parameters })
                });
                return Some(parsed.map_err(|error| located(error, text, line, column)));
            }
        }
        None
    }
}

impl Path {
    /// Reads a name as SQL would.
    pub fn parse(text: &str) -> Result<Self> {
        match Script::new(&format!("DESCRIBE TABLE {text}")).collect::<Result<Vec<_>>>().as_deref()
        {
            Ok([Parsed { statement: Statement::Describe(path), .. }]) => Ok(path.clone()),
            _ => Err(Code::Syntax.error(format!("{text} is not a valid name"))),
        }
    }
}

/// The schemas that the value of `search_path` lists.
pub fn search_path(text: &str) -> Result<Vec<Path>> {
    let text = text.replace("\"$user\"", "$user").replace("$user", "\"$user\"");
    if ["", "\"\""].contains(&text.trim()) {
        return Ok(Vec::new());
    }
    let names =
        part(&text, |parser| parser.parse_comma_separated(|it| it.parse_object_name(false)));
    names.map_err(Error::unplaced)?.iter().map(Path::new).collect()
}

/// Whether `statement` is one of those in `script`, leaving aside spaces, comments, the letter case
/// of words, `OR REPLACE` and `IF NOT EXISTS`.
pub fn holds_statement(script: &str, statement: &str) -> bool {
    let statements = |text: &str| {
        let word = |token: &Token| match token {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
            other => format!("{other:?}"),
        };
        let tokens = Tokenizer::new(&Viewmill::default(), text).tokenize().unwrap_or_default();
        let words = |tokens: &[Token]| {
            Vec::from_iter(
                tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).map(word),
            )
            .join(" ")
        };
        Vec::from_iter(tokens.split(|token| *token == Token::SemiColon).map(|tokens| {
            words(tokens).replacen("create or replace ", "create ", 1).replacen(
                " if not exists ",
                " ",
                1,
            )
        }))
    };
    statements(statement).first().is_some_and(|statement| statements(script).contains(statement))
}

fn parameter_count(tokens: &[TokenWithSpan]) -> Result<usize> {
    tokens.iter().try_fold(0, |count, TokenWithSpan { token, span }| match token {
        Token::Placeholder(name) => match crate::parameters::index(name) {
            Some(index) => Ok(count.max(index + 1)),
            None => Err(syntax_error(&format!("{name} is no parameter"))
                .with_hint("write $1 to $65535")
                .near(span.start.line, span.start.column)),
        },
        _ => Ok(count),
    })
}

fn parse(tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    read_all(tokens::prepare(tokens)?, |reader| reader.statement())
}

/// Fails unless `read` takes all of `tokens`, which have been prepared.
fn read_all<T>(
    tokens: Vec<TokenWithSpan>,
    read: impl FnOnce(&mut statements::Reader) -> Result<T>,
) -> Result<T> {
    let dialect = Viewmill::default();
    let parser = Parser::new(&dialect).with_recursion_limit(4 * tokens::MAX_DEPTH);
    let mut reader = statements::Reader(parser.with_tokens_with_locations(tokens));
    let found = read(&mut reader)?;
    reader.end()?;
    Ok(found)
}

/// Reads all of `text` as one part of a statement.
fn part<T>(text: &str, read: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
    part_with(text, 0, read)
}

/// Likewise for a text that may have so many `parameters`.
fn part_with<T>(
    text: &str,
    parameters: usize,
    read: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<T> {
    let mut tokens = Tokenizer::new(&Viewmill::default(), text)
        .tokenize_with_location()
        .map_err(|error| syntax_error(&error.message))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let tokens = with_question_marks(tokens);
    if parameter_count(&tokens)? > parameters {
        return Err(crate::parameters::no_value(parameters));
    }
    let dialect = Viewmill::default();
    let parser = Parser::new(&dialect).with_recursion_limit(4 * tokens::MAX_DEPTH);
    let mut reader =
        statements::Reader(parser.with_tokens_with_locations(tokens::prepare(tokens)?));
    let part = read(&mut reader.0).map_err(from_parser)?;
    reader.end().map(|()| part)
}

/// An expression of a metric view.
pub(crate) fn expression(text: &str) -> Result<crate::ast::Expr> {
    let expr = part(text, |parser| parser.parse_expr())?;
    refuse_session_calls(&expr, "a metric view")?;
    Ok(expr)
}

/// Fails if `expr` calls a function of the session. It is kept in `place` as it was written, and would
/// be run with the rights of whoever came to use it.
fn refuse_session_calls(expr: &crate::ast::Expr, place: &str) -> Result<()> {
    let search = walk::visit_expressions(expr, |part| {
        if let crate::ast::Expr::Function(call) = part
            && let Some(word) = call.name.0.last().and_then(|last| last.as_ident())
            && let Some(function) = viewmill_plan::catalog::named(&folded(word)).first()
            && function.needs_session
        {
            return ControlFlow::Break(function.name);
        }
        ControlFlow::Continue(())
    });
    match search {
        ControlFlow::Break(name) => {
            Err(crate::unsupported(format!("{name} in {place}")).naming(name))
        }
        ControlFlow::Continue(()) => Ok(()),
    }
}

pub(crate) fn query(text: &str) -> Result<Box<crate::ast::Query>> {
    part(text, |parser| parser.parse_query())
}

pub(crate) fn item(text: &str) -> Result<crate::ast::SelectItem> {
    part(text, |parser| parser.parse_select_item())
}

pub(crate) fn data_type(text: &str) -> Result<crate::ast::DataType> {
    part(text, |parser| parser.parse_data_type())
}

/// The words of `text` that are not in quotes, in lower case.
pub(crate) fn words(text: &str) -> Vec<String> {
    let word = |token| {
        if let Token::Word(word) = token {
            word.quote_style.is_none().then(|| word.value.to_lowercase())
        } else {
            None
        }
    };
    Tokenizer::new(&Viewmill::default(), text)
        .tokenize()
        .unwrap_or_default()
        .into_iter()
        .filter_map(word)
        .collect()
}

fn syntax_error(message: &str) -> Error {
    Code::Syntax.error(format!(
        "syntax error: {}",
        message.replacen("Expected:", "expected", 1).replacen("found:", "found", 1)
    ))
}

/// The parser's error, with the position taken out of its text.
pub(crate) fn from_parser(error: ParserError) -> Error {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return Code::Limit.error("the statement is nested too deeply");
    };
    let placed = || {
        let (message, place) = message.rsplit_once(" at Line: ")?;
        let (line, column) = place.split_once(", Column: ")?;
        Some(syntax_error(message).near(line.parse().ok()?, column.parse().ok()?))
    };
    placed().unwrap_or_else(|| syntax_error(&message))
}
