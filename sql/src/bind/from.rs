//! The items of a `FROM`: tables, CTEs and subqueries, with the names that each gives.

use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion_expr::{JoinType, LogicalPlan};
use viewmill_change::{Code, Result};

use super::scope::Scope;
use super::{Binder, Bound, Clause, at, calls, ctes, joins, query, table_functions};
use crate::algebra::{self, AT_MOST_ONE, BARRIER};
use crate::ast::{self, TableAlias, TableFactor};
use crate::name::{Path, folded};
use crate::relation::{self, FILE_NAME};
use crate::template::{self, Marked};
use crate::{Guise, Relation, refuse, unsupported};

/// The most tables in one `FROM`.
const MAX_TABLES: usize = 64;

/// Some rows, and the names of their columns.
pub(super) struct Source {
    pub plan: LogicalPlan,
    pub scope: Scope,
}

impl Source {
    pub fn of(rows: Bound) -> Self {
        let scope = Scope::of(&rows.names, rows.plan.schema()).with_guises(&rows.guises);
        Self { scope, plan: rows.plan }
    }

    pub fn aliased(self, alias: Option<&TableAlias>) -> Result<Self> {
        let Some(alias) = alias else { return Ok(self) };
        let name = &alias.name.value;
        let is_mark = name == BARRIER || name.ends_with(AT_MOST_ONE);
        let plan = if is_mark { algebra::marked(self.plan, name) } else { self.plan };
        Ok(Self { plan, scope: self.scope.aliased(alias)? })
    }
}

pub(super) fn from(binder: &mut Binder, items: &[ast::TableWithJoins]) -> Result<Source> {
    if items.iter().map(|item| 1 + item.joins.len()).sum::<usize>() > MAX_TABLES {
        return Err(Code::Limit.error(format!("one FROM may have at most {MAX_TABLES} tables")));
    }
    let Some((first, others)) = items.split_first() else {
        return Ok(Source { plan: algebra::one_row(), scope: Scope::default() });
    };
    let mut source = joins::joined(binder, first, &Scope::default())?;
    for item in others {
        let next = joins::joined(binder, item, &source.scope)?;
        source = Source {
            plan: algebra::join(source.plan, next.plan, JoinType::Inner, Vec::new()),
            scope: source.scope.beside(next.scope).map_err(|error| at(error, item))?,
        };
    }
    Ok(source)
}

/// One item, to which the names of those `before` it are open if it is `LATERAL` or a function.
pub(super) fn item(binder: &mut Binder, item: &TableFactor, before: &Scope) -> Result<Source> {
    let lateral = Clause::of_rows("FROM");
    match item {
        TableFactor::Table {
            name,
            alias,
            args,
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_hints,
        } => {
            refuse(&[
                (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
                (version.is_some(), "AS OF"),
                (*with_ordinality && args.is_none(), "WITH ORDINALITY after a table"),
                (!partitions.is_empty(), "PARTITION"),
                (json_path.is_some(), "a JSON path on a table"),
                (sample.is_some(), "TABLESAMPLE"),
                (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS"),
            ])?;
            match args {
                None if let Some(array) = array_named(binder, name, before) => {
                    let own = name
                        .0
                        .last()
                        .and_then(|part| part.as_ident())
                        .cloned()
                        .map(template::alias);
                    let numbering = table_functions::Numbering::new(false, false, None)?;
                    binder.within(before.clone(), lateral, |binder| {
                        table_functions::unnest(
                            binder,
                            &[&array],
                            numbering,
                            alias.as_ref().or(own.as_ref()),
                        )
                    })
                }
                None => table(binder, name)?.aliased(alias.as_ref()),
                Some(args) => binder.within(before.clone(), lateral, |binder| {
                    table_functions::call(
                        binder,
                        name,
                        &calls::values_of(&args.args)?,
                        *with_ordinality,
                        alias.as_ref(),
                    )
                }),
            }
        }
        TableFactor::Function { lateral: _, name, args, with_ordinality, alias } => {
            binder.within(before.clone(), lateral, |binder| {
                table_functions::call(
                    binder,
                    name,
                    &calls::values_of(args)?,
                    *with_ordinality,
                    alias.as_ref(),
                )
            })
        }
        TableFactor::UNNEST {
            alias,
            array_exprs,
            with_offset,
            with_offset_alias,
            with_ordinality,
        } => {
            let numbering = table_functions::Numbering::new(
                *with_ordinality,
                *with_offset,
                with_offset_alias.as_ref(),
            )?;
            binder.within(before.clone(), lateral, |binder| {
                table_functions::unnest(
                    binder,
                    &Vec::from_iter(array_exprs),
                    numbering,
                    alias.as_ref(),
                )
            })
        }
        TableFactor::Derived { lateral: is_lateral, subquery, alias, sample } => {
            refuse(&[(sample.is_some(), "TABLESAMPLE")])?;
            let rows = match is_lateral {
                true => binder
                    .within(before.clone(), lateral, |binder| query::query(binder, subquery))?,
                false => query::query(binder, subquery)?,
            };
            Source::of(rows).aliased(alias.as_ref())
        }
        TableFactor::NestedJoin { table_with_joins, alias } => {
            joins::joined(binder, table_with_joins, before)?.aliased(alias.as_ref())
        }
        TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => {
            Err(unsupported("PIVOT or UNPIVOT"))
        }
        other => Err(unsupported(viewmill_change::text::shortened(format!("FROM {other}")))),
    }
    .map_err(|error| at(error, item))
}

/// The column that `name` means in `FROM t, t.array`, if it is of that form.
fn array_named(binder: &Binder, name: &ast::ObjectName, before: &Scope) -> Option<ast::Expr> {
    let words = Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident()).cloned());
    let [table, column, ..] = &words[..] else { return None };
    let mut scopes =
        [before].into_iter().chain(binder.levels.iter().rev().map(|level| &level.scope));
    let table = scopes.find_map(|scope| scope.table(&[folded(table)]).ok().flatten())?;
    let is_meant = table
        .columns
        .iter()
        .any(|named| named.name == folded(column) && named.data_type.is_nested());
    is_meant.then_some(ast::Expr::CompoundIdentifier(words))
}

