//! What a name means, and the fields and elements that are taken from a value.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::{Location, Span};
use datafusion_expr::{Expr, lit};
use viewmill_change::{Code, Error, Result, types};

use super::expression::expression;
use super::scope::{self, Named, Scope};
use super::typed::{Typed, settled, whole_number};
use super::{Binder, at, at_word, calls, forms, guises, literals, operators, routines, whole_rows};
use crate::ast::{self, AccessExpr, Ident, Subscript};
use crate::name::folded;
use crate::{algebra, template, unsupported};

/// A column as a value, for a query that is `depth` levels inside the one that has it.
pub(super) fn column_value(named: &Named, depth: usize, word: Option<&Ident>) -> Typed {
    let mut column = named.column.clone();
    // A word that was not written has no place, which is spelt as line 0.
    if let Some(span) = word.map(|word| word.span).filter(|span| span.start.line > 0) {
        let [start, end] =
            [span.start, span.end].map(|at| Location { line: at.line, column: at.column });
        column.spans_mut().add_span(Span::new(start, end));
    }
    let expr = match depth {
        0 => Expr::Column(column),
        _ => Expr::OuterReferenceColumn(
            Arc::new(Field::new("", named.data_type.clone(), true)),
            column,
        ),
    };
    Typed { guise: named.guise, ..Typed::new(expr, named.data_type.clone()) }
}

/// What `a`, `a.b` or a longer name means. Parts after the column's own are fields.
pub(super) fn name(binder: &mut Binder, words: &[Ident]) -> Result<Typed> {
    let (words, is_stored) = template::without_stored_mark(words);
    let parts = Vec::from_iter(words.iter().map(folded));
    let placed = |error| at_word(error, &words[0]);
    let is_alias = parts.len() == 1 && binder.level().shadowing.contains(&parts[0]);
    let mut found = None;
    for (depth, level) in binder.levels.iter().rev().enumerate().filter(|_| !is_alias) {
        if let Some((named, used)) = in_scope(&level.scope, &parts).map_err(placed)? {
            if !is_stored {
                named.check().map_err(placed)?;
            }
            found = Some((column_value(named, depth, Some(&words[0])), used));
            break;
        }
    }
    let (mut value, used) = match found {
        Some(found) => found,
        None if parts.len() > 1
            && binder.routine.as_ref() == Some(&parts[0])
            && let Some(index) = binder.arguments.iter().position(|it| it.name == parts[1]) =>
        {
            (routines::argument(binder, index).expect("it has that argument").map_err(placed)?, 2)
        }
        None => (other_meaning(binder, &words[0], &parts).map_err(placed)?, 1),
    };
    for word in &words[used..] {
        value = field(value, &folded(word)).map_err(|error| at_word(error, word))?;
    }
    Ok(value)
}

/// The column that a name starts with, and how many of its parts that takes.
fn in_scope<'a>(scope: &'a Scope, parts: &[String]) -> Result<Option<(&'a Named, usize)>> {
    let has_fields = |named: &&Named| types::fields(&named.data_type).is_some();
    for length in (1..parts.len().min(4)).rev() {
        let Some(table) = scope.table(&parts[..length])? else { continue };
        let named = scope::find(&table.columns, &parts[length])?;
        if let Some(named) = named.or_else(|| scope::find_series(&table.columns, &parts[length])) {
            return Ok(Some((named, length + 1)));
        }
        if scope::find(&scope.columns, &parts[0])?.filter(has_fields).is_none() {
            return Err(no_column(&parts[..=length], scope::known_names(&table.columns)));
        }
    }
    // Unless a struct has that name, the first part is a table of an outer query.
    if parts.len() > 1
        && !scope.columns.iter().any(|named| named.name == parts[0] && has_fields(&named))
    {
        return Ok(None);
    }
    let named = scope::find(&scope.columns, &parts[0])?;
    Ok(named.filter(|named| parts.len() == 1 || has_fields(named)).map(|named| (named, 1)))
}

fn no_column<'a>(parts: &[String], known: impl Iterator<Item = &'a str>) -> Error {
    Code::UndefinedColumn
        .error(format!("column \"{}\" does not exist", parts.join(".")))
        .suggesting(&parts[parts.len() - 1], known)
}

