//! `CREATE FUNCTION`, `DROP FUNCTION` and `CREATE TYPE`, from the word after those.

use arrow::datatypes::{DataType, Field};
use viewmill_change::{Code, Column, Enum, Result};

use super::statements::Reader;
use super::{Parsed, Script};
use super::{from_parser, part_with};
use crate::{CreateFunction, Expression, Path, Statement, ast, refuse, types, unsupported, walk};
use sqlparser::tokenizer::Token;

/// As in PostgreSQL.
const MAX_PARAMETERS: usize = 100;
/// Every column of an enum carries its labels.
const MAX_LABEL_BYTES: usize = 64 << 10;

/// What is said of a function that makes no difference to one that is written out.
const IDLE_WORDS: [&str; 9] = [
    "LANGUAGE SQL",
    "LANGUAGE 'sql'",
    "IMMUTABLE",
    "STABLE",
    "VOLATILE",
    "DETERMINISTIC",
    "PARALLEL SAFE",
    "CALLED ON NULL INPUT",
    "SECURITY INVOKER",
];

fn data_type(reader: &mut Reader) -> Result<DataType> {
    types::from_sql(&reader.0.parse_data_type().map_err(from_parser)?)
}

/// Each parameter's name, which may be empty, and its type.
fn parameters(reader: &mut Reader) -> Result<Vec<(String, DataType)>> {
    if reader.takes("( )") {
        return Ok(Vec::new());
    }
    reader.expect("(")?;
    let all = reader.list(|reader| {
        reader.takes("IN");
        refuse(&[(
            ["OUT", "INOUT", "VARIADIC"].iter().any(|mode| reader.sees(mode)),
            "an OUT or VARIADIC parameter",
        )])?;
        let only_type = reader.0.maybe_parse(|parser| {
            let written = parser.parse_data_type()?;
            match parser.peek_token_ref().token {
                Token::Comma | Token::RParen => Ok(written),
                _ => parser.expected_ref("the end of a parameter", parser.peek_token_ref()),
            }
        });
        if let Some(written) = only_type.map_err(from_parser)? {
            return Ok((String::new(), types::from_sql(&written)?));
        }
        let name = reader.name()?;
        refuse(&[(reader.sees("ANY TYPE"), "ANY TYPE")])?;
        Ok((name, data_type(reader)?))
    })?;
    reader.expect(")").map_err(|_| reader.refusal("in a function's parameters,"))?;
    if all.len() > MAX_PARAMETERS {
        return Err(
            Code::Limit.error(format!("a function has at most {MAX_PARAMETERS} parameters"))
        );
    } else if let Some(at) = (0..all.len())
        .find(|&at| !all[at].0.is_empty() && all[..at].iter().any(|(other, _)| *other == all[at].0))
    {
        return Err(Code::BadStatement.error(format!("parameter \"{}\" is given twice", all[at].0)));
    }
    Ok(all)
}

pub(super) fn create_function(
    reader: &mut Reader,
    path: Path,
    or_replace: bool,
    if_not_exists: bool,
) -> Result<Statement> {
    let parameters = parameters(reader)?;
    let (mut returns, mut body, mut is_strict) = (None, None, false);
    while reader.end().is_err() {
        if reader.takes("STRICT") || reader.takes("RETURNS NULL ON NULL INPUT") {
            is_strict = true;
        } else if reader.takes("RETURNS") {
            refuse(&[(
                reader.sees("TABLE") || reader.sees("SETOF"),
                "a function that returns rows",
            )])?;
            returns = Some(data_type(reader)?);
        } else if body.is_none()
            && (reader.takes("RETURN") || reader.sees("AS (") && reader.takes("AS"))
        {
            body = Some(reader.0.parse_expr().map_err(from_parser)?);
        } else if body.is_none() && reader.takes("AS") {
            let text = reader.value()?;
            // A text in another language is refused by that name, and not for its syntax.
            refuse(&[(
                reader.sees("LANGUAGE") && !IDLE_WORDS.iter().any(|words| reader.sees(words)),
                "a LANGUAGE other than SQL",
            )])?;
            let query =
                part_with(text.trim_end().trim_end_matches(';'), parameters.len(), |parser| {
                    parser.parse_query()
                });
            body = Some(value_of(
                *query.map_err(|error| error.unplaced().at("the function's body"))?,
            )?);
        } else if !IDLE_WORDS.iter().any(|words| reader.takes(words)) {
            refuse(&[(reader.sees("LANGUAGE"), "a LANGUAGE other than SQL")])?;
            return Err(reader.refusal("CREATE FUNCTION ..."));
        }
    }
    let body = Expression(Box::new(body.ok_or_else(|| reader.expected("RETURN or AS"))?));
    Ok(Statement::CreateFunction(CreateFunction {
        path,
        or_replace,
        if_not_exists,
        parameters,
        returns,
        body,
        is_strict,
    }))
}

