//! PostgreSQL's grammar, with backticks, structs and the few clauses that we take from others.

use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use crate::ast::{
    Expr, LambdaFunction, LambdaFunctionParameter, LambdaSyntax, OneOrManyWithParens,
    UnaryOperator, Value,
};
use crate::template::SYMMETRIC;
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// How often the parser may come back to one operand to read it in another way.
const MAX_READINGS: usize = 256;

/// The grammar for one text. Where a form such as `CAST(...)` cannot be read, the parser tries it
/// again as a call, and in nested forms that would double at each level. So this remembers the
/// operands that have been tried, by the place of their first token.
#[derive(Debug, Default)]
pub(crate) struct Viewmill {
    readings: RefCell<HashMap<usize, Result<usize, ParserError>>>,
    /// The next operand is one that we have handed back to the parser.
    is_delegating: Cell<bool>,
}

impl Viewmill {
    /// An operand with the operator before it, which binds as tightly as it does in PostgreSQL.
    fn operand(&self, parser: &mut Parser) -> Result<Expr, ParserError> {
        let (op, above) = match parser.peek_token_ref().token {
            Token::Minus => (UnaryOperator::Minus, Precedence::AtTz),
            Token::Plus => (UnaryOperator::Plus, Precedence::AtTz),
            Token::Tilde => (UnaryOperator::BitwiseNot, Precedence::PgOther),
            Token::AtSign => (UnaryOperator::PGAbs, Precedence::PgOther),
            Token::PGSquareRoot => (UnaryOperator::PGSquareRoot, Precedence::PgOther),
            Token::PGCubeRoot => (UnaryOperator::PGCubeRoot, Precedence::PgOther),
            Token::Word(ref word) if word.value == SYMMETRIC => {
                let prefix = parser.parse_identifier()?;
                let value = Box::new(parser.parse_subexpr(self.prec_value(Precedence::Between))?);
                return Ok(Expr::Prefixed { prefix, value });
            }
            Token::Word(_) | Token::LParen if opens_lambda(parser) => return lambda(parser),
            _ if opens_query(parser) => return parser.parse_query().map(Expr::Subquery),
            // The stock parser would read `:name` as a parameter.
            Token::Colon => return parser.expected_ref("an expression", parser.peek_token_ref()),
            _ => return self.plain_operand(parser),
        };
        parser.advance_token();
        Ok(Expr::UnaryOp { op, expr: Box::new(parser.parse_subexpr(self.prec_value(above))?) })
    }

    /// An operand as the stock parser reads it, unless that takes a column or a call for the type of
    /// a literal.
    fn plain_operand(&self, parser: &mut Parser) -> Result<Expr, ParserError> {
        let mut is_misread = false;
        let operand = parser.try_parse(|parser| {
            let start = parser.index();
            self.is_delegating.set(true);
            let operand = parser.parse_prefix()?;
            is_misread = is_false_literal(&operand, parser, start);
            // An error takes the parser back to the start.
            if is_misread { Err(ParserError::ParserError(String::new())) } else { Ok(operand) }
        });
        if is_misread { name_or_call(parser) } else { operand }
    }
}

/// Whether `operand`, which was read from the token at `start` on, only looks like `DATE '2025-03-19'`.
///
/// The stock parser takes any name for a type, with `(a, b)` as its modifiers and `[1]` as its size,
/// and much that is no string for the value. So it finds such a literal in `ys[xs[1]:2]`, in
/// `SELECT date "day"` and in `SELECT interval FROM t`.
fn is_false_literal(operand: &Expr, parser: &Parser, start: usize) -> bool {
    match operand {
        Expr::TypedString(literal) => match &literal.value.value {
            Value::DoubleQuotedString(_) => true,
            Value::Placeholder(name) => !name.starts_with('$'),
            _ => false,
        },
        Expr::Interval(interval) => {
            let tokens = (start..parser.index()).map(|at| &parser.token_at(at).token);
            // `INTERVAL n DAY` and `INTERVAL -1 DAY` are known by their units.
            let has_unit = interval.leading_field.is_some();
            match tokens.filter(|token| !matches!(token, Token::Whitespace(_))).nth(1) {
                Some(Token::Word(word)) => {
                    !has_unit || matches!(word.keyword, Keyword::AS | Keyword::FROM)
                }
                Some(Token::Minus | Token::Plus) => !has_unit,
                _ => false,
            }
        }
        _ => false,
    }
}

/// Reads the next word and its arguments, if it has any, with a parser that cannot see what follows.
/// They have passed for a type, so the arguments have no brackets of their own.
fn name_or_call(parser: &mut Parser) -> Result<Expr, ParserError> {
    let mut tokens = vec![parser.next_token()];
    let mut is_open = parser.peek_token_ref().token == Token::LParen;
    while is_open {
        let next = parser.next_token();
        is_open = !matches!(next.token, Token::RParen | Token::EOF);
        tokens.push(next);
    }
    let dialect = Viewmill::default();
    let mut alone = Parser::new(&dialect).with_tokens_with_locations(tokens);
    let operand = alone.parse_expr()?;
    alone.expect_token(&Token::EOF)?;
    Ok(operand)
}

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};

