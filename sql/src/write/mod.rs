//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`. Each is run as a query, whose result says which rows to
//! remove and which to add.

mod conflict;
mod insert;
mod merge;
mod returning;
mod syntax;

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use viewmill_change::zone::Zone;
use viewmill_change::{ChangeBatch, Code, Column, Result, can_cast, cast_in, types};
use viewmill_spill::Memory;

use self::conflict::rows_of;
pub use self::returning::Returning;
use crate::{ColumnDefinition, Path, Privilege, Rows, Select, ast, walk};

/// A statement that changes a table's rows.
#[derive(Clone, Debug)]
pub struct Write {
    pub table: Path,
    /// Its first word.
    pub verb: &'static str,
    pub returning: Option<Returning>,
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
    /// The other columns whose values no two rows may share.
    pub unique: &'a [Vec<usize>],
    /// The session's, in which a time with no offset is read.
    pub zone: Zone,
    /// Runs a query, in which `excluded` names the given rows.
    pub query: &'a mut dyn FnMut(&Select, Option<&Rows>) -> Result<Rows>,
    /// The value of a parameter that goes into a column of the given type.
    pub parameter: &'a dyn Fn(usize, &DataType) -> Option<ArrayRef>,
    /// The rows that are written wait on disk as far as this is pressed.
    pub memory: &'a Memory,
}

/// What a write does. All diffs are positive.
#[derive(Default)]
pub struct Edit {
    pub removed: Vec<ChangeBatch>,
    pub added: Vec<ChangeBatch>,
    /// The rows inserted, updated or deleted.
    pub count: usize,
    /// The result of its `RETURNING`.
    pub returned: Option<Rows>,
}

impl Edit {
    pub fn adding(added: Vec<ChangeBatch>) -> Self {
        Self { count: added.iter().map(ChangeBatch::len).sum(), added, ..Self::default() }
    }
}

/// Whether a value is cast to its column's type unasked. A number becomes a time or a truth, and the
/// reverse, only by a cast that is written.
pub fn can_assign(from: &DataType, to: &DataType) -> bool {
    let is_no_number =
        |data_type: &DataType| data_type.is_temporal() || *data_type == DataType::Boolean;
    // Neither does a number or a truth become JSON, or come out of it.
    let is_scalar = |data_type: &DataType| data_type.is_numeric() || is_no_number(data_type);
    can_cast(from, to)
        && !(*from == types::JSONB && is_scalar(to) || is_scalar(from) && *to == types::JSONB)
        && !(from.is_numeric() && is_no_number(to) || is_no_number(from) && to.is_numeric())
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
            merge::Action::Insert(..) => Some(Privilege::Insert),
            merge::Action::Update(..) => Some(Privilege::Update),
            merge::Action::Delete => Some(Privilege::Delete),
            merge::Action::Nothing => None,
        };
        match self.form.as_ref() {
            Form::Insert(insert) => [Privilege::Insert]
                .into_iter()
                .chain(insert.conflict.iter().flat_map(|conflict| &conflict.update).filter_map(of))
                .collect(),
            Form::Merge(merge) => merge.clauses.iter().filter_map(of).collect(),
        }
    }

    /// Whether it reads no table or view but its own table.
    pub fn reads_no_other(&self) -> bool {
        let (clauses, test, source) = match self.form.as_ref() {
            Form::Insert(insert) => {
                let update =
                    insert.conflict.as_ref().map_or(&[][..], |conflict| conflict.update.as_slice());
                (update, &None, &insert.source)
            }
            Form::Merge(merge) => match &merge.source {
                merge::Source::Where(others, test) if others.is_empty() => {
                    (&merge.clauses[..], test, &None)
                }
                _ => return false,
            },
        };
        let stop = |_: &ast::ObjectName| ControlFlow::Break(());
        self.with.is_none()
            && self.returning.iter().all(|it| it.of_rows.relation_count() == 1)
            && clauses.iter().all(merge::Clause::names_no_relation)
            && walk::visit_relations(test, stop).is_continue()
            && walk::visit_relations(source, stop).is_continue()
    }

    /// Works out the edit, and changes nothing.
    pub fn evaluate(&self, target: &mut Target) -> Result<Edit> {
        let inner = &mut *target.query;
        let mut query =
            |select: &Select, excluded: Option<&Rows>| inner(&self.inside_with(select), excluded);
        let target = &mut Target {
            columns: target.columns,
            key: target.key,
            unique: target.unique,
            zone: target.zone,
            query: &mut query,
            parameter: target.parameter,
            memory: target.memory,
        };
        if let Some(returning) = &self.returning {
            (target.query)(&returning.of_table, None)?;
        }
        let mut edit = match self.form.as_ref() {
            Form::Insert(insert) => insert.evaluate(target),
            Form::Merge(merge) => merge.evaluate(target, None),
        }?;
        if let Some(returning) = &self.returning {
            let written = if self.verb == "DELETE" { &edit.removed } else { &edit.added };
            let rows = rows_of(
                &Vec::from_iter(target.columns.iter().map(|it| it.column.clone())),
                written,
            )?;
            edit.returned = Some((target.query)(&returning.of_rows, Some(&rows))?);
        }
        Ok(edit)
    }

    /// A query that has the columns of its `RETURNING`, if it has that.
    pub fn returned_columns(&self) -> Option<Select> {
        self.returning.as_ref().map(|returning| self.inside_with(&returning.of_table))
    }

    /// `select`, with the CTEs that stand before the write.
    fn inside_with(&self, select: &Select) -> Select {
        let mut select = select.clone();
        if let Some(outer) = &self.with {
            match &mut Arc::make_mut(&mut select.0).with {
                Some(own) => drop(own.cte_tables.splice(..0, outer.cte_tables.clone())),
                none => *none = Some(outer.clone()),
            }
        }
        select
    }
}

