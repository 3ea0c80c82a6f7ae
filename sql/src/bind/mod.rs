//! From a query's syntax to a plan in which every name and type is settled.
//!
//! Each name is resolved once, by PostgreSQL's scope rules, to a column that no other shares its
//! name with. What a column is called matters only in the result. Each expression gets its type from
//! its parts, and a quoted literal, a NULL or a parameter gets the type of what it meets.
//!
//! Every node of the syntax is taken wholly apart, so that a clause which a new parser adds is a
//! compile error here and not a wrong answer. Each is visited once, so the work follows the
//! statement's length.

mod access;
mod aggregates;
mod calls;
mod collections;
mod comparisons;
mod ctes;
mod dates;
mod expression;
mod forms;
mod from;
mod grouping;
mod guises;
mod items;
mod joins;
mod literals;
mod operators;
mod query;
mod routines;
mod scope;
mod select;
mod set_operations;
mod table_functions;
mod time_windows;
mod typed;
mod whole_rows;
mod windows;

use std::collections::{HashMap, HashSet};

use arrow::datatypes::DataType;
use datafusion_common::Column;
use datafusion_expr::{Expr, LogicalPlan};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_plan::SortKey;

use crate::Guise;
use crate::algebra::{self, Names, Output};
use crate::ast::{self, Spanned};
use crate::definition::{Definition, numbered_names};
use crate::relation::Relations;
pub(crate) use calls::name_of;
pub(crate) use calls::{is_aggregate, is_built_in, is_users_call};
pub(crate) use guises::catalog_type;
pub(crate) use routines::function_alone;
use scope::Scope;
use typed::Typed;

/// The most parts of expressions that one statement may have copied, as `GROUP BY 1` copies one.
const MAX_COPIED_PARTS: usize = 1_000_000;

/// Binds `query`. `locals` are the tables that [`crate::template::aliased`] names, and a parameter
/// with no type is given that of its place.
pub(crate) fn query(
    query: &ast::Query,
    relations: &dyn Relations,
    locals: &[Definition],
    parameters: &[Option<DataType>],
) -> Result<Definition> {
    let mut binder =
        Binder { locals, parameters: parameters.to_vec(), ..Binder::new(relations, query) };
    let bound = query::query(&mut binder, query)?;
    binder.finish(bound)
}

struct Binder<'a> {
    relations: &'a dyn Relations,
    locals: &'a [Definition],
    parameters: Vec<Option<DataType>>,
    /// The query names the column that holds each row's file.
    names_files: bool,
    names: Names,
    /// The names that scans have been given.
    qualifiers: Vec<String>,
    /// The queries around the current place, the innermost last.
    levels: Vec<Level>,
    /// The CTEs in scope, the innermost last.
    ctes: Vec<ctes::Cte>,
    /// The name of the last scalar subquery's column, which a select list may take for its own.
    subquery_name: String,
    copied_parts: usize,
    zone: Zone,
    /// The zone in which a literal is read, if that is not `zone`.
    literal_zone: Option<Zone>,
    /// The call that is being made is under `SAFE.`, so its errors are to be NULL.
    is_safe: bool,
    /// The bare names in the query, any of which may mean a table's whole row.
    bare_names: HashSet<String>,
    /// The arguments of the function whose body this binds.
    arguments: Vec<routines::Argument>,
    /// That function's name, which may stand before a parameter's.
    routine: Option<String>,
    /// How many functions' bodies are around it.
    call_depth: usize,
    /// The users' functions that have been written out.
    called: Vec<RelationId>,
}

/// A query that has been bound. Its plan has just its result's columns.
#[derive(Clone)]
struct Bound {
    plan: LogicalPlan,
    /// What each column is called. Two may be called the same.
    names: Vec<String>,
    /// For each column that is only a literal with no type, that literal. It is text in the plan, but
    /// the other side of a `UNION` can still give it a type.
    untyped: Vec<Option<Typed>>,
    guises: Vec<Option<Guise>>,
    /// Its `ORDER BY`, as far as the keys are among its columns.
    order: Vec<SortKey>,
}

impl Bound {
    fn new(plan: LogicalPlan, names: Vec<String>) -> Self {
        let (untyped, guises) = (vec![None; names.len()], vec![None; names.len()]);
        Self { plan, untyped, guises, names, order: Vec::new() }
    }

    /// Each column as a value.
    fn values(&self) -> Vec<Typed> {
        let columns = algebra::typed_columns(self.plan.schema()).into_iter();
        let value = |((column, data_type), guise): ((Column, DataType), &Option<Guise>)| Typed {
            guise: *guise,
            ..Typed::new(column.into(), data_type)
        };
        columns.zip(&self.guises).map(value).collect()
    }
}

