//! What a user's policies come to for one relation: filters and masks on its own columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use viewmill_catalog::access::UserId;
use viewmill_change::{Code, Error, RelationId, Result, convert_or_null};
use viewmill_plan::GroupPart;
use viewmill_sql::{NamedMask, Query, Restriction, Scan};

/// The id of the rows that `ON CONFLICT` calls `excluded`, and of those that a policy is given. The
/// system tables' ids are just below.
pub(crate) const EXCLUDED: RelationId = RelationId::MAX;

/// With more combinations of key values than this, a scan is no worse.
const MAX_KEYS: usize = 100_000;
/// How many are kept ready.
const MAX_GUARDS: usize = 10_000;

pub(crate) struct Guard {
    /// None if they cannot be applied to the relation's stored rows.
    pub restrictions: Option<Vec<Restriction<Arc<Work>>>>,
    /// It has policies of its own, and not only from what it reads.
    pub has_own: bool,
    /// The columns that its rows are looked up by, each with the only values that pass, if they are few.
    pub key: Vec<(String, Option<ArrayRef>)>,
}

pub(crate) struct Work {
    pub action: Action,
    /// What the restriction's columns are called in its queries.
    pub columns: Vec<String>,
}

pub(crate) enum Action {
    /// A row is shown if one of these passes it. None stands for a policy that cannot be planned.
    Rows(Vec<Option<Query>>),
    Named(NamedMask),
    Custom(Option<Box<Query>>),
}

/// The guards of one version of the catalog. None is no restriction. The two users are those whose rights
/// the reader has, and whom `current_user()` names.
#[derive(Default)]
pub(crate) struct Guards {
    version: u64,
    guards: HashMap<([UserId; 2], RelationId), Option<Arc<Guard>>>,
}

impl Guards {
    pub fn get(
        &self,
        version: u64,
        users: [UserId; 2],
        id: RelationId,
    ) -> Option<Option<Arc<Guard>>> {
        self.guards.get(&(users, id)).filter(|_| self.version == version).cloned()
    }

    pub fn put(
        &mut self,
        version: u64,
        users: [UserId; 2],
        id: RelationId,
        guard: Option<Arc<Guard>>,
    ) {
        if self.version < version || self.guards.len() >= MAX_GUARDS {
            self.version = self.version.max(version);
            self.guards.clear();
        }
        if self.version == version {
            self.guards.insert((users, id), guard);
        }
    }
}

impl Work {
    pub fn queries(&self) -> Vec<&Query> {
        match &self.action {
            Action::Rows(tests) => tests.iter().flatten().collect(),
            Action::Custom(value) => value.as_deref().into_iter().collect(),
            Action::Named(_) => Vec::new(),
        }
    }

    /// The only values of its column `at` that can pass, if it is a filter that names them all.
    pub fn choices(&self, at: usize, data_type: &DataType) -> Option<ArrayRef> {
        let (Action::Rows(tests), mut all) = (&self.action, vec![new_empty_array(data_type)])
        else {
            return None;
        };
        for (test, scan) in tests
            .iter()
            .flatten()
            .flat_map(|test| test.scans().into_iter().map(move |scan| (test, scan)))
        {
            for value in scan.sieve.filter(|_| test.is_direct())?.choices(&self.columns[at])? {
                all.push(convert_or_null(&value, data_type).ok()?.0);
            }
        }
        arrow::compute::concat(&Vec::from_iter(all.iter().map(AsRef::as_ref))).ok()
    }
}

impl Guard {
    pub fn is_exact(&self) -> bool {
        self.restrictions.is_some()
    }

    fn queries(&self) -> impl Iterator<Item = &Query> {
        self.restrictions.iter().flatten().flat_map(|restriction| restriction.rule.queries())
    }

    /// Whether it gives the same for the same rows at any time, while the tables that it looks in stay the same.
    pub fn is_steady(&self) -> bool {
        self.queries().all(|query| query.is_steady)
    }

    /// The tables and views that its policies' subqueries read.
    pub fn look_ups(&self) -> Vec<RelationId> {
        self.queries().flat_map(Query::relations).filter(|id| *id != EXCLUDED).collect()
    }

    /// The only values of a column that can pass, if a policy names them all.
    pub fn choices(&self, column: &str, data_type: &DataType) -> Option<ArrayRef> {
        self.restrictions.iter().flatten().find_map(|restriction| {
            let at = restriction.columns.iter().position(|other| other == column)?;
            restriction.rule.choices(at, data_type)
        })
    }