impl Target<'_> {
    /// The position of each of `names`, or with none of every column.
    pub fn positions(&self, names: &[String]) -> Result<Vec<usize>> {
        let known: Vec<&str> = self.columns.iter().map(|c| c.column.name.as_str()).collect();
        let position =
            |(at, name): (usize, &String)| match known.iter().position(|known| known == name) {
                _ if names[..at].contains(name) => {
                    Err(Code::DuplicateColumn.error(format!("column \"{name}\" is given twice")))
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
                .error(format!(
                    "the number of values is {count}, and that of the columns {}",
                    positions.len()
                ))
                .naming("values"));
        }
        positions.truncate(count);
        Ok(positions)
    }

    fn column(&self, position: usize) -> &Column {
        &self.columns[position].column
    }

    /// Fails if a statement may not give the column a value.
    fn check_given(&self, position: usize) -> Result<()> {
        if self.columns[position].identity.is_some_and(|identity| identity.is_always) {
            let error =
                Code::GeneratedAlways.error("it is GENERATED ALWAYS, and so takes no value");
            return Err(self
                .column(position)
                .blame(error.with_hint("leave it out, or write DEFAULT")));
        }
        Ok(())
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

    /// Fails if the column takes no value of type `given`. A NULL comes as text, so all take that.
    fn check_type(&self, position: usize, given: &DataType) -> Result<()> {
        let column = self.column(position);
        if *given == DataType::Utf8 || can_assign(given, &column.data_type) {
            return Ok(());
        }
        let message = format!(
            "it is {}, but the value is {}",
            types::name(&column.data_type),
            types::name(given)
        );
        Err(column.blame(Code::TypeMismatch.error(message).with_hint("add a CAST")))
    }

    fn convert(&self, position: usize, values: &ArrayRef) -> Result<ArrayRef> {
        let column = self.column(position);
        if values.logical_null_count() == values.len() {
            return Ok(new_null_array(&column.data_type, values.len()));
        }
        self.check_type(position, values.data_type())?;
        let values = cast_in(values, &column.data_type, self.zone);
        Ok(column.rounded(values.map_err(|error| column.blame(error))?))
    }
}
