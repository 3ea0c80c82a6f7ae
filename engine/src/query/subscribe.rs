//! Starts a subscription, under the reader's grants and policies.

use std::sync::Arc;

use viewmill_change::{ChangeBatch, Code, RelationId, Result};
use viewmill_sql::{Path, Privilege, Scan};

use super::screen::FAILED;
use super::{Reader, Running};
use crate::commands::{Command, closed};
use crate::environment::guarded;
use crate::shared::Shared;
use crate::subscription::{Clearance, Subscription};

/// What `path` names, if the reader may follow all its columns.
pub(crate) fn find_followed(reader: &Reader, path: &Path) -> Result<RelationId> {
    let catalog = reader.catalog();
    let id = catalog.find_for(reader.user, path, reader.search, Some(Privilege::Select))?;
    let rights = catalog.rights(reader.user, id);
    if !catalog.entries[&id].column_names().iter().all(|column| rights.reads(column)) {
        return Err(
            catalog.refusal(reader.user, format_args!("SELECT on every column of \"{path}\""))
        );
    }
    match reader.snapshot.check_followable(id) {
        Err(error) if reader.snapshot.is_suspended(id) => Err(reader.told(error)),
        followable => followable.map(|_| id),
    }
}

/// Also gives a warning for each source under the relation that is not being read.
pub(crate) fn subscribe(
    reader: &Reader,
    shared: &Arc<Shared>,
    path: &Path,
) -> Result<(Subscription, Vec<String>)> {
    let user = reader.user;
    let catalog = reader.catalog();
    let id = find_followed(reader, path)?;
    if reader.caller != user {
        return Err(Code::Unsupported
            .error("SUBSCRIBE under SET ROLE is not supported")
            .with_hint("RESET ROLE first"));
    }
    reader.snapshot.check(id).map_err(|error| reader.told_of(id, error))?;
    let guard = reader.guard(id)?;
    let look_ups = guard.as_ref().map(|guard| guard.look_ups()).unwrap_or_default();
    if guard.as_ref().is_some_and(|guard| !guard.is_steady())
        || !catalog.lakes_under(look_ups.clone()).is_empty()
    {
        return Err(Code::Forbidden.error("permission denied: a policy that reads the clock or an external table cannot be applied to a subscription"));
    }
    let columns = catalog.get(id)?.column_names();
    let scan = Scan {
        relation: id,
        columns,
        parts: None,
        keys: None,
        key_columns: Vec::new(),
        is_indexed: false,
        sieve: None,
    };
    if let Some(guard) = &guard {
        guard.widen(&scan)?;
    }
    let clearance = (!user.is_admin()).then(|| Clearance {
        user,
        version: catalog.version,
        standing: catalog.standing(user, id),
        look_ups,
        epoch: reader.snapshot.epoch,
    });
    let basis = reader.snapshot.catalog.clone();
    let command = |reply| Command::Subscribe { relation: id, basis, clearance, reply };
    let mut subscription = shared.coordinator.call(&|| reader.running.check(), command)?;
    if let Some(guard) = guard {
        let shared = Arc::downgrade(shared);
        let search = reader.search.clone();
        subscription.screen = Some(Box::new(move |changes: Vec<ChangeBatch>| {
            let shared = shared.upgrade().ok_or_else(closed)?;
            let snapshot = shared.published.durable();
            let running = Running::default();
            let reader =
                Reader { user, caller: user, ..Reader::new(&shared, &snapshot, &search, &running) };
            let shown = guarded(|| reader.screen(&guard, &scan, &scan, changes))?;
            // Passing over some changes would leave the subscriber with rows that are gone.
            match running.warnings.borrow().is_empty() {
                true => Ok(shown),
                false => Err(Code::Forbidden.error(format!("permission denied: {FAILED}"))),
            }
        }));
    }
    Ok((subscription, reader.snapshot.halts_for(user, id)))
}
