//! Turns one table's messages into its records.

use arrow::array::Array;
use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_postgres::Client;
use viewmill_postgres::pgoutput::{Change, Relation, Tuple, Value};

use super::Tables;
use super::plan::Plan;
use super::texts::{Texts, records};
use super::unchanged::{Filled, Gap};

/// Where records go, and who computes their generated columns.
pub(super) struct Outlet<'a> {
    pub tables: &'a mut dyn Tables,
    pub client: &'a Client,
}

pub(super) struct Decoder {
    pub table: RelationId,
    pub plan: Plan,
    /// For each column, its place in a message's rows. It is worked out anew for each [`Relation`].
    places: Option<Vec<Option<usize>>>,
    texts: Texts,
    gaps: Vec<Gap>,
}

/// The error for a change to the table's definition that its rows here cannot follow.
pub(super) fn altered(what: impl std::fmt::Display) -> Error {
    Code::WrongState.error(format!("in PostgreSQL, {what}"))
}

impl Decoder {
    pub fn new(table: RelationId, plan: Plan) -> Self {
        let texts = Texts::new(plan.definition.columns.len());
        Self { table, plan, places: None, texts, gaps: Vec::new() }
    }

    pub fn forget_relation(&mut self) {
        self.places = None;
    }

    /// Fails if the rows of `relation` are not those that were planned for.
    pub fn match_relation(&mut self, relation: &Relation) -> Result<()> {
        if self.places.is_some() {
            return Ok(());
        }
        let Plan { definition, origin } = &self.plan;
        let mut places = Vec::new();
        for (at, source) in origin.columns.iter().enumerate() {
            let Some(source) = source.as_ref().filter(|source| !source.is_generated) else {
                places.push(None);
                continue;
            };
            let name = &source.name;
            let place = relation.columns.iter().position(|sent| sent.name == *name);
            let place = place
                .ok_or_else(|| altered(format!("column \"{name}\" has been dropped or renamed")))?;
            let sent = &relation.columns[place];
            let is_needed = definition.key.is_empty() || definition.key.contains(&at);
            if !source.has_type(sent.type_oid, sent.type_modifier) {
                return Err(altered(format!("column \"{name}\" has another type")));
            } else if is_needed && !sent.is_identity && !origin.is_partitioned {
                // Each partition has an identity of its own, which only an inspection sees.
                return Err(altered(format!("the replica identity has lost column \"{name}\"")));
            }
            places.push(Some(place));
        }
        // Columns are sent in the order of their numbers, which no statement changes.
        let numbers = origin.columns.iter().map(|source| Some(source.as_ref()?.number));
        let mut order = Vec::from_iter(numbers.zip(&places).filter(|(_, place)| place.is_some()));
        order.sort();
        if !order.is_sorted_by_key(|(_, place)| **place) {
            return Err(altered("a column has been replaced by another of the same name"));
        }
        self.places = Some(places);
        Ok(())
    }

    /// The values of the table's columns in a row of the relation that was last matched.
    fn values<'a>(&self, tuple: Tuple<'a>) -> Vec<Value<'a>> {
        let places = self.places.as_deref().expect("a relation is matched before its changes");
        let mut values = Vec::with_capacity(places.len());
        // The columns are mostly in the same order, so one pass finds them all.
        let mut rest = tuple;
        let mut passed = 0;
        for place in places {
            let Some(place) = *place else {
                values.push(Value::Null);
                continue;
            };
            if place < passed {
                rest = tuple;
                passed = 0;
            }
            values.push(rest.nth(place - passed).unwrap_or(Value::Null));
            passed = place + 1;
        }
        values
    }

    pub fn take(&mut self, change: Change, outlet: &mut Outlet) -> Result<()> {
        let old = change.old.map(|tuple| self.values(tuple));
        let new = change.new.map(|tuple| self.values(tuple));
        let key = &self.plan.definition.key;
        let Some(mut new) = new else {
            self.push(&old.unwrap_or_default(), -1)?;
            return self.flush_if_full(outlet);
        };
        for (value, old) in new.iter_mut().zip(old.iter().flatten()) {
            if *value == Value::Unchanged && *old != Value::Null {
                *value = *old;
            }
        }
        let replaced = old.filter(|old| key.is_empty() || key.iter().any(|&at| old[at] != new[at]));
        let columns = Vec::from_iter((0..new.len()).filter(|&at| new[at] == Value::Unchanged));
        if change.is_update && key.is_empty() && (replaced.is_none() || !columns.is_empty()) {
            return Err(altered("the table no longer has REPLICA IDENTITY FULL"));
        }
        if let Some(old) = &replaced {
            self.push(old, -1)?;
        }
        if !columns.is_empty() {
            let has_new_key = replaced.is_some();
            self.gaps.push(Gap { row: self.texts.diffs.len(), columns, has_new_key });
        }
        self.push(&new, 1)?;
        self.flush_if_full(outlet)
    }

    fn push(&mut self, values: &[Value], diff: i64) -> Result<()> {
        let key = &self.plan.definition.key;
        let lacks = |at: &usize| !matches!(values.get(*at), Some(Value::Text(_)));
        if values.is_empty() || key.iter().any(lacks) {
            return Err(altered(
                "a change lacks the row's key, so the replica identity is another",
            ));
        }
        let needs_all = diff > 0 || key.is_empty();
        for (at, value) in values.iter().enumerate() {
            match value {
                Value::Text(text) if needs_all || key.contains(&at) => {
                    self.texts.push(at, Some(text))
                }
                _ => self.texts.push(at, None),
            }
        }
        self.texts.end_row(diff);
        Ok(())
    }

    pub fn truncate(&mut self, outlet: &mut Outlet) {
        self.texts = Texts::new(self.plan.definition.columns.len());
        self.gaps.clear();
        outlet.tables.empty(self.table);
    }

    fn flush_if_full(&mut self, outlet: &mut Outlet) -> Result<()> {
        // The values that gaps stand for are large, so few are looked up at a time.
        const MAX_GAPS: usize = 256;
        if self.texts.is_full() || self.gaps.len() >= MAX_GAPS {
            self.flush(outlet)
        } else {
            Ok(())
        }
    }

    /// Gives the table the records so far.
    pub fn flush(&mut self, outlet: &mut Outlet) -> Result<()> {
        if self.texts.diffs.is_empty() {
            return Ok(());
        }
        let (texts, diffs) = self.texts.take()?;
        let gaps = std::mem::take(&mut self.gaps);
        let stored = |keys: &[_]| outlet.tables.rows(self.table, keys);
        let filled = Filled::new(&self.plan, texts, &diffs, &gaps, stored)?;
        let mut start = 0;
        while start < diffs.len() {
            let mut texts = filled.piece(start)?;
            let diffs = &diffs[start..][..texts[0].len()];
            for computed in &self.plan.origin.computed {
                let needs_all =
                    |row: &usize| diffs[*row] > 0 || self.plan.definition.key.is_empty();
                let rows = Vec::from_iter((0..diffs.len()).filter(needs_all));
                // Half a batch could not be taken up again, so nothing but a lost server ends this.
                texts[computed.column] =
                    computed.texts(&texts, &rows, outlet.client, &|| Ok(()))?;
            }
            outlet.tables.add(self.table, records(&self.plan, &texts, diffs.into())?);
            start += diffs.len();
        }
        Ok(())
    }
}
