//! Works out a reader's [`Guard`] for a relation. For a materialized view, the policies of what it
//! reads are moved up onto its rows where that is exact.

use std::collections::BTreeMap;
use std::sync::Arc;

use viewmill_catalog::access::Policy;
use viewmill_change::{Column, Error, RelationId, Result};
use viewmill_sql::{
    Catalog, Definition, FILE_NAME, Mask, NamedMask, Query, Relations, Restriction, Rule,
};

use super::{Reader, Running, concealed};
use crate::guard::{Action, EXCLUDED, Guard, Work};

/// The columns of the rows that `query` is given which it reads.
fn given_columns(query: &Query) -> impl Iterator<Item = String> {
    let scans = query.scans().into_iter().filter(|scan| scan.relation == EXCLUDED);
    scans.flat_map(|scan| scan.columns).filter(|name| name != viewmill_sql::ROW_NUMBER)
}

/// A warning for each stored policy that this build refuses.
pub(crate) fn broken_policies(reader: &Reader) -> Vec<String> {
    let policies = &reader.catalog().access.policies;
    let mut warnings = Vec::new();
    for ((id, _, name), policy) in policies {
        let check = || {
            let Some(select) = policy.parsed()?.query() else { return Ok(()) };
            let bind = |catalog: &dyn Catalog| Definition::new(&select, catalog);
            policy.bindings.replay(&|id| reader.written_out(id), bind).map(drop)
        };
        if let Err(cause) = Error::catch(check) {
            let title = reader.catalog().entries[id].title();
            warnings.push(format!(
                    "policy \"{name}\" on {title} is not valid in this version, and shows no rows until it is replaced: {}",
                    cause.message()
                ));
        }
    }
    warnings
}

impl Reader<'_> {
    /// None if the user is shown the relation as it is.
    pub(super) fn guard(&self, id: RelationId) -> Result<Option<Arc<Guard>>> {
        let catalog = self.catalog();
        if self.user.is_admin()
            || !catalog.access.has_policies()
            || !catalog.entries.contains_key(&id)
        {
            return Ok(None);
        } else if let Some(guard) =
            self.shared.guards.lock().get(catalog.version, [self.user, self.caller], id)
        {
            return Ok(guard);
        }
        let is_bound =
            catalog.upstream([id]).into_iter().any(|id| catalog.access.binds(self.user, id));
        let guard = if is_bound { Some(Arc::new(self.make_guard(id)?)) } else { None };
        // A cancel while it was planned would have left it showing no rows.
        self.running.check()?;
        if guard.as_ref().is_none_or(|guard| guard.is_steady()) {
            self.shared.guards.lock().put(
                catalog.version,
                [self.user, self.caller],
                id,
                guard.clone(),
            );
        }
        Ok(guard)
    }

    fn make_guard(&self, id: RelationId) -> Result<Guard> {
        let entry = self.catalog().get(id)?;
        let (rows, masks) = self.catalog().access.binding(self.user, id);
        let columns = entry.plain_columns();
        let key = entry.relation(id).key;
        let definition = entry.materialized().map(|view| view.definition.clone());
        let is_broken = entry.check_definition().is_err() || self.snapshot.fault(id).is_some();
        let own =
            self.own_restrictions(rows, masks, &columns, entry.is_lake(), self.now_micros())?;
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
        let mut guard = Guard { key: Vec::new(), restrictions, has_own };
        for name in key {
            let column = columns.iter().find(|column| column.name == name);
            let pinned = column.and_then(|column| guard.choices(&name, &column.data_type));
            guard.key.push((name, pinned));
        }
        Ok(guard)
    }

    /// A policy's query as it runs for this user, on rows with these `columns`.
    fn planned(&self, policy: &Policy, columns: &[Column], now_micros: i64) -> Option<Query> {
        let select = policy.parsed().ok()?.query()?;
        let running = Running::under(&self.running.deadline);
        let reader = self.as_definer(&running);
        // A lake table's writer may have widened them since the policy was made.
        let mut bindings = policy.bindings.clone();
        bindings.retype(EXCLUDED, columns);
        for &id in &self.catalog().lakes {
            bindings.retype(id, &self.catalog().entries[&id].plain_columns());
        }
        let definition = bindings
            .replay(&|id| reader.written_out(id), |catalog| Definition::new(&select, catalog));
        definition.and_then(|definition| definition.once(&reader, now_micros)).ok()
    }

    fn own_restrictions(
        &self,
        rows: Option<Vec<&Policy>>,
        masks: Vec<&Policy>,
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
            let mut texts = Vec::from_iter(rows.iter().copied().map(text));
            texts.sort();
            all.push(restriction(
                Action::Rows(
                    rows.iter().map(|policy| self.planned(policy, columns, now_micros)).collect(),
                ),
                Vec::new(),
                texts.concat(),
            ));
        }
        let mut strongest = BTreeMap::<String, (Option<NamedMask>, &Policy)>::new();
        for &policy in &masks {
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
                .copied()
                .filter(|_| is_lake)
                .map(|policy| (FILE_NAME.into(), (Some(NamedMask::Null), policy))),
        );
        for (name, (mask, policy)) in strongest {
            let action = mask.map_or_else(
                || Action::Custom(self.planned(policy, columns, now_micros).map(Box::new)),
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
