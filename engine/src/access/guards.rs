//! Works out what a user's policies come to for one relation: filters and masks on its own columns.
//! For a materialized view, those of what it reads are moved up onto its rows where that is exact.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use viewmill_change::{Column, Error, RelationId, Result, convert_or_null};
use viewmill_sql::{Catalog, Definition, FILE_NAME, Mask, NamedMask, Query, Restriction, Rule};

use super::{Policy, UserId, concealed};
use crate::reads::{EXCLUDED, Reader, Running};

/// How many are kept ready.
const MAX_GUARDS: usize = 10_000;

pub(crate) struct Guard {
    /// None if they cannot be applied to the relation's stored rows.
    pub(super) restrictions: Option<Vec<Restriction<Arc<Work>>>>,
    /// It has policies of its own, and not only from what it reads.
    pub has_own: bool,
    /// The columns that its rows are looked up by, each with the only values that pass, if they are few.
    pub(super) key: Vec<(String, Option<ArrayRef>)>,
    /// The catalog's version that it was made for.
    pub(super) version: u64,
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

/// The guards of one version of the catalog. None is no restriction.
#[derive(Default)]
pub(crate) struct Guards(u64, HashMap<(UserId, RelationId), Option<Arc<Guard>>>);

impl Work {
    fn queries(&self) -> Vec<&Query> {
        match &self.action {
            Action::Rows(tests) => tests.iter().flatten().collect(),
            Action::Custom(value) => value.as_deref().into_iter().collect(),
            Action::Named(_) => Vec::new(),
        }
    }