/// Whether the parser is just inside the bracket of a subquery that it would take for a value: one
/// that starts with `VALUES`, or with the bracketed first branch of a set operation.
fn opens_query(parser: &Parser) -> bool {
    let token = |at: usize| &parser.token_at(at).token;
    let is_among = |at: usize, keywords: &[Keyword]| matches!(token(at), Token::Word(word) if keywords.contains(&word.keyword));
    let start = parser.index();
    if start == 0 || *token(start - 1) != Token::LParen {
        return false;
    }
    if *token(start) != Token::LParen {
        return is_among(start, &[Keyword::VALUES]) && *token(start + 1) == Token::LParen;
    }
    let mut depth = 0;
    let mut is_closed = |at: &usize| {
        depth += i32::from(*token(*at) == Token::LParen) - i32::from(*token(*at) == Token::RParen);
        depth == 0 || *token(*at) == Token::EOF
    };
    let end = (start..).find(|at| is_closed(at)).expect("the tokens end");
    is_among(end + 1, &[Keyword::UNION, Keyword::INTERSECT, Keyword::EXCEPT])
}

/// Whether the parser is at `x ->` or `(x) ->` as the second argument of a function that takes a
/// lambda. Anywhere else the arrow is JSON's.
fn opens_lambda(parser: &Parser) -> bool {
    let token = |at: usize| &parser.token_at(at).token;
    let start = parser.index();
    let arrow = start + if *token(start) == Token::LParen { 3 } else { 1 };
    if start == 0 || *token(start - 1) != Token::Comma || *token(arrow) != Token::Arrow {
        return false;
    }
    let mut depth = 0;
    for at in (1..start - 1).rev() {
        match token(at) {
            Token::RParen | Token::RBracket => depth += 1,
            Token::Comma if depth == 0 => return false,
            Token::LParen | Token::LBracket if depth == 0 => {
                let name = token(at - 1).to_string().to_lowercase();
                let mut forms =
                    viewmill_plan::FORMS.iter().filter(|(_, takes, _)| takes.contains("->"));
                return forms.any(|(names, ..)| names.contains(&name.as_str()));
            }
            Token::LParen | Token::LBracket => depth -= 1,
            _ => {}
        }
    }
    false
}

fn lambda(parser: &mut Parser) -> Result<Expr, ParserError> {
    let is_bracketed = parser.consume_token(&Token::LParen);
    let parameter = LambdaFunctionParameter { name: parser.parse_identifier()?, data_type: None };
    if is_bracketed {
        parser.expect_token(&Token::RParen)?;
    }
    parser.expect_token(&Token::Arrow)?;
    let (params, body) = (OneOrManyWithParens::One(parameter), Box::new(parser.parse_expr()?));
    Ok(Expr::Lambda(LambdaFunction { params, body, syntax: LambdaSyntax::Arrow }))
}

/// Whether the next word is `ISNULL`, which would otherwise be taken for an alias.
fn is_null_test(parser: &Parser) -> bool {
    matches!(&parser.peek_token_ref().token, Token::Word(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull"))
}

macro_rules! supports {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool { true })*
    };
}

impl Dialect for Viewmill {
    fn dialect(&self) -> TypeId {
        POSTGRES.dialect()
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '"' || c == '`'
    }

    fn is_identifier_start(&self, c: char) -> bool {
        POSTGRES.is_identifier_start(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        POSTGRES.is_identifier_part(c)
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        POSTGRES.is_reserved_for_identifier(keyword)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        if is_null_test(parser) {
            return Some(Ok(self.prec_value(Precedence::Is)));
        }
        POSTGRES.get_next_precedence(parser)
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let is_literal = matches!(
            parser.peek_token_ref().token,
            Token::Number(..) | Token::SingleQuotedString(_)
        );
        if self.is_delegating.take() || is_literal {
            return None;
        }
        let place = parser.index();
        match self.readings.borrow_mut().entry(place).or_insert(Ok(0)) {
            Err(error) => return Some(Err(error.clone())),
            Ok(MAX_READINGS) => return Some(Err(ParserError::RecursionLimitExceeded)),
            Ok(count) => *count += 1,
        }
        let operand = self.operand(parser);
        if let Err(error) = &operand {
            self.readings.borrow_mut().insert(place, Err(error.clone()));
        }
        Some(operand)
    }

    /// The stock parser would let the right side of `IS DISTINCT FROM` run on over an `AND`.
    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        _: u8,
    ) -> Option<Result<Expr, ParserError>> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        if is_null_test(parser) {
            parser.advance_token();
            return Some(Ok(Expr::IsNull(Box::new(left.clone()))));
        }
        let test = match () {
            _ if parser.parse_keywords(&[IS, DISTINCT, FROM]) => Expr::IsDistinctFrom,
            _ if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) => Expr::IsNotDistinctFrom,
            _ => return None,
        };
        let right = parser.parse_subexpr(self.prec_value(Precedence::Is));
        Some(right.map(|right| test(Box::new(left.clone()), Box::new(right))))
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRES.prec_value(precedence)
    }

    supports!(
        allow_extract_custom,
        allow_extract_single_quotes,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_insert_table_alias,
        supports_named_fn_args_with_assignment_operator,
        supports_nested_comments,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_order_by_all,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_struct_literal,
        supports_unicode_string_literal,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );
}
