//! Applying a guard: to what a query fetches, and to what a subscriber is sent.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::Int64Type;
use viewmill_change::{ChangeBatch, Code, Epoch, Error, RelationId, Result, convert};
use viewmill_plan::GroupPart;
use viewmill_sql::{Path, Privilege, Query, ROW_NUMBER, Restriction, Rows, Scan};

use super::guards::{Action, Work};
use super::masks::masked;
use super::{Guard, UserId, concealed};
use crate::epochs::State;
use crate::outlets::Target;
use crate::reads::{Overlays, Reader, Running};
use crate::subscription::Subscription;

/// With more combinations of key values than this, a scan is no worse.
const MAX_KEYS: usize = 100_000;
const FAILED: &str = "a policy could not be evaluated, so it shows no rows";

static NO_OVERLAYS: Overlays = Overlays::new();

/// What a user's subscription was allowed on.
pub(crate) struct Clearance {
    user: UserId,
    version: u64,
    standing: Vec<String>,
    /// The tables that its policies look in, which must not change after the epoch.
    look_ups: Vec<RelationId>,
    epoch: Epoch,
}

fn inexact() -> Error {
    let message =
        "permission denied: the user's policies cannot be applied to this view's stored rows";
    Code::Forbidden.error(message).with_hint("have the view keep each policy's columns, as keys if it groups, and compute nothing from a masked column")
}

impl Guard {
    /// What the relation's column is called in `scan`, which may read the groups of a view.
    fn name_in(&self, scan: &Scan, column: &String) -> Result<String> {
        match scan.columns.first().and_then(|name| GroupPart::named(name)) {
            Some(_) => Ok(GroupPart::Key(
                self.key.iter().position(|(name, _)| name == column).ok_or_else(inexact)?,
            )
            .name()),
            None => Ok(column.clone()),
        }
    }

