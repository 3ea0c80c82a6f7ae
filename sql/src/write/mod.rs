//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`. Each is run as a query, whose result says which rows to
//! remove and which to add.

mod insert;
mod merge;
mod syntax;

use std::ops::ControlFlow;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, Code, Column, Result};

use crate::name::folded;
use crate::{ColumnDefinition, Path, Privilege, Rows, Select, ast};

/// A statement that changes a table's rows.
#[derive(Clone, Debug)]
pub struct Write {
    pub table: Path,
    /// Its first word.
    pub verb: &'static str,
    with: Option<ast::With>,
    form: Box<Form>,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a statement has one")]
enum Form {
    Insert(insert::Insert),
    Merge(merge::Merge),
}

/// The table that is written, and the means to query.
pub struct Target<'a> {
    pub columns: &'a [ColumnDefinition],
    pub key: &'a [usize],
    /// Runs a query, in which `excluded` names the given rows.
    pub query: &'a mut dyn FnMut(&Select, Option<&Rows>) -> Result<Rows>,
    /// The value of a parameter that goes into a column of the given type.
    pub parameter: &'a dyn Fn(usize, &DataType) -> Option<ArrayRef>,
}

/// What a write does. All diffs are positive.
#[derive(Default)]
pub struct Edit {
    pub removed: Vec<ChangeBatch>,
    pub added: Vec<ChangeBatch>,
    /// The rows inserted, updated or deleted.
    pub count: usize,
}

impl Edit {
    pub fn adding(added: Vec<ChangeBatch>) -> Self {
        Self { removed: Vec::new(), count: added.iter().map(ChangeBatch::len).sum(), added }
    }
}

/// Whether a column's whole value is the word `DEFAULT`.
fn is_default(value: &ast::Expr) -> bool {
    let ast::Expr::Identifier(word) = value else { return false };
    word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default")
}

impl Write {
    /// What its writer must have been granted on the table.
    pub fn privileges(&self) -> Vec<Privilege> {
        let of = |clause: &merge::Clause| match clause.action {
            merge::Action::Insert(..) => Privilege::Insert,
            merge::Action::Update(..) => Privilege::Update,
            merge::Action::Delete => Privilege::Delete,
        };
        match self.form.as_ref() {
            Form::Insert(insert) => [Privilege::Insert]
                .into_iter()
                .chain(insert.conflict.iter().flat_map(|conflict| &conflict.update).map(of))
                .collect(),
            Form::Merge(merge) => merge.clauses.iter().map(of).collect(),
        }
    }

    /// Whether it reads no table but its own, and names nothing but the columns that `is_known` is true of.
    pub fn reads_only(&self, is_known: &dyn Fn(&str) -> bool) -> bool {
        let (table, clauses, test, source) = match self.form.as_ref() {
            Form::Insert(insert) => (
                insert.conflict.as_ref().map(|conflict| &conflict.table),
                Vec::from_iter(insert.conflict.iter().flat_map(|conflict| &conflict.update)),
                &None,
                &insert.source,
            ),
            Form::Merge(merge::Merge {
                source: merge::Source::Where(others, test),
                clauses,
                table,
            }) if others.is_empty() => (Some(table), clauses.iter().collect(), test, &None),
            Form::Merge(_) => return false,
        };
        let values = |clause: &&merge::Clause| match &clause.action {
            merge::Action::Update(_, values) | merge::Action::Insert(_, values) => values
                .iter()
                .filter(|value| !is_default(value))
                .chain(&clause.test)
                .cloned()
                .collect(),
            merge::Action::Delete => Vec::from_iter(clause.test.clone()),
        };
        let exprs = Vec::from_iter(clauses.iter().flat_map(values).chain(test.clone()));
        if matches!(table, Some(ast::TableFactor::Table { alias: Some(alias), .. }) if !alias.columns.is_empty())
        {
            return false;
        }
        let alias = table.and_then(|table| merge::alias_of(table).ok()).map(|name| folded(&name));
        let is_insert = matches!(self.form.as_ref(), Form::Insert(_));
        let is_unknown = |part: &ast::Expr| match part {
            ast::Expr::Identifier(name) => !is_known(&folded(name)),
            ast::Expr::CompoundIdentifier(parts) => match &parts[..] {
                [table, name] if Some(folded(table)) == alias => !is_known(&folded(name)),
                [table, _] => !is_insert || folded(table) != "excluded",
                _ => true,
            },
            _ => false,
        };
        let names_other = ast::visit_expressions(&exprs, |part| {
            if is_unknown(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let stop = |_: &ast::ObjectName| ControlFlow::Break(());
        self.with.is_none()
            && names_other.is_continue()
            && ast::visit_relations(&exprs, stop).is_continue()
            && ast::visit_relations(source, stop).is_continue()
    }

    /// Works out the edit, and changes nothing.
    pub fn evaluate(&self, target: &mut Target) -> Result<Edit> {
        let inner = &mut *target.query;
        let mut query = |select: &Select, excluded: Option<&Rows>| {
            let mut select = select.clone();
            match (&mut select.0.with, &self.with) {
                (Some(own), Some(outer)) => {
                    drop(own.cte_tables.splice(..0, outer.cte_tables.clone()))
                }
                (own, outer) => *own = own.take().or(outer.clone()),
            }
            inner(&select, excluded)
        };
        let target = &mut Target {
            columns: target.columns,
            key: target.key,
            query: &mut query,
            parameter: target.parameter,
        };
        match self.form.as_ref() {
            Form::Insert(insert) => insert.evaluate(target),
            Form::Merge(merge) => merge.evaluate(target, None),
        }
    }
}

impl Target<'_> {
    /// The position of each of `names`, or with none of every column.
    pub fn positions(&self, names: &[String]) -> Result<Vec<usize>> {
        let known: Vec<&str> = self.columns.iter().map(|c| c.column.name.as_str()).collect();
        let position =
            |(at, name): (usize, &String)| match known.iter().position(|known| known == name) {
                _ if names[..at].contains(name) => {
                    Err(Code::BadStatement.error(format!("column \"{name}\" is given twice")))
                }
                Some(position) => Ok(position),
                None => Err(Code::UndefinedColumn
                    .error(format!("column \"{name}\" does not exist"))
                    .suggesting(name, &known)),
            };
        match names {
            [] => Ok((0..known.len()).collect()),
            _ => names.iter().enumerate().map(position).collect(),
        }
    }

    /// Where `count` values go, given the names before them. With no names, the last may be left out.
    fn filled(&self, names: &[String], count: usize) -> Result<Vec<usize>> {
        let mut positions = self.positions(names)?;
        if count > positions.len() || !names.is_empty() && count < positions.len() {
            return Err(Code::Syntax
                .error(format!("there are {count} values for {} columns", positions.len())));
        }
        positions.truncate(count);
        Ok(positions)
    }

    fn column(&self, position: usize) -> &Column {
        &self.columns[position].column
    }

    /// The value that is given, or the column's default for none or for the word `DEFAULT`.
    fn or_default(&self, position: usize, value: Option<&ast::Expr>) -> ast::Expr {
        let default = self.columns[position].default.as_ref().map(|default| default.0.as_ref());
        value
            .filter(|value| !is_default(value))
            .or(default)
            .cloned()
            .unwrap_or(ast::Expr::value(ast::Value::Null))
    }

    fn convert(&self, position: usize, values: &ArrayRef) -> Result<ArrayRef> {
        let column = self.column(position);
        viewmill_change::convert(values, &column.data_type).map_err(|error| column.blame(error))
    }
}
