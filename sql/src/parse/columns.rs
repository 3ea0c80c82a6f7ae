//! The columns and constraints of a table.

use std::ops::ControlFlow;

use viewmill_change::{Code, Column, Result};

use super::statements::Reader;
use super::{from_parser, refuse_session_calls};
use crate::dialect::Viewmill;
use crate::{
    Check, ColumnDefinition, Constraints, Expression, Identity, Unique, Watermark, ast, refuse,
    types, unsupported, walk,
};
use sqlparser::dialect::{Dialect, Precedence};

/// What a list of columns says besides each column's definition.
#[derive(Default)]
pub(super) struct Roles {
    pub primary_key: Vec<String>,
    pub constraints: Constraints,
    /// The name and the key of each `METADATA` column.
    pub metadata: Vec<(String, String)>,
    pub watermark: Option<Watermark>,
}

/// The list in brackets, if one is next.
pub(super) fn list(reader: &mut Reader, roles: &mut Roles) -> Result<Vec<ColumnDefinition>> {
    if !reader.takes("(") {
        return Ok(Vec::new());
    }
    let elements = reader.list(|reader| element(reader, roles))?;
    reader.expect(")")?;
    Ok(elements.into_iter().flatten().collect())
}

/// An external table's columns, if they are given.
pub(super) fn plain(reader: &mut Reader) -> Result<Vec<Column>> {
    let mut roles = Roles::default();
    let columns = list(reader, &mut roles)?;
    let has_default =
        columns.iter().any(|column| column.default.is_some() || column.identity.is_some());
    refuse(&[
        (!roles.primary_key.is_empty(), "a PRIMARY KEY on an external table"),
        (!roles.metadata.is_empty(), "a METADATA column in an external table"),
        (roles.watermark.is_some(), "a WATERMARK on an external table"),
        (has_default, "a DEFAULT on an external table"),
        (!roles.constraints.checks.is_empty(), "a CHECK on an external table"),
        (!roles.constraints.uniques.is_empty(), "UNIQUE on an external table"),
    ])?;
    Ok(columns.into_iter().map(|definition| definition.column).collect())
}

/// A column, or a constraint on some.
pub(super) fn element(reader: &mut Reader, roles: &mut Roles) -> Result<Option<ColumnDefinition>> {
    let starts = [
        "CONSTRAINT",
        "PRIMARY KEY",
        "UNIQUE (",
        "UNIQUE NULLS",
        "CHECK (",
        "FOREIGN KEY",
        "EXCLUDE (",
        "LIKE",
    ];
    if starts.iter().any(|start| reader.sees(start)) {
        return constraint(reader, roles, None).map(|()| None);
    }
    if reader.takes("WATERMARK FOR") {
        return match roles.watermark.replace(super::streaming::watermark(reader)?) {
            Some(_) => Err(Code::BadTable.error("a table can have only one WATERMARK")),
            None => Ok(None),
        };
    }
    let name = reader.name()?;
    let (mut column, is_serial) = typed(reader, &name)?;
    let mut identity =
        is_serial.then_some(Identity { is_always: false, is_serial, start: 1, step: 1 });
    let mut default = None;
    while !reader.sees(",") && !reader.sees(")") && reader.end().is_err() {
        if reader.takes("NOT NULL") {
            column.not_null = true;
        } else if reader.takes("DEFAULT") {
            default = Some(default_value(reader)?);
        } else if reader.takes("GENERATED") {
            identity = Some(generated(reader)?);
        } else if reader.takes("METADATA") {
            let key = if reader.takes("FROM") { reader.value()? } else { name.clone() };
            if roles.metadata.iter().any(|(other, _)| *other == name) {
                return Err(Code::Syntax.error(format!("column \"{name}\" has METADATA twice")));
            }
            roles.metadata.push((name.clone(), key));
        } else if reader.takes("COMMENT") {
            reader.value()?;
        } else if !reader.takes("NULL") {
            constraint(reader, roles, Some(&name))?;
        }
    }
    if identity.is_some() && (default.is_some() || !column.data_type.is_integer()) {
        return Err(column
            .blame(Code::BadTable.error("a numbered column must be an integer with no DEFAULT")));
    }
    column.not_null |= identity.is_some();
    Ok(Some(ColumnDefinition { column, default, identity }))
}

/// A column of the type that is next, and whether that is `SERIAL` or one of its kin.
pub(super) fn typed(reader: &mut Reader, name: &str) -> Result<(Column, bool)> {
    let mut sql_type = reader.0.parse_data_type().map_err(from_parser)?;
    if reader.takes("ARRAY") {
        sql_type =
            ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(sql_type.into(), None));
    }
    let serial = types::of_serial(&sql_type);
    let is_serial = serial.is_some();
    let mut column = Column::new(name, serial.map_or_else(|| types::from_sql(&sql_type), Ok)?);
    column.max_chars = types::max_chars(&sql_type);
    column.second_digits = types::second_digits(&sql_type);
    refuse(&[(
        column.second_digits.is_some() && column.data_type.is_nested(),
        "an array of times with a precision",
    )])?;
    Ok((column, is_serial))
}

/// What follows `DEFAULT`.
pub(super) fn default_value(reader: &mut Reader) -> Result<Expression> {
    // Above the precedence of `NOT NULL`, which may follow.
    let floor = Viewmill::default().prec_value(Precedence::Is);
    let value = reader.0.parse_subexpr(floor).map_err(from_parser)?;
    refuse_session_calls(&value, "a DEFAULT")?;
    refuse_users_functions(&value, "a DEFAULT")?;
    Ok(Expression(Box::new(value)))
}

