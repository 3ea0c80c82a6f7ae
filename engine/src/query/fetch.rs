//! Gets the rows of a query's scans, all as of one epoch. They come from the statement's own snapshot
//! if that has them all. Otherwise the coordinator is asked for one that does.

use arrow::array::ArrayRef;
use arrow::compute::{SortColumn, lexsort_to_indices};
use viewmill_change::{ChangeBatch, Code, Error, RelationId, Result, as_key};
use viewmill_plan::SortKey;
use viewmill_spill::consolidate_within;
use viewmill_sql::{Rows, Scan, Sieve};

use super::Reader;
use super::system::SystemTable;
use crate::commands::{Command, Fetched, Pin, stale};
use crate::guard::EXCLUDED;
use crate::snapshot::{Request, Snapshot, Wanted};

/// Fails unless `sieve` tests one of `columns`, as `option` demands.
pub(super) fn check_filter(sieve: Option<&Sieve>, columns: &[&str], option: &str) -> Result<()> {
    match sieve.is_some_and(|sieve| sieve.restricts(columns)) {
        true => Ok(()),
        false => Err(Code::BadStatement
            .error(format!("{option} is set, so a query must filter on {}", columns.join(" or ")))),
    }
}

fn columns_of(rows: &Rows, names: &[String]) -> Result<Vec<ChangeBatch>> {
    let columns =
        names.iter().map(|name| rows.schema().index_of(name)).collect::<Result<Vec<_>, _>>()?;
    Ok(rows.batches().iter().map(|batch| ChangeBatch::inserts(batch).project(&columns)).collect())
}

/// `rows` in the order of their last columns, which are then left out.
fn sorted(rows: Vec<ChangeBatch>, order: &[SortKey]) -> Result<Vec<ChangeBatch>> {
    if order.is_empty() || rows.is_empty() {
        return Ok(rows);
    }
    let rows = ChangeBatch::concat(&rows)?;
    let (shown, sorted_by) = rows.columns().split_at(rows.columns().len() - order.len());
    let key = |(values, key): (&ArrayRef, &SortKey)| SortColumn {
        values: as_key(values),
        options: Some(key.options()),
    };
    let indices = lexsort_to_indices(&Vec::from_iter(sorted_by.iter().zip(order).map(key)), None)?;
    Ok(vec![rows.with_columns(shown.to_vec()).take(&indices)?])
}

