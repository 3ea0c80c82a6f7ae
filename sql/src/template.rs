//! Builds syntax trees from fixed SQL text and finished nodes, so users' text is never parsed twice.

use std::ops::ControlFlow;

use viewmill_change::zone::Zone;

use crate::ast::{self, Expr, Ident, SelectItem, TableWithJoins, Value};
use crate::dialect::Viewmill;
use crate::name::folded;
use crate::walk;
use sqlparser::parser::{Parser, ParserError};

/// These stand before a name that we write, and no name in a statement can equal them.
const WRITTEN: &str = "\u{1}written";
const ASSIGNED: &str = "\u{1}assigned";
const STORED: &str = "\u{1}stored";

/// The functions that only we can call: two of `(zone, value)`, and one of `(table, column)`.
pub(crate) const LITERALS_IN: &str = "\u{1}literals in";
pub(crate) const IN_ZONE: &str = "\u{1}in zone";
pub(crate) const NEXT_NUMBER: &str = "\u{1}next number";
/// Stands before the lower bound of `BETWEEN SYMMETRIC`.
pub(crate) const SYMMETRIC: &str = "\u{1}symmetric";
/// The column that a `MERGE` clause sets in the place of `DO NOTHING`.
pub(crate) const NOTHING: &str = "\u{1}nothing";

fn parsed<T>(text: &str, read: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> T {
    let dialect = Viewmill::default();
    let parser = Parser::new(&dialect).try_with_sql(text);
    parser.and_then(|mut parser| read(&mut parser)).expect("a template is valid SQL")
}

/// The expression `text`, with `$1`, `$2` and so on replaced by `holes`. Each is used once.
pub(crate) fn expr(text: &str, holes: impl IntoIterator<Item = Expr>) -> Expr {
    let mut holes: Vec<Option<Expr>> = holes.into_iter().map(Some).collect();
    let mut expr = parsed(text, |parser| parser.parse_expr());
    let _ = walk::visit_expressions_mut(&mut expr, |expr| {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
        {
            let number: usize = name[1..].parse().expect("a hole has a number");
            *expr = holes[number - 1].take().expect("a hole is used once");
        }
        ControlFlow::<()>::Continue(())
    });
    expr
}

/// `value` as it is in `zone`, whatever the session's is.
pub(crate) fn in_zone(zone: Zone, value: Expr) -> Expr {
    zoned(IN_ZONE, zone, value)
}

/// `value` with its literals read in `zone`. All else in it is worked out in the session's.
pub(crate) fn literals_in(zone: Zone, value: Expr) -> Expr {
    zoned(LITERALS_IN, zone, value)
}

fn zoned(function: &str, zone: Zone, value: Expr) -> Expr {
    match value {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_) => value,
        _ => expr(&format!("\"{function}\"('{}', $1)", zone.arrow_name()), [value]),
    }
}

/// Takes `expr` out, to be put into its own replacement.
pub(crate) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

pub(crate) fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub(crate) fn column(table: &Ident, name: &str) -> Expr {
    Expr::CompoundIdentifier(vec![table.clone(), quoted(name)])
}

pub(crate) fn item(expr: Expr, name: &str) -> SelectItem {
    SelectItem::ExprWithAlias { expr, alias: quoted(name) }
}

pub(crate) fn star() -> SelectItem {
    SelectItem::Wildcard(Default::default())
}

/// `SELECT items FROM from WHERE filter`.
pub(crate) fn select(
    items: Vec<SelectItem>,
    from: Vec<TableWithJoins>,
    filter: Option<Expr>,
) -> Box<ast::Query> {
    let mut query = parsed("SELECT 1", |parser| parser.parse_query());
    if let ast::SetExpr::Select(select) = query.body.as_mut() {
        (select.projection, select.from, select.selection) = (items, from, filter);
    }
    query
}

pub(crate) fn query(text: &str) -> Box<ast::Query> {
    parsed(text, |parser| parser.parse_query())
}

/// `query LIMIT 0`.
pub(crate) fn with_no_rows(mut query: Box<ast::Query>) -> Box<ast::Query> {
    query.limit_clause = parsed("SELECT 1 LIMIT 0", |parser| parser.parse_query()).limit_clause;
    query
}

pub(crate) fn alias(name: Ident) -> ast::TableAlias {
    ast::TableAlias { explicit: true, name, columns: Vec::new(), at: None }
}

/// `(query) AS name`.
pub(crate) fn derived(subquery: Box<ast::Query>, name: Ident) -> ast::TableFactor {
    ast::TableFactor::Derived { lateral: false, subquery, alias: Some(alias(name)), sample: None }
}