    pub fn masks(&self, column: &str) -> bool {
        self.restrictions
            .iter()
            .flatten()
            .any(|restriction| restriction.is_mask && restriction.columns[0] == column)
    }

    /// Of the columns in a relation's `key`, those that a query must give for a look-up.
    pub fn free_key(&self, key: Vec<String>) -> Vec<String> {
        let is_pinned = |name: &String| {
            self.key.iter().any(|(other, values)| other == name && values.is_some())
        };
        if key.iter().any(|name| self.masks(name) && !is_pinned(name)) {
            Vec::new()
        } else {
            key.into_iter().filter(|name| !is_pinned(name)).collect()
        }
    }

    /// What the relation's column is called in `scan`, which may read the groups of a view.
    pub fn name_in(&self, scan: &Scan, column: &String) -> Result<String> {
        Ok(self.part_in(scan, column)?.map_or_else(|| column.clone(), |part| part.name()))
    }

    /// The part of a group that the column is, if `scan` reads the groups of a view.
    fn part_in(&self, scan: &Scan, column: &String) -> Result<Option<GroupPart>> {
        if scan.parts.is_none() {
            return Ok(None);
        }
        let at = self.key.iter().position(|(name, _)| name == column).ok_or_else(inexact)?;
        Ok(Some(GroupPart::Key(at)))
    }

    /// `scan` with the further columns that the guard reads, and with only what is safe to narrow it by.
    pub fn widen(&self, scan: &Scan) -> Result<Scan> {
        let mut wide = scan.clone();
        if !scan.is_indexed {
            wide.keys = self.keys(scan);
        } else if scan.key_columns.iter().any(|name| self.masks(name)) {
            wide.keys = None;
        }
        for restriction in self.restrictions.as_ref().ok_or_else(inexact)? {
            if restriction.is_mask && !scan.columns.contains(&restriction.columns[0]) {
                continue;
            }
            for column in &restriction.columns {
                let name = self.name_in(scan, column)?;
                if !wide.columns.contains(&name) {
                    wide.columns.push(name);
                    if let Some(parts) = &mut wide.parts {
                        parts.extend(self.part_in(scan, column)?);
                    }
                }
            }
        }
        wide.sieve
            .take_if(|sieve| scan.columns.iter().any(|name| self.masks(name) && sieve.reads(name)));
        Ok(wide)
    }

    /// Each of the query's keys with each combination of the values that the policies allow for the rest.
    fn keys(&self, scan: &Scan) -> Option<Vec<ArrayRef>> {
        let given = |name: &String| {
            let at = scan
                .key_columns
                .iter()
                .position(|other| Ok(other) == self.name_in(scan, name).as_ref())?;
            scan.keys.as_ref().filter(|_| !self.masks(name)).map(|keys| keys[at].clone())
        };
        let parts = self.key.iter().map(|(name, pinned)| {
            given(name)
                .map(|values| (values, true))
                .or(pinned.clone().map(|values| (values, false)))
        });
        let parts = parts.collect::<Option<Vec<_>>>().filter(|parts| !parts.is_empty())?;
        let rows =
            parts.iter().find(|(_, is_given)| *is_given).map_or(1, |(values, _)| values.len());
        let count = parts
            .iter()
            .filter(|(_, is_given)| !is_given)
            .try_fold(rows, |count, (values, _)| count.checked_mul(values.len()));
        let (count, mut stride) = (count.filter(|count| *count <= MAX_KEYS)?, rows);
        let column = |(values, is_given): (ArrayRef, bool)| {
            let step = if is_given { 1 } else { std::mem::replace(&mut stride, 0) };
            stride = if is_given { stride } else { step * values.len() };
            take(
                &values,
                &UInt32Array::from_iter_values(
                    (0..count).map(|key| (key / step % values.len()) as u32),
                ),
                None,
            )
            .ok()
        };
        parts.into_iter().map(column).collect()
    }
}

pub(crate) fn inexact() -> Error {
    let message =
        "permission denied: the user's policies cannot be applied to this view's stored rows";
    Code::Forbidden.error(message).with_hint("have the view keep each policy's columns, as keys if it groups, and compute nothing from a masked column")
}