/// The value of a body that is written as a query: that of its first row.
fn value_of(mut query: ast::Query) -> Result<ast::Expr> {
    let is_aggregate = |expr: &ast::Expr| match expr {
        ast::Expr::Function(call)
            if crate::bind::is_aggregate(&call.name.to_string().to_lowercase()) =>
        {
            std::ops::ControlFlow::Break(())
        }
        _ => std::ops::ControlFlow::Continue(()),
    };
    if let ast::SetExpr::Select(select) = query.body.as_ref()
        && let [
            ast::SelectItem::UnnamedExpr(value)
            | ast::SelectItem::ExprWithAlias { expr: value, .. },
        ] = &select.projection[..]
        && query.to_string() == format!("SELECT {}", select.projection[0])
        && walk::visit_expressions(value, is_aggregate).is_continue()
    {
        return Ok(value.clone());
    }
    refuse(&[(query.fetch.is_some(), "FETCH in a function's body")])?;
    if query.limit_clause.is_none() {
        query.limit_clause = crate::template::query("SELECT 1 LIMIT 1").limit_clause;
    }
    Ok(ast::Expr::Subquery(Box::new(query)))
}

pub(super) fn drop_function(reader: &mut Reader) -> Result<Statement> {
    let if_exists = reader.takes("IF EXISTS");
    let functions = reader.list(|reader| {
        let path = reader.path()?;
        let given = reader.sees("(").then(|| parameters(reader)).transpose()?;
        Ok((path, given.map(|all| all.into_iter().map(|(_, data_type)| data_type).collect())))
    })?;
    let cascade = !reader.takes("RESTRICT") && reader.takes("CASCADE");
    Ok(Statement::DropFunction { functions, if_exists, cascade })
}

pub(super) fn create_type(reader: &mut Reader, path: Path) -> Result<Statement> {
    let name = path.0[path.0.len() - 1].clone();
    let written = super::data_type(&name).and_then(|written| types::from_sql(&written));
    if path.0.len() == 1 && written.is_ok_and(|known| !viewmill_change::types::is_enum(&known)) {
        return Err(Code::AlreadyExists.error(format!("type \"{name}\" is built in")));
    }
    let data_type = if reader.takes("AS (") {
        let columns = reader.list(|reader| Ok(Column::new(reader.name()?, data_type(reader)?)))?;
        Column::check_distinct(&columns)?;
        DataType::Struct(
            columns
                .into_iter()
                .map(|column| Field::new(column.name, column.data_type, true))
                .collect(),
        )
    } else if reader.takes("AS ENUM (") {
        refuse(&[(reader.sees(")"), "an ENUM with no labels")])?;
        let labels = reader.list(Reader::value)?;
        let mut seen = std::collections::HashSet::new();
        if let Some(label) = labels.iter().find(|label| !seen.insert(*label)) {
            return Err(Code::BadStatement.error(format!("the label '{label}' is given twice")));
        } else if labels.iter().map(String::len).sum::<usize>() > MAX_LABEL_BYTES {
            return Err(Code::Limit
                .error(format!("an enum's labels have at most {} KiB", MAX_LABEL_BYTES >> 10)));
        }
        Enum { name, labels }.data_type()
    } else {
        return Err(unsupported("this kind of type")
            .with_hint("write AS ENUM ('a', 'b') or AS (a INT, b TEXT)"));
    };
    reader.expect(")")?;
    Ok(Statement::CreateType { path, data_type, if_not_exists: false })
}

/// What follows `DO`. The one block that is known is that with which Sequelize makes a type unless it exists.
pub(super) fn block(reader: &mut Reader) -> Result<Statement> {
    let text = reader.value()?;
    let lower = text.to_ascii_lowercase();
    let statement = || {
        let start =
            lower.find("begin").filter(|at| lower[..*at].trim().is_empty())? + "begin".len();
        let end = lower.rfind("exception").filter(|end| *end > start)?;
        let ending = lower[end..].replace(';', " ");
        let is_known = ending
            .split_whitespace()
            .eq("exception when duplicate_object then null end".split(' '));
        match &Script::new(&text[start..end]).collect::<Result<Vec<_>>>().ok()?[..] {
            [Parsed { statement: Statement::CreateType { path, data_type, .. }, .. }]
                if is_known =>
            {
                Some(Statement::CreateType {
                    path: path.clone(),
                    data_type: data_type.clone(),
                    if_not_exists: true,
                })
            }
            _ => None,
        }
    };
    statement().ok_or_else(|| crate::unsupported("the statement DO").naming("do"))
}
