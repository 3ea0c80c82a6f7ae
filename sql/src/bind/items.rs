//! The select list: its stars, and the names of its columns.

use datafusion_expr::Expr;
use viewmill_change::{Code, Result, types};

use super::expression::{expression, trim_name};
use super::scope::Named;
use super::typed::{Typed, settled};
use super::{Binder, Clause, access, at, at_word, calls, forms};
use crate::ast::{
    self, AccessExpr, ExcludeSelectItem, SelectItem, SelectItemQualifiedWildcardKind, Value,
};
use crate::name::folded;
use crate::{refuse, template, unsupported};

/// The most columns in one result.
const MAX_COLUMNS: usize = 10_000;

/// A column of a query's result.
pub(super) struct Item {
    pub name: String,
    pub value: Typed,
    /// The value before it became text, if it is a literal with no type.
    pub untyped: Option<Typed>,
}

impl Item {
    pub fn new(binder: &mut Binder, name: String, value: Typed) -> Result<Self> {
        let is_given = matches!(value.expr, Expr::Literal(..) | Expr::Placeholder(_));
        let untyped = (is_given && crate::types::is_open(&value.data_type)).then(|| value.clone());
        Ok(Self { name, value: settled(binder, value)?, untyped })
    }
}

pub(super) fn select_list(binder: &mut Binder, written: &[SelectItem]) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for item in written {
        for (name, value) in values(binder, item).map_err(|error| at(error, item))? {
            items.push(Item::new(binder, name, value)?);
        }
        if items.len() > MAX_COLUMNS {
            return Err(at(
                Code::Limit.error(format!("a query may have at most {MAX_COLUMNS} columns")),
                item,
            ));
        }
    }
    Ok(items)
}

fn values(binder: &mut Binder, item: &SelectItem) -> Result<Vec<(String, Typed)>> {
    match item {
        SelectItem::UnnamedExpr(ast::Expr::Function(call))
            if calls::name_of(call) == "unnest"
                && let [argument] = calls::plain_arguments(call)?[..] =>
        {
            let value = forms::unnest_argument(binder, argument)?;
            if types::fields(&value.data_type).is_some() {
                return access::fields(binder, value);
            }
            let array = forms::flattened(binder, value)?;
            Ok(vec![("unnest".into(), calls::rows_of(binder, "unnest", array)?)])
        }
        SelectItem::UnnamedExpr(expr) => {
            let value = expression(binder, expr)?;
            let name = natural_name(expr, &binder.subquery_name);
            Ok(vec![(name.map_or("?column?".into(), |(name, _)| name), value)])
        }
        SelectItem::ExprWithAlias { alias, .. } if alias.quote_style == Some('\'') => {
            let error = Code::Syntax.error("syntax error: a quoted literal cannot stand here");
            Err(at_word(error.with_hint("put an alias in double quotes"), alias))
        }
        SelectItem::ExprWithAlias { expr, alias } if template::is_assigned(alias) => {
            let value = binder.in_clause(Clause::of_rows("a column's new value"), |binder| {
                expression(binder, expr)
            })?;
            Ok(vec![(alias.value.clone(), value)])
        }
        SelectItem::ExprWithAlias { expr, alias } => {
            Ok(vec![(folded(alias), expression(binder, expr)?)])
        }
        SelectItem::ExprWithAliases { .. } => Err(unsupported("several aliases for one value")),
        SelectItem::Wildcard(options) => {
            let columns = binder.level().scope.columns.clone();
            if columns.is_empty() {
                return Err(Code::Syntax.error("SELECT * needs a FROM that has columns"));
            }
            star(binder, of_columns(&columns, 0), options)
        }
        SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(name),
            options,
        ) => {
            let words = Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident()).cloned());
            let path = Vec::from_iter(words.iter().map(folded));
            for (depth, level) in binder.levels.iter().rev().enumerate() {
                if let Some(table) = level.scope.table(&path)? {
                    let columns = of_columns(&table.columns, depth);
                    return star(binder, columns, options);
                }
            }
            let no_table = || {
                Code::UndefinedRelation
                    .error(format!("there is no table \"{}\" in FROM", path.join(".")))
            };
            let value = access::name(binder, &words).map_err(|error| {
                if error.is(Code::UndefinedColumn) { no_table() } else { error }
            })?;
            of_fields(binder, value).and_then(|fields| star(binder, fields, options))
        }
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::Expr(expr), options) => {
            let value = expression(binder, expr)?;
            of_fields(binder, value).and_then(|fields| star(binder, fields, options))
        }
    }
}

/// What a star stands for: each name, and its value unless the reader may not have that.
type Starred = Vec<(String, Result<Typed>)>;

fn of_columns(columns: &[Named], depth: usize) -> Starred {
    let value = |named: &Named| named.check().map(|()| access::column_value(named, depth, None));
    columns
        .iter()
        .filter(|named| named.is_in_star)
        .map(|named| (named.name.clone(), value(named)))
        .collect()
}

fn of_fields(binder: &mut Binder, value: Typed) -> Result<Starred> {
    Ok(access::fields(binder, value)?.into_iter().map(|(name, value)| (name, Ok(value))).collect())
}