/// What follows `GENERATED`.
fn generated(reader: &mut Reader) -> Result<Identity> {
    let is_always = reader.takes("ALWAYS");
    if !is_always {
        reader.expect("BY DEFAULT")?;
    }
    reader.expect("AS IDENTITY").map_err(|_| {
        unsupported("a GENERATED column that is computed").with_hint("compute it in a view")
    })?;
    let (mut start, mut step) = (None, 1);
    let number = |reader: &mut Reader| {
        let expected = reader.expected("an integer");
        reader.value()?.parse::<i64>().map_err(|_| expected)
    };
    let has_options = reader.takes("(");
    while has_options && !reader.takes(")") {
        if reader.takes("START WITH") || reader.takes("START") {
            start = Some(number(reader)?);
        } else if reader.takes("INCREMENT BY") || reader.takes("INCREMENT") {
            step = number(reader)?;
        } else if !["NO MINVALUE", "NO MAXVALUE", "NO CYCLE", "CACHE 1"]
            .iter()
            .any(|usual| reader.takes(usual))
        {
            return Err(reader.refusal("in an identity,"));
        }
    }
    if step == 0 {
        return Err(Code::BadOption.error("INCREMENT must not be zero"));
    }
    Ok(Identity { is_always, is_serial: false, start: start.unwrap_or(step.signum()), step })
}

/// A constraint on the `column` that it follows, or else on those that it lists.
fn constraint(reader: &mut Reader, roles: &mut Roles, column: Option<&str>) -> Result<()> {
    let name = reader.takes("CONSTRAINT").then(|| reader.name()).transpose()?;
    let columns =
        |reader: &mut Reader| column.map_or_else(|| reader.names(), |own| Ok(vec![own.into()]));
    if reader.takes("PRIMARY KEY") {
        let names = columns(reader)?;
        if !roles.primary_key.is_empty() || !roles.constraints.stated_key.is_empty() {
            return Err(Code::BadTable.error("a table can have only one PRIMARY KEY"));
        }
        roles.constraints.key_name = name;
        *(if is_only_stated(reader) {
            &mut roles.constraints.stated_key
        } else {
            &mut roles.primary_key
        }) = names;
    } else if reader.takes("UNIQUE") {
        refuse(&[(reader.sees("NULLS NOT"), "NULLS NOT DISTINCT")])?;
        reader.takes("NULLS DISTINCT");
        let columns = columns(reader)?;
        roles
            .constraints
            .uniques
            .extend((!is_only_stated(reader)).then_some(Unique { name, columns }));
    } else if reader.takes("CHECK (") {
        let start = reader.0.index();
        let test = reader.0.parse_expr().map_err(from_parser)?;
        refuse_session_calls(&test, "a CHECK")?;
        refuse_users_functions(&test, "a CHECK")?;
        refuse(&[(
            walk::visit_relations(&test, |_| ControlFlow::Break(())).is_break(),
            "a subquery in a CHECK",
        )])?;
        let test = text_of(reader, start);
        reader.expect(")")?;
        roles.constraints.checks.extend((!is_only_stated(reader)).then_some(Check { name, test }));
    } else if reader.sees("REFERENCES") || reader.sees("FOREIGN KEY") {
        let refusal = reader
            .refusal("an enforced foreign key,")
            .with_hint("add NOT ENFORCED, or leave it out");
        if reader.takes("FOREIGN KEY") {
            reader.names()?;
        }
        reader.expect("REFERENCES").and_then(|()| reader.path())?;
        reader.sees("(").then(|| reader.names()).transpose()?;
        if !is_only_stated(reader) {
            return Err(refusal);
        }
    } else {
        return Err(reader.refusal("the constraint"));
    }
    Ok(())
}

/// The tokens from `start` up to the reader's place, as SQL.
fn text_of(reader: &Reader, start: usize) -> String {
    use sqlparser::tokenizer::Token;
    let written = |at: usize| match &reader.0.token_at(at).token {
        Token::Word(word) if word.value == crate::template::SYMMETRIC => "SYMMETRIC".into(),
        Token::Word(word) if word.quote_style.is_some() => {
            crate::Path(vec![word.value.clone()]).quoted()
        }
        Token::SingleQuotedString(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text)
        | Token::NationalStringLiteral(text) => format!("'{}'", text.replace('\'', "''")),
        other => other.to_string(),
    };
    Vec::from_iter((start..reader.0.index()).map(written)).join(" ")
}

/// Reads the words that say that a constraint is not to be enforced, and says whether there are any.
fn is_only_stated(reader: &mut Reader) -> bool {
    reader.takes("NOT DEFERRABLE");
    reader.takes("NOT ENFORCED") | (reader.takes("RELY") || reader.takes("NORELY"))
}

/// A table's definition does not follow a function that is replaced or dropped.
fn refuse_users_functions(expr: &ast::Expr, place: &str) -> Result<()> {
    let search = walk::visit_expressions(expr, |part| match part {
        ast::Expr::Function(call) if crate::bind::is_users_call(call) => {
            ControlFlow::Break(call.name.to_string())
        }
        _ => ControlFlow::Continue(()),
    });
    search.break_value().map_or(Ok(()), |name| {
        let error = Code::UndefinedFunction
            .error(format!("function \"{name}\" is not built in, as one in {place} must be"));
        Err(error.suggesting(&name, viewmill_plan::catalog::names()))
    })
}