    /// `scan` with the further columns that the guard reads, and with only what is safe to narrow it by.
    pub fn widen(&self, scan: &Scan) -> Result<Scan> {
        let mut wide = Scan { keys: self.keys(scan), ..scan.clone() };
        for restriction in self.restrictions.as_ref().ok_or_else(inexact)? {
            if restriction.is_mask && !scan.columns.contains(&restriction.columns[0]) {
                continue;
            }
            for name in &restriction.columns {
                wide.columns.extend(
                    Some(self.name_in(scan, name)?).filter(|name| !wide.columns.contains(name)),
                );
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

impl Reader<'_> {
    /// A reader with admin's rights, for whom `current_user()` is still this one.
    pub fn as_definer<'b>(&'b self, running: &'b Running<'b>) -> Reader<'b> {
        Reader {
            user: UserId::ADMIN,
            overlays: &NO_OVERLAYS,
            excluded: None,
            written_alone: None,
            running,
            ..*self
        }
    }

    /// Runs a policy's query on `batches`, whose columns at `places` are the restriction's. None is its failure.
    fn evaluate(
        &self,
        query: Option<&Query>,
        work: &Work,
        places: &[usize],
        batches: &[ChangeBatch],
    ) -> Result<Option<Rows>> {
        let mut first = 0;
        let numbered = |batch: &ChangeBatch| {
            let numbers: ArrayRef =
                Arc::new(Int64Array::from_iter_values(first..first + batch.len() as i64));
            first += batch.len() as i64;
            let columns = work
                .columns
                .iter()
                .map(String::as_str)
                .zip(places.iter().map(|&at| batch.columns()[at].clone()));
            RecordBatch::try_from_iter_with_nullable(
                columns.chain([(ROW_NUMBER, numbers)]).map(|(name, values)| (name, values, true)),
            )
        };
        let batches = batches.iter().map(numbered).collect::<Result<Vec<_>, _>>()?;
        let (rows, running) = (
            Rows::new(batches[0].schema(), batches),
            Running {
                started: self.running.started,
                ..Running::new(self.running.interrupt.clone(), self.running.timeout, false)
            },
        );
        match query.map(|query| {
            Reader { excluded: Some(&rows), ..self.as_definer(&running) }.run(query, None)
        }) {
            Some(Err(error))
                if [Code::Cancelled, Code::OutOfMemory, Code::Stopping]
                    .into_iter()
                    .any(|code| error.is(code)) =>
            {
                Err(error)
            }
            Some(Ok(rows)) => Ok(Some(rows)),
            _ => Ok(self.fail_policy()),
        }
    }

    fn fail_policy<T>(&self) -> Option<T> {
        self.running.is_uncacheable.set(true);
        self.running.warn(FAILED.into());
        None
    }

    fn filtered(
        &self,
        tests: &[Option<Query>],
        work: &Work,
        places: &[usize],
        batches: Vec<ChangeBatch>,
    ) -> Result<Vec<ChangeBatch>> {
        let (mut passes, mut first) = (vec![false; batches.iter().map(ChangeBatch::len).sum()], 0);
        for test in tests {
            for numbers in
                self.evaluate(test.as_ref(), work, places, &batches)?.iter().flat_map(Rows::batches)
            {
                numbers
                    .column(0)
                    .as_primitive::<Int64Type>()
                    .values()
                    .iter()
                    .for_each(|&row| passes[row as usize] = true);
            }
        }
        let keep = |batch: &ChangeBatch| {
            first += batch.len();
            batch.filter(&BooleanArray::from(passes[first - batch.len()..first].to_vec()))
        };
        Ok(batches.iter().map(keep).filter(|batch| !batch.is_empty()).collect())
    }

    /// The masked values of a batch's column, or None if they cannot be had.
    fn masked(
        &self,
        work: &Work,
        places: &[usize],
        batch: &ChangeBatch,
    ) -> Result<Option<ArrayRef>> {
        let raw = &batch.columns()[places[0]];
        let values = match &work.action {
            Action::Named(mask) => masked(*mask, raw).ok(),
            Action::Custom(query) => self
                .evaluate(query.as_deref(), work, places, std::slice::from_ref(batch))?
                .and_then(|rows| {
                    let values = concat(&Vec::from_iter(
                        rows.batches().iter().map(|batch| batch.column(0).as_ref()),
                    ))
                    .ok()?;
                    convert(&values, raw.data_type())
                        .ok()
                        .filter(|values| values.len() == raw.len())
                }),
            Action::Rows(_) => unreachable!("it is a mask"),
        };
        Ok(values.or_else(|| self.fail_policy()))
    }

    /// What the user is shown of `batches`, which `wide` has fetched for `scan`.
    pub fn screen(
        &self,
        guard: &Guard,
        scan: &Scan,
        wide: &Scan,
        mut batches: Vec<ChangeBatch>,
    ) -> Result<Vec<ChangeBatch>> {
        self.running.is_uncacheable.set(
            self.running.is_uncacheable.get() || !guard.is_steady() || !guard.look_ups().is_empty(),
        );
        let places = |restriction: &Restriction<Arc<Work>>| {
            let place = |name: &String| {
                guard.name_in(scan, name).and_then(|name| {
                    wide.columns.iter().position(|other| *other == name).ok_or_else(inexact)
                })
            };
            restriction.columns.iter().map(place).collect::<Result<Vec<_>>>()
        };
        let restrictions = guard.restrictions.as_ref().ok_or_else(inexact)?;
        batches.retain(|batch| !batch.is_empty());
        for restriction in restrictions {
            if let Action::Rows(tests) = &restriction.rule.action
                && !batches.is_empty()
            {
                batches =
                    self.filtered(tests, &restriction.rule, &places(restriction)?, batches)?;
            }
        }
        let mut shown = Vec::new();
        for batch in batches {
            let mut columns = batch.columns()[..scan.columns.len()].to_vec();
            for restriction in restrictions.iter().filter(|restriction| {
                restriction.is_mask && scan.columns.contains(&restriction.columns[0])
            }) {
                let places = places(restriction)?;
                let Some(values) = self.masked(&restriction.rule, &places, &batch)? else {
                    return Ok(Vec::new());
                };
                columns[places[0]] = values;
            }
            shown.push(batch.with_columns(columns));
        }
        Ok(shown)
    }

    /// Gives `fetch` the state, and each scan as its guard widens it. Returns what the user is shown of that.
    pub fn fetch_screened(
        &self,
        scans: &[Scan],
        fetch: impl FnOnce(&mut State, &[Scan]) -> Result<Vec<Vec<ChangeBatch>>>,
    ) -> Result<Vec<Vec<ChangeBatch>>> {
        if self.user.is_admin() {
            return fetch(&mut self.shared.state.lock(), scans);
        }
        loop {
            let version = self.shared.state.lock().catalog.version;
            let guards =
                scans.iter().map(|scan| self.guard(scan.relation)).collect::<Result<Vec<_>>>()?;
            let widen = |(scan, guard): (&Scan, &Option<Arc<Guard>>)| {
                guard.as_ref().map_or_else(|| Ok(scan.clone()), |guard| guard.widen(scan))
            };
            let wide = scans.iter().zip(&guards).map(widen).collect::<Result<Vec<_>>>()?;
            let mut state = self.shared.state.lock();
            if state.catalog.version != version {
                drop(state);
                self.running.check()?;
                continue;
            }
            let fetched = fetch(&mut state, &wide)?;
            drop(state);
            let screen = |(at, batches): (usize, Vec<ChangeBatch>)| match &guards[at] {
                Some(guard) => self.screen(guard, &scans[at], &wide[at], batches),
                None => Ok(batches),
            };
            return fetched.into_iter().enumerate().map(screen).collect();
        }
    }

    /// Also gives a warning for each source under the relation that is not being read.
    pub fn subscribe(
        &self,
        shared: &Arc<crate::engine::Shared>,
        path: &Path,
    ) -> Result<(Subscription, Vec<String>)> {
        let (user, id) =
            (self.user, self.shared.state.lock().find_followed(self.user, path, self.schema)?);
        let version = self.shared.state.lock().catalog.version;
        let guard = self.guard(id)?;
        let mut state = self.shared.state.lock();
        if !user.is_admin()
            && (state.catalog.version != version
                || guard.as_ref().is_some_and(|guard| guard.version != version))
        {
            drop(state);
            return self.running.check().and_then(|()| self.subscribe(shared, path));
        }
        state.find_followed(user, path, self.schema)?;
        state.check(id).map_err(|error| if user.is_admin() { error } else { concealed(error) })?;
        let (columns, look_ups) = (
            state.catalog.get(id)?.column_names(),
            guard.as_ref().map(|guard| guard.look_ups()).unwrap_or_default(),
        );
        if guard.as_ref().is_some_and(|guard| !guard.is_steady())
            || !state.catalog.lakes_under(look_ups.clone()).is_empty()
        {
            return Err(Code::Forbidden.error("permission denied: a policy that reads the clock or an external table cannot be applied to a subscription"));
        }
        let scan = Scan { relation: id, columns, keys: None, key_columns: Vec::new(), sieve: None };
        guard.iter().try_for_each(|guard| guard.widen(&scan).map(drop))?;
        state.refresh()?;
        let clearance = (!user.is_admin()).then(|| Clearance {
            user,
            version,
            standing: state.standing(user, id),
            look_ups,
            epoch: state.epoch,
        });
        let mut subscription = state.subscribe(id, clearance)?;
        let (shared, schema) = (Arc::downgrade(shared), self.schema.clone());
        subscription.screen = guard.map(|guard| {
            Box::new(move |changes| {
                let (shared, running) = (
                    shared
                        .upgrade()
                        .ok_or_else(|| Code::Stopping.error("the engine has closed"))?,
                    Running::new(Default::default(), None, false),
                );
                let reader = Reader {
                    user,
                    caller: user,
                    ..Reader::new(&shared, &schema, &NO_OVERLAYS, &running)
                };
                let shown =
                    crate::engine::guarded(|| reader.screen(&guard, &scan, &scan, changes))?;
                // Passing over some changes would leave the subscriber with rows that are gone.
                if running.warnings.borrow().is_empty() {
                    Ok(shown)
                } else {
                    Err(Code::Forbidden.error(format!("permission denied: {FAILED}")))
                }
            }) as _
        });
        Ok((subscription, state.halts_for(user, id)))
    }
}

impl State {
    /// What `path` names, if the user may follow all its columns.
    pub fn find_followed(
        &self,
        user: UserId,
        path: &Path,
        current: &crate::catalog::Schema,
    ) -> Result<RelationId> {
        let id = self.find_for(user, path, current, Some(Privilege::Select))?;
        let rights = self.rights(user, id);
        match self.check_followable(id)?.column_names().iter().all(|column| rights.reads(column)) {
            true => Ok(id),
            false => Err(self.refusal(user, format_args!("SELECT on every column of \"{path}\""))),
        }
    }