/// The CTE, table or view that is called `name`.
pub(super) fn table(binder: &mut Binder, name: &ast::ObjectName) -> Result<Source> {
    let placed = |error| at(error, name);
    let (path, mut relation) = match template::marked(name) {
        Marked::Local(number) => {
            let local = &binder.locals[number];
            return Ok(Source::of(ctes::with_own_columns(
                binder,
                local.plan.clone(),
                local.names.clone(),
            )));
        }
        Marked::Written(name) => {
            let path = Path::new(&name)?;
            let relation = binder.relations.written(&path).map_err(placed)?;
            (path, relation)
        }
        Marked::No => {
            let path = Path::new(name).map_err(placed)?;
            if let [name] = &path.0[..]
                && let Some(rows) = ctes::read(binder, name).map_err(placed)?
            {
                let source = Source::of(rows);
                return Ok(Source { scope: source.scope.called(path.0), ..source });
            }
            let relation = binder.relations.resolve(&path).map_err(placed)?;
            (path, relation)
        }
    };
    let hidden = binder.relations.hidden_columns(&relation.as_it_is()).map(|(hidden, refusal)| {
        (Vec::from_iter(hidden.iter().map(|name| relation.written_name(name).to_string())), refusal)
    });
    let has_file_name = relation.is_external && binder.names_files;
    if has_file_name {
        let fields = relation.schema.fields().iter().cloned().chain([Field::new(
            FILE_NAME,
            DataType::Utf8,
            true,
        )
        .into()]);
        relation.schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    }
    let names = Vec::from_iter(relation.schema.fields().iter().map(|field| field.name().clone()));
    let guises = Vec::from_iter(relation.schema.fields().iter().map(|field| Guise::of(field)));
    let key = if relation.is_unique { relation.key.clone() } else { Vec::new() };
    let plan = scan(binder, &path, relation);
    let mut scope = Scope::of(&names, plan.schema()).with_guises(&guises);
    if let Some((hidden, refusal)) = hidden {
        let refusal = Rc::new(refusal);
        // A file's name may hold the value of a hidden partition column.
        for column in scope
            .columns
            .iter_mut()
            .filter(|column| hidden.contains(&column.name) || column.name == FILE_NAME)
        {
            column.refusal = Some(refusal.clone());
        }
    }
    if let Some(file_name) = scope.columns.last_mut().filter(|_| has_file_name) {
        file_name.is_in_star = false;
    }
    if !key.is_empty() {
        let of_key = scope.columns.iter().filter(|named| key.contains(&named.name));
        let of_key = of_key.map(|named| named.column.clone()).collect();
        scope.keys.push(Rc::new((of_key, plan.schema().columns())));
    }
    Ok(Source { plan, scope: scope.called(path.0) })
}

/// A step with the columns that `relation` had when the statement was written. One that has been
/// dropped since is NULL, as nothing used it.
fn scan(binder: &mut Binder, path: &Path, relation: Relation) -> LogicalPlan {
    let plan = relation::scan(&qualifier(binder, path), relation.as_it_is(), None);
    if plan.schema().fields().len() == relation.schema.fields().len() {
        return plan;
    }
    let mut present = algebra::carried(plan.schema()).into_iter();
    let output = |field: &FieldRef| match relation.present_name(field.name()) {
        Some(_) => present.next().expect("it is scanned"),
        None => (algebra::null(field.data_type()), binder.names.column(field.name())),
    };
    let outputs = relation.schema.fields().iter().map(output).collect();
    algebra::project(plan, outputs)
}

/// What tells the columns of one scan from those of all others.
fn qualifier(binder: &mut Binder, path: &Path) -> String {
    let name = &path.0[path.0.len() - 1];
    if binder.qualifiers.contains(name) {
        return binder.names.name(name);
    }
    binder.qualifiers.push(name.clone());
    name.clone()
}