/// The clause that an expression is in, which decides what it may call.
#[derive(Clone, Copy)]
struct Clause {
    name: &'static str,
    takes_aggregates: bool,
    takes_windows: bool,
    takes_sets: bool,
}

impl Clause {
    /// One that has a value for each row of its input, and so takes none of these calls.
    const fn of_rows(name: &'static str) -> Self {
        Self { name, takes_aggregates: false, takes_windows: false, takes_sets: false }
    }
}

/// One query while its expressions are bound. A call that needs a step of its own is noted here, and
/// the expression reads the column that the step will give.
struct Level {
    scope: Scope,
    clause: Clause,
    /// The result's columns, which a name may mean where no input has it.
    aliases: Vec<(String, Typed)>,
    /// The aliases that go before an input's column of the same name, as that is not grouped.
    shadowing: Vec<String>,
    named_windows: HashMap<String, ast::WindowSpec>,
    subqueries: HashMap<ast::Query, Bound>,
    aggregates: Vec<Output>,
    /// The keys of each call of `GROUPING`.
    groupings: Vec<(Vec<Expr>, Column)>,
    windows: Vec<Output>,
    /// The array whose elements each set-returning function gives.
    sets: Vec<Output>,
}

impl<'a> Binder<'a> {
    /// One for the names in `syntax`.
    fn new(relations: &'a dyn Relations, syntax: &impl ast::Visit) -> Self {
        Self {
            relations,
            locals: &[],
            parameters: Vec::new(),
            names_files: crate::template::mentions(syntax, crate::relation::FILE_NAME),
            names: Names::new(""),
            qualifiers: Vec::new(),
            levels: Vec::new(),
            ctes: Vec::new(),
            subquery_name: String::new(),
            copied_parts: 0,
            zone: relations.zone(),
            literal_zone: None,
            is_safe: false,
            bare_names: whole_rows::bare_names(syntax),
            arguments: Vec::new(),
            routine: None,
            call_depth: 0,
            called: Vec::new(),
        }
    }

    fn finish(mut self, bound: Bound) -> Result<Definition> {
        let bound = guises::result(&mut self, bound)?;
        algebra::check_size(&bound.plan)?;
        Ok(Definition {
            plan: bound.plan,
            names: numbered_names(&bound.names),
            order: bound.order,
            guises: bound.guises,
            parameters: self.parameters,
            written_out: self.called,
            zone: self.zone,
        })
    }

    /// Runs `work` as a session in `zone` would.
    fn in_zone<T>(&mut self, zone: Zone, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.zone, zone);
        let literal_zone = self.literal_zone.take();
        let outcome = work(self);
        self.zone = before;
        self.literal_zone = literal_zone;
        outcome
    }

    /// Runs `work` with or without `SAFE.` over the calls that it makes.
    fn with_safety<T>(&mut self, is_safe: bool, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.is_safe, is_safe);
        let outcome = work(self);
        self.is_safe = before;
        outcome
    }

    fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("an expression is bound inside a query")
    }

    /// Runs `work` inside a query that has the columns of `scope`.
    fn within<T>(
        &mut self,
        scope: Scope,
        clause: Clause,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.levels.push(Level {
            scope,
            clause,
            aliases: Vec::new(),
            shadowing: Vec::new(),
            named_windows: HashMap::new(),
            subqueries: HashMap::new(),
            aggregates: Vec::new(),
            groupings: Vec::new(),
            windows: Vec::new(),
            sets: Vec::new(),
        });
        let outcome = work(self);
        self.levels.pop();
        outcome
    }

    /// Runs `work` in another clause of the current query.
    fn in_clause<T>(
        &mut self,
        clause: Clause,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let before = std::mem::replace(&mut self.level().clause, clause);
        let outcome = work(self);
        self.level().clause = before;
        outcome
    }

    /// A second copy of a value. Copies of copies could double without end, so they are counted.
    fn copy(&mut self, value: &Typed) -> Result<Typed> {
        self.copied_parts += algebra::size(&value.expr);
        if self.copied_parts > MAX_COPIED_PARTS {
            let message = format!(
                "the query has over {MAX_COPIED_PARTS} parts once those that it repeats are written out"
            );
            return Err(Code::Limit.error(message));
        }
        Ok(value.clone())
    }
}

/// Points `error` at the start of `node`, unless it points somewhere already.
fn at(error: Error, node: &impl Spanned) -> Error {
    if error.position().is_some() {
        return error;
    }
    let start = node.span().start;
    error.near(start.line, start.column)
}

fn at_word(error: Error, word: &ast::Ident) -> Error {
    error.near(word.span.start.line, word.span.start.column)
}
