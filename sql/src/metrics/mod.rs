//! Metric views. The YAML is compiled once into expressions over the source and its joins, and a
//! query on the view is written out as a query on those. Its materializations are ordinary views,
//! which the rewriter finds.

mod about;
mod compile;
mod expand;
mod joins;
mod materialization;
mod scope;
mod sides;
mod whole;
mod yaml;
mod zone;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use viewmill_change::zone::Zone;
use viewmill_change::{RelationId, Result};

use crate::ast::{self, Expr, Ident};
use crate::definition::{Definition, Views};
use crate::name::Path;
use crate::template;
use crate::walk;

pub use about::About;
pub(crate) use expand::bind;

/// All that the names in a query can mean.
pub trait Catalog: Views {
    fn metric_view(&self, _path: &Path) -> Option<(RelationId, Arc<MetricView>)> {
        None
    }
}

#[derive(Clone, Default)]
pub struct MetricView {
    pub yaml: String,
    pub comment: Option<String>,
    pub parameters: Vec<Parameter>,
    /// The source, and then each join after its parent.
    tables: Vec<Table>,
    filter: Option<Expr>,
    pub fields: Vec<Item>,
    pub measures: Vec<Item>,
    /// The measures with windows, for which the others hold a [`Hole::Windowed`].
    windowed: Vec<Windowed>,
    pub materializations: Vec<Materialization>,
    /// The clauses by which they are refreshed, unless they are always fresh.
    pub refresh: String,
    /// The metric view that is its source, if one is.
    parent: Option<RelationId>,
    /// What the YAML asks for that has no effect.
    pub notices: Vec<String>,
    /// That of the session which made it.
    zone: Zone,
    /// It is a copy for a reader in another zone.
    names_zone: bool,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub data_type: DataType,
    sql_type: ast::DataType,
    pub default: Option<Expr>,
}

/// A field or a measure.
#[derive(Clone)]
pub struct Item {
    pub name: String,
    pub data_type: DataType,
    /// As it was written.
    pub text: String,
    pub about: About,
    /// Over the tables' columns, with the fields and measures that it names written out.
    expr: Expr,
}

#[derive(Clone)]
pub struct Materialization {
    pub name: String,
    /// What follows `SELECT`, and what follows the view's name.
    pub query: (String, String),
    fields: BTreeSet<String>,
    measures: BTreeSet<String>,
}

#[derive(Clone)]
struct Table {
    /// The names that lead to it. The source has none.
    path: Vec<String>,
    definition: Definition,
    join: Option<(Expr, Matching)>,
}

/// How many of a table's rows match one of its parent's.
#[derive(Clone)]
enum Matching {
    One,
    /// The first of those that have the same values of these, among the rows that pass the tests.
    FirstByKey(Vec<Expr>, Vec<Expr>),
    First,
    Many,
}

#[derive(Clone)]
struct Windowed {
    expr: Expr,
    windows: Vec<Window>,
}

#[derive(Clone)]
struct Window {
    order: Item,
    /// A test of `$1`, a row's order value, and `$2`, the anchor.
    tests: Vec<String>,
    offset: Option<String>,
    takes_last: bool,
}

/// What a compiled expression holds in the place of a name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Hole {
    Column(usize, String),
    Parameter(usize),
    Windowed(usize),
}

impl Hole {
    fn expr(&self) -> Expr {
        Expr::Identifier(template::quoted(&match self {
            Self::Column(table, name) => format!("\u{1}c{table}.{name}"),
            Self::Parameter(at) => format!("\u{1}p{at}"),
            Self::Windowed(at) => format!("\u{1}w{at}"),
        }))
    }

    fn of(expr: &Expr) -> Option<Self> {
        let Expr::Identifier(Ident { value, .. }) = expr else { return None };
        match value.strip_prefix('\u{1}')?.split_at_checked(1)? {
            ("c", rest) => rest
                .split_once('.')
                .and_then(|(table, name)| Some(Self::Column(table.parse().ok()?, name.into()))),
            ("p", at) => at.parse().ok().map(Self::Parameter),
            ("w", at) => at.parse().ok().map(Self::Windowed),
            _ => None,
        }
    }

    fn all(node: &impl ast::Visit) -> BTreeSet<Self> {
        let mut holes = BTreeSet::new();
        let _ = walk::visit_expressions(node, |expr| {
            holes.extend(Self::of(expr));
            ControlFlow::<()>::Continue(())
        });
        holes
    }

    /// The tables whose columns `node` has.
    fn tables(node: &impl ast::Visit) -> BTreeSet<usize> {
        Self::all(node)
            .into_iter()
            .filter_map(|hole| if let Self::Column(table, _) = hole { Some(table) } else { None })
            .collect()
    }
}

fn named<'a>(items: &'a [Item], name: &str) -> Option<&'a Item> {
    Some(
        &items[viewmill_change::Column::position(
            &Vec::from_iter(items.iter().map(|item| &item.name)),
            name,
        )?],
    )
}

fn call_name(expr: &Expr) -> Option<String> {
    if let Expr::Function(call) = expr { Some(call.name.to_string().to_lowercase()) } else { None }
}

fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if call.over.is_none())
        && call_name(expr).is_some_and(|name| name == "measure" || crate::bind::is_aggregate(&name))
}

fn is_window(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if call.over.is_some())
}

fn has(node: &impl ast::Visit, test: impl Fn(&Expr) -> bool) -> bool {
    walk::visit_expressions(node, |expr| {
        if test(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .is_break()
}

impl MetricView {
    /// Each relation that it names, with the columns of it that matter.
    pub fn reads(&self) -> Result<BTreeMap<RelationId, Vec<String>>> {
        let mut reads = BTreeMap::from_iter(self.parent.map(|id| (id, Vec::new())));
        for table in &self.tables {
            crate::rules::reads(&table.definition)?
                .into_iter()
                .for_each(|(id, columns)| reads.entry(id).or_default().extend(columns));
        }
        Ok(reads)
    }

    /// The tables with many rows for one fact whose columns `node` has.
    fn many(&self, node: &impl ast::Visit) -> BTreeSet<usize> {
        Hole::tables(node)
            .into_iter()
            .filter(|&at| matches!(self.tables[at].join, Some((_, Matching::Many))))
            .collect()
    }
}
