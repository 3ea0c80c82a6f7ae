//! Making and replacing sinks.

use viewmill_catalog::{Body, Connector, Edit, Entry, Materialized, SinkDefinition, redacted};
use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{CreateSink, Kind};

use super::Context;
use super::connections::layered;
use crate::commands::{Alteration, Effect};
use crate::interrupt::to_the_end;
use crate::outlet::prepare_sink;
use crate::snapshot::Snapshot;

/// The options that decide what a sink writes, and where.
const OUTPUT_OPTIONS: [&str; 7] =
    ["connector", "envelope", "format", "key", "op_column", "path", "topic"];

pub(super) fn create(context: &Context, create: CreateSink) -> Result<()> {
    let CreateSink { path, or_replace, if_not_exists, from, options } = create;
    let catalog = context.catalog();
    let shared = context.reader.shared;
    shared.environment.check_full_mode()?;
    let name = path.complete(context.reader.schema);
    let sql = redacted(context.sql, &options);
    let old = catalog.taken(&name, Kind::Sink, or_replace || if_not_exists)?;
    let relation = catalog.find_readable(&from, context.reader.schema)?;
    let connector = layered(context, Connector::default(), options)?;
    if old.is_some() && if_not_exists {
        return Ok(());
    } else if let Some((id, Body::Sink(old))) = old.map(|id| (id, &catalog.entries[&id].body)) {
        let [before, after] =
            [&old.connector, &connector].map(|connector| catalog.options(connector));
        let is_same = |name: &str| before.get(name) == after.get(name);
        if old.relation == relation
            && OUTPUT_OPTIONS.into_iter().all(is_same)
            && (old.connector.base() == connector.base() || after.get("path").is_none())
        {
            return redirect(context, id, SinkDefinition { connector, ..old.clone() }, sql);
        } else if after.get("topic").is_some()
            && is_same("topic")
            && is_same("brokers")
            && after.get("envelope").is_none_or(|envelope| envelope.eq_ignore_ascii_case("diff"))
        {
            return Err(Code::WrongState
                .error(
                    "the topic holds the old sink's changes, which the new one's would be added to",
                )
                .with_hint("choose another topic"));
        }
    }
    let source = context.reader.snapshot.check_followable(relation)?;
    let mut reads = connector.reads();
    reads.insert(relation, source.column_names());
    let definition =
        SinkDefinition { relation, connector, columns: source.plain_columns(), key: source.key() };
    let mut prepared = prepare_sink(catalog, &definition, &shared.coordinator.sink_setting)?;
    prepared.claim()?;
    let id = context.new_id();
    let open =
        Effect::OpenSink { id, is_null: prepared.is_null(), key: prepared.unpromised_key.clone() };
    let alteration =
        Alteration { edits: Vec::from_iter(old.map(Edit::Unname)), ..context.alteration() };
    let entry = Entry { reads, ..Entry::new(name, &sql, Body::Sink(definition)) };
    context.submit_reading(alteration.put(id, entry).with(open), [relation].into_iter())?;
    // It delivers only once it is committed, and once the sink that it replaces has delivered its last.
    shared
        .alter(context.alteration().with(Effect::StartSink(id, Box::new(prepared))), &to_the_end)
        .map(drop)
}

/// Has a sink go on to the same destination with other options.
fn redirect(
    context: &Context,
    id: RelationId,
    definition: SinkDefinition,
    sql: String,
) -> Result<()> {
    let prepared = prepare_sink(
        context.catalog(),
        &definition,
        &context.reader.shared.coordinator.sink_setting,
    )?;
    let mut entry = context.catalog().get(id)?.clone();
    entry.reads.retain(|read, _| *read == definition.relation);
    entry.reads.extend(definition.connector.reads());
    entry.sql = sql;
    entry.body = Body::Sink(definition);
    (context.submit)(
        context.alteration().put(id, entry).with(Effect::RedirectSink(id, Box::new(prepared))),
    )
}

/// Fails if a sink relies on a key of view `id` that `view` would not have in its place.
pub(super) fn check_keys(snapshot: &Snapshot, id: RelationId, view: &Materialized) -> Result<()> {
    let catalog = &snapshot.catalog;
    for (sink, entry) in catalog.dependants(id) {
        if snapshot.sinks.get(&sink).is_none_or(|sink| sink.counts_keys) {
            continue;
        }
        let Body::Sink(SinkDefinition { connector, columns, key: Some(key), .. }) = &entry.body
        else {
            continue;
        };
        let is_in_key = |at: &usize| {
            key.iter().any(|old| columns[*old].name == *view.kept.schema.field(*at).name())
        };
        if catalog.option_word(connector, "envelope").is_some_and(|envelope| envelope != "diff")
            && !view.kept.key.as_ref().is_some_and(|new| new.iter().all(is_in_key))
        {
            let message = format!(
                "{} cannot be replaced, as the key of {} would no longer tell its rows apart",
                catalog.entries[&id].title(),
                entry.title()
            );
            return Err(Code::HasDependants
                .error(message)
                .with_hint("keep the GROUP BY, or drop the sink first"));
        }
    }
    Ok(())
}