/// What the first part of a name means where no input has it.
fn other_meaning(binder: &mut Binder, word: &Ident, parts: &[String]) -> Result<Typed> {
    let level = binder.level();
    let alias = level.aliases.iter().find(|(alias, _)| *alias == parts[0]);
    if let Some((_, value)) = alias.cloned() {
        return binder.copy(&value);
    }
    let is_called = |argument: &routines::Argument| argument.name == parts[0];
    if let Some(index) = binder.arguments.iter().position(is_called) {
        return routines::argument(binder, index).expect("it has that argument");
    }
    if parts.len() == 1
        && word.quote_style.is_none()
        && let Some(value) = forms::bare_word(binder, &parts[0])?
    {
        return Ok(value);
    }
    let scopes = || binder.levels.iter().rev().map(|level| &level.scope);
    if let [name] = parts
        && let Some((depth, named)) = scopes()
            .enumerate()
            .find_map(|(depth, scope)| Some((depth, scope::find_series(&scope.columns, name)?)))
    {
        return Ok(column_value(named, depth, Some(word)));
    }
    if parts.len() > 1 {
        let tables = scopes().flat_map(|scope| &scope.tables).filter_map(|table| table.path.last());
        let table = &parts[parts.len() - 2];
        let message = format!("there is no table \"{table}\" in FROM that can be named here");
        return Err(Code::UndefinedRelation
            .error(message)
            .suggesting(table, tables.filter(|other| *other != table)));
    }
    if let Some(row) = whole_rows::value(binder, &parts[0])? {
        return Ok(row);
    }
    Err(no_column(parts, scopes().flat_map(|scope| scope::known_names(&scope.columns))))
}

/// The field of a struct that is called `name`. Those of a row are also `f1`, `f2` and so on.
pub(super) fn field(value: Typed, name: &str) -> Result<Typed> {
    let Some(fields) = types::fields(&value.data_type) else {
        let message =
            format!("{} has no field \"{name}\", as it is not a struct", value.type_name());
        return Err(Code::WrongKind.error(message));
    };
    let names = Vec::from_iter(fields.iter().map(|field| field.name()));
    let numbered = || {
        let position = name.strip_prefix('f')?.parse::<usize>().ok()?.checked_sub(1)?;
        (**names.get(position)? == format!("c{position}")).then_some(position)
    };
    let position =
        viewmill_change::Column::position(&names, name).or_else(numbered).ok_or_else(|| {
            Code::UndefinedColumn
                .error(format!("field \"{name}\" does not exist in {}", value.type_name()))
                .suggesting(name, &names)
        })?;
    let data_type = fields[position].data_type().clone();
    Ok(Typed::new(algebra::field(value.expr, position, data_type.clone()), data_type))
}

/// Every field of a struct, with its name.
pub(super) fn fields(binder: &mut Binder, value: Typed) -> Result<Vec<(String, Typed)>> {
    let Some(fields) = types::fields(&value.data_type) else {
        let message = format!("{} has no fields, as it is not a struct", value.type_name());
        return Err(Code::WrongKind.error(message));
    };
    let mut all = Vec::new();
    for (position, field) in fields.iter().enumerate() {
        let data_type = field.data_type().clone();
        let expr = algebra::field(binder.copy(&value)?.expr, position, data_type.clone());
        all.push((field.name().clone(), Typed::new(expr, data_type)));
    }
    Ok(all)
}

/// `root` with its subscripts and fields, as in `worst[1].delay`.
pub(super) fn chain(
    binder: &mut Binder,
    root: &ast::Expr,
    mut steps: &[AccessExpr],
) -> Result<Typed> {
    let mut words = match root {
        ast::Expr::Identifier(word) => vec![word.clone()],
        ast::Expr::CompoundIdentifier(words) => words.clone(),
        _ => Vec::new(),
    };
    let mut value = if words.is_empty() {
        expression(binder, root)?
    } else {
        while let [AccessExpr::Dot(ast::Expr::Identifier(word)), rest @ ..] = steps {
            words.push(word.clone());
            steps = rest;
        }
        name(binder, &words)?
    };
    let is_slice =
        |step: &AccessExpr| matches!(step, AccessExpr::Subscript(Subscript::Slice { .. }));
    let is_cut = |pair: &[AccessExpr]| {
        pair.iter().any(is_slice)
            && pair.iter().all(|step| matches!(step, AccessExpr::Subscript(_)))
    };
    crate::refuse(&[(steps.windows(2).any(is_cut), "a slice in several dimensions")])?;
    for step in steps {
        value = match step {
            AccessExpr::Dot(ast::Expr::Identifier(word)) => {
                field(value, &folded(word)).map_err(|error| at_word(error, word))?
            }
            AccessExpr::Dot(other) => return Err(at(unsupported(format!(".{other}")), other)),
            AccessExpr::Subscript(subscript) => subscripted(binder, value, subscript)?,
        };
    }
    Ok(value)
}