pub(crate) fn table(path: ast::ObjectName) -> ast::TableFactor {
    let mut table = parsed("t", |parser| parser.parse_table_factor());
    if let ast::TableFactor::Table { name, .. } = &mut table {
        *name = path;
    }
    table
}

/// `excluded AS name`.
pub(crate) fn excluded(name: Ident) -> ast::TableFactor {
    let mut table = table(vec![quoted("excluded")].into());
    if let ast::TableFactor::Table { alias: own, .. } = &mut table {
        *own = Some(alias(name));
    }
    table
}

pub(crate) fn alone(relation: ast::TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

/// The query's own table number `local`, `AS name`.
pub(crate) fn aliased(local: usize, name: Ident) -> ast::TableFactor {
    let mut table = table(vec![quoted(&format!("\u{1}{local}"))].into());
    if let ast::TableFactor::Table { alias: own, .. } = &mut table {
        *own = Some(alias(name));
    }
    table
}

pub(crate) fn cast(value: Expr, data_type: ast::DataType) -> Expr {
    Expr::Cast {
        kind: ast::CastKind::Cast,
        expr: Box::new(value),
        data_type,
        array: false,
        format: None,
    }
}

/// Of the rows of `query` with the same `keys`, the first in `order`.
pub(crate) fn first_rows(
    mut query: Box<ast::Query>,
    keys: Vec<Expr>,
    order: Vec<Expr>,
) -> Box<ast::Query> {
    let holes = |range: std::ops::Range<usize>| {
        Vec::from_iter(range.map(|at| format!("${}", at + 1))).join(", ")
    };
    let partition = if keys.is_empty() {
        String::new()
    } else {
        format!("PARTITION BY {}", holes(0..keys.len()))
    };
    let test = format!(
        "row_number() OVER ({partition} ORDER BY {}) = 1",
        holes(keys.len()..keys.len() + order.len())
    );
    if let ast::SetExpr::Select(select) = query.body.as_mut() {
        select.qualify = Some(expr(&test, [keys, order].concat()));
    }
    query
}

/// `table` as the one that a write is to. No CTE hides it, and its writer needs no right to read it.
pub(crate) fn written(mut table: ast::TableFactor) -> ast::TableFactor {
    if let ast::TableFactor::Table { name, .. } = &mut table {
        name.0.insert(0, ast::ObjectNamePart::Identifier(quoted(WRITTEN)));
    }
    table
}

/// What a table's name stands for, if it is one that we wrote.
pub(crate) enum Marked {
    /// As [`aliased`] names it.
    Local(usize),
    /// As [`written`] names it.
    Written(ast::ObjectName),
    No,
}

pub(crate) fn marked(name: &ast::ObjectName) -> Marked {
    match name.0[0].as_ident().map(|first| first.value.as_str()) {
        Some(WRITTEN) => Marked::Written(ast::ObjectName(name.0[1..].to_vec())),
        Some(first) if let Some(Ok(local)) = first.strip_prefix('\u{1}').map(str::parse) => {
            Marked::Local(local)
        }
        _ => Marked::No,
    }
}

/// A column that a write reads only to replace its row, for which the writer needs no right to it.
pub(crate) fn stored_column(table: &Ident, name: &str) -> Expr {
    Expr::CompoundIdentifier(vec![quoted(STORED), table.clone(), quoted(name)])
}

/// The words of a column's name, and whether it is a [`stored_column`].
pub(crate) fn without_stored_mark(words: &[Ident]) -> (&[Ident], bool) {
    if words[0].value == STORED { (&words[1..], true) } else { (words, false) }
}

/// A value that a write stores. It is of one row, so it takes no aggregate, window function or set.
pub(crate) fn assigned(value: Expr, number: usize) -> SelectItem {
    item(value, &format!("{ASSIGNED}{number}"))
}

pub(crate) fn is_assigned(alias: &Ident) -> bool {
    alias.value.starts_with(ASSIGNED)
}

/// Whether some expression in `node` has `name` as a part of a column's name.
pub(crate) fn mentions(node: &impl ast::Visit, name: &str) -> bool {
    let search = walk::visit_expressions(node, |expr| {
        let words = match expr {
            Expr::Identifier(word) => std::slice::from_ref(word),
            Expr::CompoundIdentifier(words) => words,
            _ => &[],
        };
        let is_named =
            words.iter().any(|word| word.value.len() == name.len() && folded(word) == name);
        if is_named { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    search.is_break()
}
