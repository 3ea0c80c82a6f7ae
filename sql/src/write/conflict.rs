//! `ON CONFLICT`, which is about the primary key or another that is unique.

use arrow::array::{Array, AsArray, BooleanArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use viewmill_change::{ChangeBatch, Code, Column, KeyTable, Result, as_key};

use super::merge::{Action, Clause, Merge, Source, alias_of};
use super::{Edit, Target};
use crate::ast::{self, Expr, MergeClauseKind};
use crate::{DIFF, Rows, Select, template};

#[derive(Clone, Debug)]
pub(super) struct Conflict {
    pub table: ast::TableFactor,
    pub columns: Vec<String>,
    /// None is `DO NOTHING`.
    pub update: Option<Clause>,
}

pub(super) fn rows_of(columns: &[Column], batches: &[ChangeBatch]) -> Result<Rows> {
    let schema = Column::schema(columns);
    let batches = batches.iter().map(|batch| batch.rows(&schema)).collect::<Result<_>>()?;
    Ok(Rows::new(schema, batches))
}

impl Conflict {
    /// Merges the new rows into the table, under the name `excluded`.
    pub fn resolve(&self, added: Vec<ChangeBatch>, target: &mut Target) -> Result<Edit> {
        let mut keys = Vec::from_iter(target.unique.iter().map(Vec::as_slice).chain([target.key]));
        keys.retain(|key| !key.is_empty());
        if !self.columns.is_empty() {
            let named = target.positions(&self.columns)?;
            keys.retain(|key| key.len() == named.len() && key.iter().all(|at| named.contains(at)));
            keys.truncate(1);
        } else if self.update.is_some() {
            keys.retain(|key| *key == target.key);
        }
        if keys.is_empty() && (self.update.is_some() || !self.columns.is_empty()) {
            let message =
                "ON CONFLICT must name the columns of the primary key or of a UNIQUE constraint";
            return Err(Code::BadColumnReference.error(message).naming("conflict"));
        }
        let columns = Vec::from_iter(target.columns.iter().map(|it| it.column.clone()));
        let Some(update) = self.update.clone() else {
            return self.new_rows(added, &keys, &columns, target).map(Edit::adding);
        };
        let excluded = template::quoted("excluded");
        let values = columns.iter().map(|column| template::column(&excluded, &column.name));
        let action = Action::Insert(Vec::new(), values.collect());
        let insert =
            Clause { when: MergeClauseKind::NotMatched, test: None, action, is_checked: true };
        let source =
            Source::On(template::table(vec![excluded].into()), self.matches(keys[0], &columns)?);
        let merge = Merge { table: self.table.clone(), source, clauses: vec![update, insert] };
        merge.evaluate(target, Some(&rows_of(&columns, &added)?))
    }

    /// The test that a new row has the same `key` as a stored one.
    fn matches(&self, key: &[usize], columns: &[Column]) -> Result<Expr> {
        let (excluded, table) = (template::quoted("excluded"), alias_of(&self.table)?);
        let equal = |&at: &usize| {
            let name = &columns[at].name;
            template::expr(
                "$1 = $2",
                [template::stored_column(&table, name), template::column(&excluded, name)],
            )
        };
        Ok(key
            .iter()
            .map(equal)
            .reduce(|a, b| template::expr("$1 AND $2", [a, b]))
            .expect("there is a key"))
    }

    /// Those of `added` that share none of the `keys` with a stored row, or with an earlier one of them.
    fn new_rows(
        &self,
        added: Vec<ChangeBatch>,
        keys: &[&[usize]],
        columns: &[Column],
        target: &mut Target,
    ) -> Result<Vec<ChangeBatch>> {
        let mut count = 0;
        let numbered = |batch: &ChangeBatch| {
            let places = Int64Array::from_iter_values(count..count + batch.len() as i64);
            count += batch.len() as i64;
            batch.with_columns([batch.columns(), &[std::sync::Arc::new(places) as _]].concat())
        };
        let numbered = Vec::from_iter(added.iter().map(numbered));
        let excluded =
            rows_of(&[columns, &[Column::new(DIFF[1], DataType::Int64)]].concat(), &numbered)?;
        let mut is_stored = vec![false; count as usize];
        for key in keys {
            let name = template::quoted("excluded");
            let place = template::item(template::column(&name, DIFF[1]), "place");
            let tables =
                [template::table(vec![name].into()), template::written(self.table.clone())];
            let query = template::select(
                vec![place],
                tables.map(template::alone).into(),
                Some(self.matches(key, columns)?),
            );
            for batch in (target.query)(&Select::new(query), Some(&excluded))?.batches() {
                batch
                    .column(0)
                    .as_primitive::<Int64Type>()
                    .values()
                    .iter()
                    .for_each(|&place| is_stored[place as usize] = true);
            }
        }
        let types =
            |key: &[usize]| Vec::from_iter(key.iter().map(|&at| columns[at].data_type.clone()));
        let mut seen = keys
            .iter()
            .map(|key| Ok((KeyTable::new(&types(key))?, Vec::new())))
            .collect::<Result<Vec<_>>>()?;
        let mut is_stored = is_stored.into_iter();
        let mut kept = Vec::new();
        for batch in added {
            let mut slots = Vec::new();
            for (key, (table, is_taken)) in keys.iter().zip(&mut seen) {
                let values = Vec::from_iter(key.iter().map(|&at| as_key(&batch.columns()[at])));
                let own = table.insert(&values, batch.len()).into_iter().enumerate();
                // A key that has a NULL equals no other.
                let own = own.map(|(row, slot)| {
                    values.iter().all(|it| it.is_valid(row)).then_some(slot as usize)
                });
                slots.push(Vec::from_iter(own));
                is_taken.resize(table.len(), false);
            }
            let is_new = |row: usize| {
                let is_taken =
                    |(slots, (_, is_taken)): (&Vec<Option<usize>>, &(KeyTable, Vec<bool>))| {
                        slots[row].is_some_and(|slot| is_taken[slot])
                    };
                let is_new =
                    is_stored.next() == Some(false) && !slots.iter().zip(&seen).any(is_taken);
                for (slots, (_, is_taken)) in slots.iter().zip(&mut seen).filter(|_| is_new) {
                    slots[row].into_iter().for_each(|slot| is_taken[slot] = true);
                }
                Some(is_new)
            };
            kept.push(
                target
                    .memory
                    .keep(batch.filter(&BooleanArray::from_iter((0..batch.len()).map(is_new)))),
            );
        }
        Ok(kept)
    }
}
