//! `EXPLAIN` of a query.

use std::collections::BTreeSet;

use viewmill_change::{ChangeBatch, RelationId, Result};
use viewmill_sql::{Kind, Rows, Scan, Select, Tuning};

use super::results::{Preferences, cached};
use super::rewrite::obstacle;
use super::{Reader, is_from_outside};
use crate::listing::Listing;

/// With `runs`, the query is run and its rows are dropped.
pub(crate) fn explain(
    reader: &Reader,
    select: &Select,
    runs: bool,
    preferences: Preferences,
) -> Result<Rows> {
    let running = reader.running;
    let rewrites = preferences.tuning(reader) == Tuning::On;
    running.tuning.set(if rewrites { Tuning::Explained } else { Tuning::Off });
    running.counts_bytes.set(true);
    let mut totals = Vec::new();
    let query = reader.plan(select)?;
    if runs {
        let (rows, is_hit) = cached(reader, select, &query, preferences)?;
        totals = vec![
            format!("bytes: {}", running.read_bytes.get()),
            format!("rows: {}", rows.len()),
            format!("cache: {}", if is_hit { "hit" } else { "miss" }),
        ];
    }
    let (mut lines, scans) = (query.explain(), query.scans());
    let lakes =
        scans.iter().filter(|_| !runs).map(|scan| Ok(reader.estimate_lake(scan)?.unwrap_or(0)));
    let lake_bytes = lakes.sum::<Result<u64>>()?;
    if !runs {
        let one = |scan: &Scan| match reader.fetch(std::slice::from_ref(scan), false, &|_| Ok(())) {
            Err(error) if is_from_outside(&error) => Err(error),
            fetched => Ok(fetched.unwrap_or_default().concat()),
        };
        let fetch = |scans: &[Scan]| scans.iter().map(one).collect();
        let bytes: usize =
            reader.fetch_screened(&scans, &fetch)?.iter().flatten().map(ChangeBatch::bytes).sum();
        totals.push(format!("bytes: {}", bytes as u64 + lake_bytes));
    }
    // The bytes of a look-up would tell whether a hidden row has its key.
    if reader.reads_hidden(&query) {
        totals[0] = "bytes: (hidden)".into();
    }
    let (catalog, scanned) =
        (reader.catalog(), BTreeSet::from_iter(scans.iter().map(|scan| scan.relation)));
    let is_visible = |id: &RelationId| catalog.rights(reader.user, *id).reads_any();
    // A plan holds the definition of each view that is written out in it.
    if !reader.user.is_admin()
        && catalog.names.values().any(|id| {
            !scanned.contains(id) && catalog.entries[id].kind() != Kind::Table && is_visible(id)
        })
        || !scanned.iter().all(is_visible)
    {
        lines.clear();
    }
    for id in &scanned {
        let entry = catalog.get(*id).ok().or(reader.temporary.get(id).map(|(entry, _)| entry));
        let name = entry.map(|entry| entry.name.to_string());
        lines.extend(
            name.map(|name| format!("scan: {}", if is_visible(id) { &name } else { "(hidden)" })),
        );
    }
    for scan in scans.iter().filter(|scan| scan.is_indexed && reader.user.is_admin()) {
        let name = &catalog.get(scan.relation)?.name;
        lines.push(format!("index: {name} ({})", scan.key_columns.join(", ")));
    }
    let tables = |ids: &mut dyn Iterator<Item = RelationId>| {
        BTreeSet::from_iter(
            catalog
                .upstream(ids)
                .into_iter()
                .filter(|id| catalog.entries[id].kind() == Kind::Table),
        )
    };
    let read = tables(&mut scanned.iter().copied());
    for &id in catalog.order.iter().filter(|id| {
        !scanned.contains(id)
            && catalog.is_named(**id)
            && is_visible(id)
            && !tables(&mut [**id].into_iter()).is_disjoint(&read)
    }) {
        let (entry, choices) = (&catalog.entries[&id], &query.choices);
        let view = entry.materialized().expect("only these are in the order");
        let under = view.inputs.iter().find(|input| {
            catalog.entries[input].materialized().is_some()
                && !scanned.contains(input)
                && !choices.used.contains(input)
        });
        let reason = match under {
            _ if !rewrites => "rewrite is off".into(),
            _ if !reader.user.is_admin() => "admin is shown why".into(),
            _ if catalog.upstream(scanned.iter().copied()).contains(&id) => {
                "a view over it is read".into()
            }
            Some(under) => {
                format!("it reads {}, which is not used", catalog.entries[under].name)
            }
            None => reader
                .snapshot
                .lag(id, reader.now_micros())
                .or(obstacle(reader, id))
                .or(choices.skipped.get(&id).cloned())
                .or(view.rewritable.as_ref().map(|view| view.usual_reason().into()))
                .unwrap_or_default(),
        };
        lines.push(format!("skipped: {}: {reason}", entry.name));
    }
    Ok(Listing::of([lines, totals].concat()).text("plan", String::clone).rows())
}