    /// The only values of its column `at` that can pass, if it is a filter that names them all.
    fn choices(&self, at: usize, data_type: &DataType) -> Option<ArrayRef> {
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
    pub(super) fn is_steady(&self) -> bool {
        self.queries().all(|query| query.is_steady)
    }

    /// The tables and views that its policies' subqueries read.
    pub(super) fn look_ups(&self) -> Vec<RelationId> {
        self.queries().flat_map(Query::relations).filter(|id| *id != EXCLUDED).collect()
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
}

/// The columns of the rows that `query` is given which it reads.
fn given_columns(query: &Query) -> impl Iterator<Item = String> {
    let scans = query.scans().into_iter().filter(|scan| scan.relation == EXCLUDED);
    scans.flat_map(|scan| scan.columns).filter(|name| name != viewmill_sql::ROW_NUMBER)
}

impl Reader<'_> {
    /// None if the user is shown the relation as it is.
    pub fn guard(&self, id: RelationId) -> Result<Option<Arc<Guard>>> {
        if self.user.is_admin() {
            return Ok(None);
        }
        let state = self.shared.state.lock();
        let (version, key) = (state.catalog.version, (self.user, id));
        let is_bound =
            || state.catalog.upstream([id]).into_iter().any(|id| state.access.binds(self.user, id));
        match &*self.shared.guards.lock() {
            _ if !state.access.has_policies() || !state.catalog.entries.contains_key(&id) => {
                return Ok(None);
            }
            Guards(made, guards)
                if *made == version
                    && let Some(guard) = guards.get(&key) =>
            {
                return Ok(guard.clone());
            }
            _ => {}
        }
        let is_bound = is_bound();
        drop(state);
        let guard = is_bound.then(|| self.make_guard(id, version).map(Arc::new)).transpose()?;
        let Guards(made, guards) = &mut *self.shared.guards.lock();
        if *made < version || guards.len() >= MAX_GUARDS {
            (*made, *guards) = ((*made).max(version), HashMap::new());
        }
        if *made == version && guard.as_ref().is_none_or(|guard| guard.is_steady()) {
            guards.insert(key, guard.clone());
        }
        Ok(guard)
    }

    fn make_guard(&self, id: RelationId, version: u64) -> Result<Guard> {
        let mut state = self.shared.state.lock();
        let now_micros = state.refresh()?;
        let (entry, (rows, masks)) = (state.catalog.get(id)?, state.access.binding(self.user, id));
        let (columns, key, is_lake) =
            (entry.plain_columns(), entry.relation(id).key, entry.lake().is_some());
        let (rows, masks) = (
            rows.map(|rows| Vec::from_iter(rows.into_iter().cloned())),
            Vec::from_iter(masks.into_iter().cloned()),
        );
        let definition = entry.materialized().map(|view| view.definition.clone());
        let is_broken = entry.check_definition().is_err() || state.fault(id).is_some();
        drop(state);
        let own = self.own_restrictions(rows, masks, &columns, is_lake, now_micros)?;
        let of =
            |id| self.guard(id).ok()?.map_or(Some(Vec::new()), |guard| guard.restrictions.clone());
        let lifted = match definition {
            // Nothing is known of how its rows come from those that the policies are on.
            _ if is_broken => None,
            Some(Err(_)) => None,
            Some(Ok(definition)) => definition.lift(self, &of)?,
            None => Some(Vec::new()),
        };
        // Its own policies would have to be given the values as they are already masked.
        let lifted = lifted.filter(|lifted| {
            own.is_empty() || lifted.iter().all(|restriction| !restriction.is_mask)
        });
        let (has_own, restrictions) =
            (!own.is_empty(), lifted.map(|lifted| [lifted, own].concat()));
        let pinned = |name: &String| {
            let data_type = &columns.iter().find(|column| column.name == *name)?.data_type;
            let choices = |restriction: &Restriction<Arc<Work>>| {
                restriction
                    .rule
                    .choices(restriction.columns.iter().position(|other| other == name)?, data_type)
            };
            restrictions.iter().flatten().find_map(choices)
        };
        Ok(Guard {
            key: key.iter().map(|name| (name.clone(), pinned(name))).collect(),
            restrictions,
            has_own,
            version,
        })
    }

    /// A warning for each stored policy that this build refuses.
    pub fn broken_policies(&self) -> Vec<String> {
        let policies = self.shared.state.lock().access.policies.clone();
        let mut warnings = Vec::new();
        for ((id, _, name), policy) in policies {
            let check = || {
                let Some(select) = policy.parsed()?.query() else { return Ok(()) };
                let bind = |catalog: &dyn Catalog| Definition::new(&select, catalog);
                policy.bindings.replay(&|id| self.metrics_of(id), bind).map(drop)
            };
            if let Err(cause) = Error::catch(check) {
                let title = self.shared.state.lock().catalog.entries[&id].title();
                warnings.push(format!(
                    "policy \"{name}\" on {title} is not valid in this version, and shows no rows until it is replaced: {}",
                    cause.message()
                ));
            }
        }
        warnings
    }

    /// A policy's query as it runs for this user.
    fn planned(&self, policy: &Policy, now_micros: i64) -> Option<Query> {
        let (select, running) = (
            policy.parsed().ok()?.query()?,
            Running::new(self.running.interrupt.clone(), None, false),
        );
        let reader = self.as_definer(&running);
        let definition = policy
            .bindings
            .replay(&|id| reader.metrics_of(id), |catalog| Definition::new(&select, catalog));
        definition.and_then(|definition| definition.once(&reader, now_micros)).ok()
    }

    fn own_restrictions(
        &self,
        rows: Option<Vec<Policy>>,
        masks: Vec<Policy>,
        columns: &[Column],
        is_lake: bool,
        now_micros: i64,
    ) -> Result<Vec<Restriction<Arc<Work>>>> {
        let restriction = |action: Action, mut columns: Vec<String>, meaning: String| {
            let (is_mask, mut work) =
                (!matches!(action, Action::Rows(_)), Work { action, columns: Vec::new() });
            let read = std::collections::BTreeSet::from_iter(
                work.queries().into_iter().flat_map(given_columns),
            );
            columns.extend(Vec::from_iter(read.into_iter().filter(|name| !columns.contains(name))));
            // The same words may name other tables in a subquery.
            let tables = Vec::from_iter(work.queries().into_iter().flat_map(Query::relations));
            work.columns = columns.clone();
            Restriction {
                meaning: format!("{meaning} {tables:?} {columns:?}"),
                rule: Arc::new(work),
                is_mask,
                columns,
            }
        };
        let mut all = Vec::new();
        if let Some(rows) = rows {
            let text = |policy: &Policy| match policy.parsed().map(|policy| policy.rule) {
                Ok(Rule::Rows(test)) => format!("{:?}", test.to_string()),
                _ => String::new(),
            };
            let mut texts = Vec::from_iter(rows.iter().map(text));
            texts.sort();
            all.push(restriction(
                Action::Rows(rows.iter().map(|policy| self.planned(policy, now_micros)).collect()),
                Vec::new(),
                texts.concat(),
            ));
        }
        let mut strongest = BTreeMap::<String, (Option<NamedMask>, &Policy)>::new();
        for policy in &masks {
            let Rule::Mask(names, mask) = policy.parsed().map_err(concealed)?.rule else {
                continue;
            };
            let rank = if let Mask::Named(mask) = mask { Some(mask) } else { None };
            for name in
                names.into_iter().filter(|name| columns.iter().any(|column| column.name == *name))
            {
                strongest
                    .entry(name)
                    .and_modify(|old| *old = if rank < old.0 { (rank, policy) } else { *old })
                    .or_insert((rank, policy));
            }
        }
        // A file's name may hold a masked partition's value.
        strongest.extend(
            masks
                .first()
                .filter(|_| is_lake)
                .map(|policy| (FILE_NAME.into(), (Some(NamedMask::Null), policy))),
        );
        for (name, (mask, policy)) in strongest {
            let action = mask.map_or_else(
                || Action::Custom(self.planned(policy, now_micros).map(Box::new)),
                Action::Named,
            );
            all.push(restriction(
                action,
                vec![name],
                mask.map_or(policy.sql.clone(), |mask| format!("{mask:?}")),
            ));
        }
        Ok(all)
    }
}
