//! `MERGE`, of which `UPDATE`, `DELETE` and `ON CONFLICT` are special cases. One query gives, for
//! each pairing, the old row, the number of the clause that applies, and that clause's values.

use std::ops::ControlFlow;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::Int64Type;
use viewmill_change::{ChangeBatch, Code, KeyTable, Result, as_key, types};

use super::{Edit, Target};
use crate::ast::{
    self, Expr, Ident, JoinConstraint, JoinOperator, MergeClauseKind, TableFactor, TableWithJoins,
};
use crate::name::folded;
use crate::template::{self, alone, column, expr, item, star};
use crate::{Rows, Select, parameters, walk};

#[derive(Clone, Debug)]
pub(super) struct Merge {
    pub table: TableFactor,
    pub source: Source,
    pub clauses: Vec<Clause>,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a statement has one")]
pub(super) enum Source {
    /// `FROM others WHERE test`: every pairing is a match.
    Where(Vec<TableWithJoins>, Option<Expr>),
    /// `DELETE ... USING others WHERE test`: a row goes if it has any match.
    Using(Vec<TableWithJoins>, Option<Expr>),
    /// `USING source ON test`.
    On(TableFactor, Expr),
}

#[derive(Clone, Debug)]
pub(super) struct Clause {
    pub when: MergeClauseKind,
    pub test: Option<Expr>,
    pub action: Action,
    /// Its values are rows that an `INSERT` has worked out already.
    pub is_checked: bool,
}

impl Clause {
    pub fn names_no_relation(&self) -> bool {
        let stop = |_: &ast::ObjectName| ControlFlow::Break(());
        if let Action::Update(_, values) | Action::Insert(_, values) = &self.action
            && walk::visit_relations(values, stop).is_break()
        {
            return false;
        }
        walk::visit_relations(&self.test, stop).is_continue()
    }
}

/// Each with the columns that it names, and their values.
#[derive(Clone, Debug)]
pub(super) enum Action {
    Nothing,
    Delete,
    Update(Vec<String>, Vec<Expr>),
    Insert(Vec<String>, Vec<Expr>),
}

/// The name by which a statement refers to `table`.
pub(super) fn alias_of(table: &TableFactor) -> Result<Ident> {
    match table {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } => Ok(alias.name.clone()),
        TableFactor::Table { name, .. } => {
            Ok(template::quoted(&crate::Path::new(name)?.0.pop().unwrap_or_default()))
        }
        _ => Err(Code::Syntax.error("the source of MERGE needs an alias")),
    }
}

/// `table` under the name `alias`, with one more column.
fn extended(table: TableFactor, alias: Ident, value: &str, name: &str) -> TableFactor {
    let items = vec![star(), item(expr(value, []), name)];
    template::derived(template::select(items, vec![alone(table)], None), alias)
}