impl Reader<'_> {
    /// With `wants_newer`, the statement's own snapshot will not do. `check` is given the one that is read.
    pub fn fetch(
        &self,
        scans: &[Scan],
        wants_newer: bool,
        check: &dyn Fn(&Snapshot) -> Result<()>,
    ) -> Result<Vec<Vec<ChangeBatch>>> {
        let requests = scans.iter().map(|scan| self.request(scan)).collect::<Result<Vec<_>>>()?;
        let mut moment = self.pin.map_or(self.snapshot, |pin| &pin.0);
        let is_behind = |request: &Request| {
            self.shared.is_due(moment) && moment.follows_clock(request.relation)
        };
        let asked: Vec<&Request> = match self.pin {
            Some(_) => {
                requests.iter().flatten().filter(|request| !moment.has_rows(request)).collect()
            }
            None if wants_newer
                || requests.iter().flatten().any(|request| {
                    request.look_up.is_some() || !moment.has_rows(request) || is_behind(request)
                }) =>
            {
                requests.iter().flatten().collect()
            }
            None => Vec::new(),
        };
        let newer;
        let mut given = Vec::new().into_iter();
        if !asked.is_empty() {
            let fetched = self.ask(asked)?;
            given = fetched.rows.into_iter();
            newer = fetched.snapshot;
            if self.pin.is_none() {
                moment = &newer;
            }
        }
        check(moment)?;
        self.running.epoch.set(Some(moment.epoch));
        let mut all = Vec::with_capacity(scans.len());
        for (scan, request) in scans.iter().zip(&requests) {
            self.check_health(moment, scan.relation)?;
            let stored = match request {
                None => Vec::new(),
                Some(request) if self.pin.is_some() && !moment.has_rows(request) => {
                    consolidate_within(
                        &given.next().flatten().expect("it was asked for"),
                        &self.shared.environment.memory,
                    )?
                }
                Some(request) if self.pin.is_some() => moment.rows(request)?,
                Some(request) => given.next().flatten().map_or_else(|| moment.rows(request), Ok)?,
            };
            all.push(self.shown(scan, stored)?);
        }
        Ok(all)
    }

    fn ask(&self, requests: Vec<&Request>) -> Result<Fetched> {
        let requests = requests.into_iter().cloned().collect();
        let basis = self.snapshot.catalog.clone();
        let read = |reply| Command::Read { requests, basis, pin: self.pin.cloned(), reply };
        let fetched = self.shared.coordinator.call(&|| self.running.check(), read)?;
        self.shared.published.save()?;
        // Rows that came with a policy must not be read under the access of before.
        if !self.caller.is_admin()
            && fetched.snapshot.access_changes != self.snapshot.access_changes
        {
            return Err(stale());
        }
        if self.shared.is_due(&fetched.snapshot)
            && let Some(refusal) = self.shared.published.folder.refusal()
        {
            let cause = self.told(refusal);
            self.running
                .warn(format!("what follows the clock may be out of date: {}", cause.message()));
        }
        Ok(fetched)
    }

    /// What is wanted of storage for a scan, if anything is.
    fn request(&self, scan: &Scan) -> Result<Option<Request>> {
        let id = scan.relation;
        let Some(entry) = self.catalog().entries.get(&id).filter(|entry| !entry.is_lake()) else {
            return Ok(None);
        };
        let mut keys = scan.keys.clone();
        let has_no_keys = keys.as_ref().is_some_and(|keys| keys[0].is_empty());
        let look_up = match keys.take_if(|_| scan.is_indexed) {
            Some(values) => Some((entry.layout(&scan.key_columns)?, values)),
            None => None,
        };
        if let Some(view) = entry.materialized() {
            if self.pin.is_some_and(|pin| !pin.0.catalog.agrees_on(self.catalog(), id)) {
                return Err(Pin::lost().at(entry.title()));
            }
            let wanted = match &scan.parts {
                _ if has_no_keys => return Ok(None),
                Some(parts) if !parts.is_empty() => Wanted::Parts(parts.clone()),
                _ => {
                    let mut places = entry.layout(&scan.columns)?;
                    for key in &view.kept.order {
                        places.extend(entry.layout(std::slice::from_ref(
                            &entry.columns[key.column].column.name,
                        ))?);
                    }
                    let index_types =
                        view.kept.index.iter().map(|&at| &entry.columns[at].column.data_type);
                    keys.take_if(|keys| !keys.iter().map(|key| key.data_type()).eq(index_types));
                    Wanted::Columns(places)
                }
            };
            let sieve = scan.sieve.as_ref().filter(|_| view.policy.scheme.is_some()).cloned();
            return Ok(Some(Request { relation: id, wanted, keys, sieve, look_up }));
        }
        entry.check_definition().map_err(|error| self.told(error))?;
        let version = self.version(id)?;
        // A table that was made after the pinned moment had no rows then.
        if has_no_keys || self.pin.is_some_and(|pin| !pin.0.tables.contains_key(&id)) {
            return Ok(None);
        }
        if let Some(partitions) = version.partitions().filter(|partitions| partitions.needs_filter)
        {
            check_filter(
                scan.sieve.as_ref(),
                &partitions.scheme.columns(),
                "require_partition_filter",
            )
            .map_err(|error| error.at(entry.title()))?;
        }
        if !version.retains() && !self.user.is_admin() {
            return Err(Code::Forbidden.error("permission denied: the rows that this needs are not kept, and the user's policies cannot be applied to a stored view of them"));
        } else if !version.retains() {
            return Err(Code::WrongState
                .error(format!("{} has retain = false, so it cannot be queried", entry.title()))
                .with_hint("query a materialized view over it"));
        }
        Ok(Some(match self.overlays.contains_key(&id) {
            true => {
                Request { keys, look_up, ..Request::whole(id, Vec::from_iter(0..version.width())) }
            }
            false => {
                let sieve = scan.sieve.as_ref().filter(|_| version.partitions().is_some()).cloned();
                Request { keys, sieve, look_up, ..Request::whole(id, entry.layout(&scan.columns)?) }
            }
        }))
    }

    fn check_health(&self, moment: &Snapshot, id: RelationId) -> Result<()> {
        if moment.catalog.entries.get(&id).is_none_or(|entry| entry.is_lake()) {
            return Ok(());
        }
        moment.check(id).map_err(|error| self.told_of(id, error))?;
        for warning in moment.halts_for(self.user, id) {
            self.running.warn(warning);
        }
        Ok(())
    }

    /// Why a relation fails may quote a row of anything under it, so only one who may read all those is told.
    pub(super) fn told_of(&self, id: RelationId, error: Error) -> Error {
        let catalog = self.catalog();
        let is_readable = |id: RelationId| {
            let entry = &catalog.entries[&id];
            // A source's errors name files and servers, which are admin's.
            let is_from_rows =
                self.snapshot.trouble(id).is_none() && self.snapshot.fault(id).is_none();
            !entry.is_relation() || is_from_rows && catalog.sees_whole(self.user, id)
        };
        if catalog.upstream([id]).into_iter().all(is_readable) { error } else { self.told(error) }
    }

    /// What a scan gives, from the `stored` rows that were requested for it.
    fn shown(&self, scan: &Scan, stored: Vec<ChangeBatch>) -> Result<Vec<ChangeBatch>> {
        let id = scan.relation;
        if let Some(table) = SystemTable::with_id(id) {
            return columns_of(&table.rows(self)?, &scan.columns);
        } else if let Some(rows) = self.excluded.filter(|_| id == EXCLUDED) {
            return columns_of(rows, &scan.columns);
        } else if self.temporary.contains_key(&id) {
            return Ok(stored);
        }
        let entry = self.catalog().get(id)?;
        match (self.overlays.get(&id), entry.materialized()) {
            (Some(overlay), _) => overlay.scan(
                self.version(id)?,
                stored,
                &entry.layout(&scan.columns)?,
                scan.keys.as_deref().filter(|_| !scan.is_indexed),
            ),
            (_, Some(view)) if scan.parts.as_ref().is_none_or(Vec::is_empty) => {
                sorted(stored, &view.kept.order)
            }
            _ => Ok(stored),
        }
    }
}