    /// As [`Self::halts`], with nothing that the user may not see.
    pub fn halts_for(&self, user: UserId, id: RelationId) -> Vec<String> {
        match self.halts(id) {
            halts if user.is_admin() || halts.is_empty() => halts,
            _ => vec!["a source or a refresh has stopped, so this may be out of date".into()],
        }
    }

    /// All that decides what the user is shown of the relation.
    fn standing(&self, user: UserId, id: RelationId) -> Vec<String> {
        let (rights, under) = (self.rights(user, id), self.catalog.upstream([id]));
        let mut standing = Vec::from_iter(
            self.catalog.entries[&id]
                .column_names()
                .into_iter()
                .filter(|column| !rights.reads(column)),
        );
        if under.iter().any(|id| self.access.binds(user, *id)) {
            standing.extend(self.access.caller(user).into_iter().flatten());
            for id in under {
                let (rows, masks) = self.access.binding(user, id);
                standing
                    .extend([self.catalog.entries[&id].sql.clone(), rows.is_some().to_string()]);
                standing.extend(
                    rows.into_iter().flatten().chain(masks).map(|policy| policy.sql.clone()),
                );
            }
        }
        standing
    }

    /// Ends each subscription whose user would now be shown something else.
    pub fn review_subscribers(&mut self) {
        for mut outlet in std::mem::take(&mut self.outlets) {
            if let Target::Subscriber(subscriber) = &mut outlet.target
                && let Some(clearance) = &mut subscriber.clearance
            {
                let is_same = std::mem::replace(&mut clearance.version, self.catalog.version)
                    == self.catalog.version
                    || self.standing(clearance.user, outlet.relation) == clearance.standing;
                let has_moved = |id: &RelationId| {
                    !self.catalog.entries.contains_key(id)
                        || self.changed_at.get(id).is_some_and(|epoch| *epoch > clearance.epoch)
                };
                if !is_same || clearance.look_ups.iter().any(has_moved) {
                    subscriber.end(
                        Code::Forbidden
                            .error(
                                "permission denied: what the user may SELECT of this has changed",
                            )
                            .with_hint("subscribe again"),
                    );
                    continue;
                }
            }
            self.outlets.push(outlet);
        }
    }
}