/// Where no row of the table matched, a bare name that both have is the source's.
fn qualify(value: &mut Expr, source: &Ident, target: &Target) {
    let is_subquery = |part: &Expr| {
        matches!(part, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. })
    };
    if walk::visit_expressions(value, |part| {
        if is_subquery(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .is_continue()
    {
        let _ = walk::visit_expressions_mut(value, |part| {
            if let Expr::Identifier(name) = part
                && target.positions(&[folded(name)]).is_ok()
            {
                *part = column(source, &folded(name));
            }
            ControlFlow::<()>::Continue(())
        });
    }
}

impl Merge {
    pub fn evaluate(&self, target: &mut Target, excluded: Option<&Rows>) -> Result<Edit> {
        let (alias, width) = (alias_of(&self.table)?, target.columns.len());
        let mut values: Vec<Expr> =
            (0..width).map(|at| template::stored_column(&alias, &target.column(at).name)).collect();
        let written = template::written(self.table.clone());
        // What tells the table's rows apart, where a join could pair one of them twice.
        let (table, identity) = match (&self.source, target.key) {
            (Source::Where(others, _), _) if others.is_empty() => (written, Vec::new()),
            (Source::Using(..), _) => (written, Vec::new()),
            (_, []) => {
                values.push(column(&alias, "__row"));
                (extended(written, alias.clone(), "row_number() OVER ()", "__row"), vec![width])
            }
            (_, key) => (written, key.to_vec()),
        };
        let (from, filter, choice) = match &self.source {
            Source::Where(others, test) => {
                ([vec![alone(table)], others.clone()].concat(), test.clone(), None)
            }
            Source::Using(others, test) => {
                let one = || vec![item(expr("1", []), "one")];
                // In the subquery, a name that the table has too would be the others'. Bound side by
                // side, such a name is found to be ambiguous.
                let joined = template::select(
                    one(),
                    [vec![alone(table.clone())], others.clone()].concat(),
                    test.clone(),
                );
                (target.query)(&Select::new(template::with_no_rows(joined)), None)?;
                let subquery = template::select(one(), others.clone(), test.clone());
                (vec![alone(table)], Some(Expr::Exists { subquery, negated: false }), None)
            }
            Source::On(source, on) => {
                let (from, choice) = self.joined(table, source, on, &values[identity[0]])?;
                (vec![from], None, Some(choice))
            }
        };
        let chosen = values.len();
        values.push(choice.clone().unwrap_or(expr("0", [])));
        let mut assigned = Vec::new();
        for (number, clause) in self.clauses.iter().enumerate() {
            let mut places = Vec::new();
            for (position, mut value) in clause.values(target)? {
                if let (Source::On(source, _), Action::Insert(..)) = (&self.source, &clause.action)
                {
                    qualify(&mut value, &alias_of(source)?, target);
                }
                // Only so that a parameter with no type learns its column's.
                parameters::written(&value).and_then(|index| {
                    (target.parameter)(index, &target.column(position).data_type)
                });
                places.push((position, values.len()));
                values.push(match &choice {
                    Some(choice) => expr(
                        &format!("CASE WHEN $1 = {number} THEN $2 END"),
                        [choice.clone(), value],
                    ),
                    None => value,
                });
            }
            assigned.push(places);
        }
        let items = values
            .into_iter()
            .enumerate()
            .map(|(at, value)| template::assigned(value, at))
            .collect();
        let rows = (target.query)(&Select::new(template::select(items, from, filter)), excluded)?;

        let all_types = types::of(rows.schema());
        for &(position, place) in assigned.iter().flatten() {
            target.check_type(position, &all_types[place])?;
        }
        let mut touched =
            KeyTable::new(&identity.iter().map(|&at| all_types[at].clone()).collect::<Vec<_>>())?;
        let mut edit = Edit::default();
        for batch in rows.batches().iter().map(ChangeBatch::inserts) {
            for ((clause, places), number) in self.clauses.iter().zip(&assigned).zip(0..) {
                if matches!(clause.action, Action::Nothing) {
                    continue;
                }
                let numbers = batch.columns()[chosen].as_primitive::<Int64Type>();
                let rows =
                    batch.filter(&BooleanArray::from_unary(numbers, |other| other == number));
                edit.count += rows.len();
                let mut columns = rows.columns()[..width].to_vec();
                if !matches!(clause.action, Action::Insert(..)) {
                    let (before, keys) = (
                        touched.len(),
                        Vec::from_iter(identity.iter().map(|&at| as_key(&rows.columns()[at]))),
                    );
                    if !keys.is_empty()
                        && touched.insert(&keys, rows.len()).len() != touched.len() - before
                    {
                        let error =
                            Code::Cardinality.error("the statement would change one row twice");
                        return Err(error.with_hint("give each row of the table at most one match"));
                    }
                    edit.removed.push(target.memory.keep(rows.with_columns(columns.clone())));
                }
                for &(position, place) in places {
                    columns[position] = target.convert(position, &rows.columns()[place])?;
                }
                edit.added.extend(
                    (!matches!(clause.action, Action::Delete))
                        .then(|| target.memory.keep(rows.with_columns(columns))),
                );
            }
        }
        Ok(edit)
    }

    /// The source joined with the table, and the number of the first clause that applies to a pairing.
    fn joined(
        &self,
        table: TableFactor,
        source: &TableFactor,
        on: &Expr,
        identity: &Expr,
    ) -> Result<(TableWithJoins, Expr)> {
        let on = JoinConstraint::On(on.clone());
        let by_source =
            self.clauses.iter().any(|clause| clause.when == MergeClauseKind::NotMatchedBySource);
        let (relation, join_operator, in_source) = match by_source {
            true => (
                extended(source.clone(), alias_of(source)?, "true", "__here"),
                JoinOperator::FullOuter(on),
                column(&alias_of(source)?, "__here"),
            ),
            false => (source.clone(), JoinOperator::Left(on), expr("true", [])),
        };
        let mut choice = expr("CAST(NULL AS BIGINT)", []);
        for (number, clause) in self.clauses.iter().enumerate().rev() {
            let kind = match clause.when {
                MergeClauseKind::Matched => "$1 IS NOT NULL AND $2 IS NOT NULL",
                MergeClauseKind::NotMatchedBySource => "$2 IS NULL",
                MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => "$1 IS NULL",
            };
            let test = clause.test.clone().unwrap_or(expr("true", []));
            let text = format!("CASE WHEN CASE WHEN {kind} THEN $3 END THEN {number} ELSE $4 END");
            choice = expr(&text, [identity.clone(), in_source.clone(), test, choice]);
        }
        let joins = vec![ast::Join { relation: table, global: false, join_operator }];
        Ok((TableWithJoins { relation, joins }, choice))
    }
}

impl Clause {
    /// Each column that the clause sets, and its value.
    fn values(&self, target: &Target) -> Result<Vec<(usize, Expr)>> {
        let (names, values) = match &self.action {
            Action::Nothing | Action::Delete => return Ok(Vec::new()),
            Action::Update(names, values) | Action::Insert(names, values) => (names, values),
        };
        let given = target.filled(names, values.len())?;
        for (&position, value) in given.iter().zip(values) {
            if !super::is_default(value) && !self.is_checked {
                target.check_given(position)?;
            }
        }
        let set = if matches!(self.action, Action::Insert(..)) {
            target.positions(&[])?
        } else {
            given.clone()
        };
        let value = |position: usize| {
            given.iter().position(|&other| other == position).map(|at| &values[at])
        };
        Ok(set
            .into_iter()
            .map(|position| (position, target.or_default(position, value(position))))
            .collect())
    }
}