fn star(
    binder: &mut Binder,
    mut values: Starred,
    options: &ast::WildcardAdditionalOptions,
) -> Result<Vec<(String, Typed)>> {
    let ast::WildcardAdditionalOptions {
        wildcard_token: _,
        opt_ilike,
        opt_exclude,
        opt_except,
        opt_replace,
        opt_rename,
        opt_alias,
    } = options;
    refuse(&[
        (opt_ilike.is_some(), "* ILIKE"),
        (opt_rename.is_some(), "* RENAME"),
        (opt_alias.is_some(), "an alias for *"),
    ])?;
    let excluded = match opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    refuse(&[(excluded.iter().any(|name| name.0.len() > 1), "a table's name in EXCLUDE")])?;
    let excepted = opt_except
        .iter()
        .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements));
    let require = |values: &Starred, word: &ast::Ident| {
        let name = folded(word);
        if values.iter().any(|(other, _)| *other == name) {
            return Ok(name);
        }
        let known = values.iter().filter(|(_, value)| value.is_ok()).map(|(name, _)| name);
        Err(at_word(
            Code::UndefinedColumn
                .error(format!("column \"{name}\" does not exist"))
                .suggesting(&name, known),
            word,
        ))
    };
    for word in excluded.iter().filter_map(|name| name.0[0].as_ident()).chain(excepted) {
        let name = require(&values, word)?;
        values.retain(|(other, _)| *other != name);
    }
    for replacement in opt_replace.iter().flat_map(|replace| &replace.items) {
        let name = require(&values, &replacement.column_name)?;
        let value = expression(binder, &replacement.expr)?;
        for (_, old) in values.iter_mut().filter(|(other, _)| *other == name) {
            *old = Ok(binder.copy(&value)?);
        }
    }
    values.into_iter().map(|(name, value)| Ok((name, value?))).collect()
}

/// What PostgreSQL calls a column with no alias, and whether a cast around it keeps that name.
/// `subquery` is the name of the column of the last subquery in it.
fn natural_name(expr: &ast::Expr, subquery: &str) -> Option<(String, bool)> {
    use ast::Expr as Sql;
    let natural_name = |inner: &Sql| natural_name(inner, subquery);
    let firm = |name: &str| Some((name.to_string(), true));
    match expr {
        Sql::Identifier(word) => firm(&folded(word)),
        Sql::CompoundIdentifier(words) => firm(&folded(words.last()?)),
        Sql::CompoundFieldAccess { root, access_chain } => {
            let last_field = access_chain.iter().rev().find_map(|step| match step {
                AccessExpr::Dot(field) => Some(field),
                AccessExpr::Subscript(_) => None,
            });
            natural_name(last_field.unwrap_or(root))
        }
        Sql::Function(call) => firm(&folded(call.name.0.last()?.as_ident()?)),
        Sql::Nested(inner) | Sql::Collate { expr: inner, .. } => natural_name(inner),
        Sql::Cast { expr, data_type, .. } => natural_name(expr)
            .filter(|(_, is_firm)| *is_firm)
            .or(Some((crate::types::column_name(data_type), false))),
        Sql::TypedString(typed) => Some((crate::types::column_name(&typed.data_type), false)),
        Sql::Interval(_) => Some(("interval".into(), false)),
        Sql::Case { else_result, .. } => else_result
            .as_deref()
            .and_then(natural_name)
            .filter(|(_, is_firm)| *is_firm)
            .or(Some(("case".into(), false))),
        Sql::Subquery(_) => firm(subquery),
        Sql::Exists { negated: false, .. } => firm("exists"),
        Sql::Array(_) => firm("array"),
        Sql::Tuple(_) => firm("row"),
        Sql::Extract { .. } => firm("extract"),
        Sql::Substring { shorthand, .. } => firm(if *shorthand { "substr" } else { "substring" }),
        Sql::Position { .. } => firm("position"),
        Sql::Overlay { .. } => firm("overlay"),
        Sql::Trim { trim_where, .. } => firm(trim_name(trim_where.as_ref())),
        Sql::Ceil { .. } => firm("ceil"),
        Sql::Floor { .. } => firm("floor"),
        Sql::AtTimeZone { .. } => firm("timezone"),
        _ => None,
    }
}

pub(super) fn unbracketed(expr: &ast::Expr) -> &ast::Expr {
    if let ast::Expr::Nested(inner) = expr { unbracketed(inner) } else { expr }
}

/// The item that a key of `clause` means, if the key is a position or a result's name.
pub(super) fn meant(key: &ast::Expr, items: &[Item], clause: &str) -> Result<Option<usize>> {
    let position = |digits: String| match digits.parse::<i64>().map(usize::try_from) {
        Ok(Ok(position @ 1..)) if position <= items.len() => Ok(Some(position - 1)),
        Ok(_) => Err(Code::BadColumnReference
            .error(format!("{clause} position {digits} is not in the select list"))),
        Err(_) => Err(Code::Syntax.error(format!("a constant in {clause} must be a position"))),
    };
    match unbracketed(key) {
        ast::Expr::Value(value) if let Value::Number(digits, _) = &value.value => {
            position(digits.clone())
        }
        ast::Expr::Identifier(word) => {
            let name = folded(word);
            let mut named = items.iter().enumerate().filter(|(_, item)| item.name == name);
            let Some((at, first)) = named.next() else { return Ok(None) };
            match named.any(|(_, other)| other.value.expr != first.value.expr) {
                true => {
                    Err(Code::AmbiguousColumn.error(format!("{clause} \"{name}\" is ambiguous")))
                }
                false => Ok(Some(at)),
            }
        }
        _ => Ok(None),
    }
    .map_err(|error| at(error, key))
}