fn subscripted(binder: &mut Binder, value: Typed, subscript: &Subscript) -> Result<Typed> {
    let value = settled(binder, value)?;
    match (&value.data_type, subscript) {
        (&types::JSONB, Subscript::Index { index }) => return json_part(binder, value, index),
        (DataType::List(_), Subscript::Index { index: ast::Expr::Function(call) })
            if let name = calls::name_of(call)
                && let Some(first) = first_position(name.trim_start_matches("safe_"))
                && let [index] = calls::plain_arguments(call)?[..] =>
        {
            let mut index = expression(binder, index)?;
            if name.starts_with("safe_") {
                index =
                    operators::arithmetic(binder, "+", "__add", index, Typed::literal(1 - first))?;
                return calls::function(binder, "__subscript", vec![value, index]);
            }
            return calls::function(binder, "__element", vec![value, index, Typed::literal(first)]);
        }
        _ => {}
    }
    if let (DataType::List(item), Subscript::Index { index }) = (&value.data_type, subscript)
        && matches!(item.data_type(), DataType::Struct(pair) if pair.iter().map(|part| part.name()).eq(["key", "value"]))
        && matches!(index, ast::Expr::Value(key) if matches!(key.value, ast::Value::SingleQuotedString(_)))
    {
        // A map is an array of its pairs, in which a quoted subscript is a key.
        let key = expression(binder, index)?;
        let values = calls::function(binder, "map_extract", vec![value, key])?;
        return calls::function(binder, "__subscript", vec![values, Typed::literal(1i64)]);
    }
    let mut position = |given: Option<&ast::Expr>, default: i64| match given {
        None => Ok(Typed::new(lit(default), DataType::Int64)),
        Some(given) => {
            let position = expression(binder, given)?;
            let position =
                whole_number(binder, position, "a subscript").map_err(|error| at(error, given))?;
            Ok::<_, Error>(Typed::new(position, DataType::Int64))
        }
    };
    let (name, args) = match (&value.data_type, subscript) {
        (DataType::Struct(_), Subscript::Index { index: ast::Expr::Value(name) })
            if let ast::Value::SingleQuotedString(name) = &name.value =>
        {
            return field(value, name);
        }
        (DataType::List(_), Subscript::Index { index }) => {
            let index = position(Some(index), 0)?;
            let index = guises::rebased(binder, value.guise, index, 1)?;
            ("__subscript", vec![value, index])
        }
        (DataType::List(_), Subscript::Slice { lower_bound, upper_bound, stride }) => {
            let mut args = vec![
                value,
                position(lower_bound.as_ref(), 1)?,
                position(upper_bound.as_ref(), i64::MAX)?,
            ];
            if stride.is_some() {
                args.push(position(stride.as_ref(), 1)?);
            }
            (if stride.is_some() { "array_slice" } else { "__slice" }, args)
        }
        _ => {
            let message =
                format!("{} takes no subscript, as it is not an array", value.type_name());
            return Err(Code::TypeMismatch.error(message));
        }
    };
    calls::function(binder, name, args)
}

/// The position of an array's first element under BigQuery's `OFFSET` and `ORDINAL`.
fn first_position(word: &str) -> Option<i64> {
    match word {
        "offset" => Some(0),
        "ordinal" => Some(1),
        _ => None,
    }
}

/// `json[index]`. The index is one step of a path, so a number is a key in an object too.
fn json_part(binder: &mut Binder, json: Typed, written: &ast::Expr) -> Result<Typed> {
    let index = expression(binder, written)?;
    if index.given().text().is_some_and(|key| !key.contains(|c: char| c.is_ascii_digit())) {
        return calls::function(binder, "__json_get", vec![json, index]);
    } else if !index.data_type.is_integer()
        && !matches!(index.data_type, DataType::Null | DataType::Utf8)
    {
        let message =
            format!("a subscript of JSON must be an integer or a text, not {}", index.type_name());
        return Err(at(Code::TypeMismatch.error(message), written));
    }
    let step = literals::cast_to(binder, index, &DataType::Utf8)?;
    calls::function(binder, "jsonb_extract_path", vec![json, step])
}
