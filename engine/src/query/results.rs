//! Answers a query: from a view or the cache where that gives the same rows, and within `maximum_bytes`.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{Query, Rows, Select, Tuning};

use super::{Reader, is_from_outside};
use crate::cache::{Cached, Key};

/// The settings that bear on how a query is answered.
#[derive(Clone, Copy)]
pub(crate) struct Preferences {
    pub rewrites: bool,
    pub uses_cache: bool,
    pub maximum_bytes: Option<u64>,
    pub refuses_null_elements: bool,
}

impl Preferences {
    /// A view's saved groups have no history, so nothing is rewritten at a pinned moment.
    pub fn tuning(&self, reader: &Reader) -> Tuning {
        if self.rewrites && reader.pin.is_none() { Tuning::On } else { Tuning::Off }
    }
}

pub(crate) fn answer(reader: &Reader, select: &Select, preferences: Preferences) -> Result<Rows> {
    let tuning = preferences.tuning(reader);
    reader.running.tuning.set(tuning);
    let planned = reader.plan(select);
    let may_differ =
        planned.as_ref().map_or(tuning != Tuning::Off, |query| !query.choices.used.is_empty());
    let (rows, _) = match planned.and_then(|query| cached(reader, select, &query, preferences)) {
        // A view has failed or fallen behind since it was chosen, or the tables would fail too.
        Err(error) if may_differ && !is_from_outside(&error) => {
            reader.running.tuning.set(Tuning::Off);
            let outcome =
                reader.plan(select).and_then(|query| cached(reader, select, &query, preferences));
            outcome.map_err(|other| if error.is(Code::Limit) { error } else { other })?
        }
        outcome => outcome?,
    };
    if preferences.refuses_null_elements {
        check_elements(&rows)?;
    }
    Ok(rows)
}

/// The rows, and whether the cache had them.
pub(super) fn cached(
    reader: &Reader,
    select: &Select,
    query: &Query,
    preferences: Preferences,
) -> Result<(Rows, bool)> {
    let Reader { shared, snapshot, running, .. } = *reader;
    let catalog = reader.catalog();
    running.max_bytes.set(preferences.maximum_bytes.filter(|_| !reader.reads_hidden(query)));
    running.answered_from.replace(query.relations());
    // A prepared look-up is as quick as the cache.
    let is_look_up = query.is_direct() && !running.parameters.is_empty();
    if is_look_up
        || !query.is_steady
        || !preferences.uses_cache
        || !reader.overlays.is_empty()
        || reader.pin.is_some()
    {
        return Ok((reader.run(query, None)?, false));
    }
    let relations = query.relations();
    // A lake's files and the system's tables change with no epoch.
    let changes_unseen =
        |id: &RelationId| catalog.entries.get(id).is_none_or(|entry| entry.is_lake());
    if relations.iter().any(changes_unseen)
        || !catalog.lakes_under(query.choices.used.iter().copied()).is_empty()
    {
        return Ok((reader.run(query, None)?, false));
    }
    let is_rewritten = !query.choices.used.is_empty();
    let key = Key::new(
        select,
        running.parameters,
        (reader.search, running.zone),
        catalog.version,
        is_rewritten,
        reader.caller,
    )?;
    let is_fresh = |cached: &Cached| {
        let is_unchanged = |id: &RelationId| {
            snapshot.changed_at.get(id).is_none_or(|epoch| *epoch <= cached.epoch)
                && snapshot.check(*id).is_ok()
                && snapshot.halts(*id).is_empty()
        };
        cached.relations == relations
            && relations.iter().all(is_unchanged)
            && !shared.is_due(snapshot)
    };
    let found = shared.cache.lock().get(&key);
    if let Some(cached) = found.filter(is_fresh) {
        running.epoch.set(Some(snapshot.epoch.max(cached.epoch)));
        return running.check_bytes(cached.read_bytes).map(|()| (cached.rows, true));
    }
    running.counts_bytes.set(true);
    let rows = reader.run(query, None)?;
    if let Some(epoch) = running.epoch.get().filter(|_| !running.is_uncacheable.get()) {
        let cached =
            Cached { rows: rows.clone(), epoch, relations, read_bytes: running.read_bytes.get() };
        shared.cache.lock().put(key, cached);
    }
    Ok((rows, false))
}

fn check_elements(rows: &Rows) -> Result<()> {
    for batch in rows.batches() {
        if let Some(at) = batch.columns().iter().position(has_null_element) {
            let message = format!(
                "Array cannot have a null element; error in writing field {}",
                rows.schema().field(at).name()
            );
            return Err(Code::NullValue
                .error(message)
                .with_hint("add IGNORE NULLS, or print it with FORMAT('%T', ...)"));
        }
    }
    Ok(())
}

fn has_null_element(values: &ArrayRef) -> bool {
    match values.data_type() {
        DataType::List(_) => values
            .as_list::<i32>()
            .iter()
            .flatten()
            .any(|items| items.null_count() > 0 || has_null_element(&items)),
        DataType::Struct(_) => values.as_struct().flatten().1.iter().any(has_null_element),
        _ => false,
    }
}
