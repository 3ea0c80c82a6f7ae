//! Making, replacing and resuming sinks. One that is made `AS` a query follows a materialized view
//! of its own, which is named and dropped together with it.

use viewmill_catalog::{Body, Connector, Edit, Entry, QUERY_SUFFIX, SinkDefinition, redacted};
use viewmill_change::partition::Expiry;
use viewmill_change::{Code, Envelope, RelationId, Result};
use viewmill_sinks::Prepared;
use viewmill_sql::{
    CreateSink, Kind, Name, Path, Select, SinkInput, Storage, canonical_text, query_of_sink,
};

use super::connections::layered;
use super::lakes::load_lakes;
use super::views::view_entry;
use super::{Context, databases};
use crate::commands::{Alteration, Command, Effect};
use crate::interrupt::to_the_end;
use crate::journal::Swap;
use crate::outlet::prepare_sink;
use crate::snapshot::Snapshot;

/// The options that decide what a sink writes, and where.
const OUTPUT_OPTIONS: [&str; 12] = [
    "connector",
    "envelope",
    "format",
    "json_schema",
    "key",
    "key_format",
    "op_column",
    "path",
    "table",
    "timestamp_unit",
    "topic",
    "url",
];

pub(super) fn create(context: &Context, create: CreateSink) -> Result<()> {
    let CreateSink { path, or_replace, if_not_exists, input, options } = create;
    let catalog = context.catalog();
    let shared = context.reader.shared;
    shared.environment.check_full_mode()?;
    let name = context.reader.name_of(&path);
    let sql = redacted(context.sql, &options);
    let old = catalog.taken(&name, Kind::Sink, or_replace || if_not_exists)?;
    let old_view = old.and_then(|old| catalog.entries[&old].query_view());
    let connector = layered(context, Connector::default(), options)?;
    if old.is_some() && if_not_exists {
        return Ok(());
    }
    let (relation, new_view) = match &input {
        SinkInput::Relation(from) => (catalog.find_readable(from, context.reader.search)?, None),
        SinkInput::Query { query, emits_on_close } => {
            let storage = Storage { emits_on_close: *emits_on_close, ..Storage::default() };
            plan_query(context, &name, query, storage, old_view)?
        }
    };
    if catalog.entries.get(&relation).is_some_and(|entry| entry.name.is_temporary()) {
        return Err(Code::WrongKind.error("a sink cannot follow a temporary table"));
    }
    if let Some((id, Body::Sink(old))) = old.map(|id| (id, &catalog.entries[&id].body)) {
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
            && after.get("envelope").is_none_or(|envelope| {
                envelope.eq_ignore_ascii_case("diff") || envelope.eq_ignore_ascii_case("append")
            })
        {
            return Err(Code::WrongState
                .error(
                    "the topic holds the old sink's changes, which the new one's would be added to",
                )
                .with_hint("choose another topic"));
        }
    }
    let source = match &new_view {
        Some(view) => view,
        None => context.reader.snapshot.check_followable(relation)?,
    };
    let mut reads = connector.reads();
    reads.insert(relation, source.column_names());
    let mut definition = SinkDefinition {
        relation,
        connector,
        columns: source.plain_columns(),
        key: source.key(),
        has_query: matches!(input, SinkInput::Query { .. }),
        is_append: false,
    };
    let mut prepared = prepare_sink(catalog, &definition, &shared.coordinator.sink_setting)?;
    definition.is_append = prepared.is_append();
    if definition.is_append {
        check_only_grows(context.reader.snapshot, relation, source)?;
    }
    let mut edits = Vec::from_iter(old.map(Edit::Unname));
    if let Some(view) = old_view.filter(|view| *view != relation) {
        if let Some((_, reader)) = catalog.dependants(view).find(|(id, _)| Some(*id) != old) {
            let message = format!("{} depends on the old sink's query", reader.title());
            return Err(Code::HasDependants.error(message).with_hint("drop that first"));
        }
        edits.push(Edit::Unname(view));
    }
    databases::check_table_is_free(context, &definition.connector, old)?;
    prepared.claim()?;
    let entry = Entry { reads, ..Entry::new(name, &sql, Body::Sink(definition)) };
    let Some(view) = new_view else { return open(context, entry, prepared, edits) };
    build_unnamed(context, relation, view)?;
    edits.push(Edit::Name(relation));
    open(context, entry, prepared, edits).inspect_err(|_| {
        // If the coordinator has stopped, the next start drops what has no name.
        let _ = shared.coordinator.commands.send(Command::Discard(vec![relation]));
    })
}

/// The id of the view that is to keep a sink's query, and its entry unless the `old` view serves.
fn plan_query(
    context: &Context,
    sink: &Name,
    query: &Select,
    storage: Storage,
    old: Option<RelationId>,
) -> Result<(RelationId, Option<Entry>)> {
    let catalog = context.catalog();
    let name = Name { name: format!("{}{QUERY_SUFFIX}", sink.name), ..sink.clone() };
    catalog.taken(&name, Kind::MaterializedView, old.is_some())?;
    let path = Path(vec![name.catalog.clone(), name.schema.clone(), name.name.clone()]);
    let text = query_of_sink(context.sql)
        .ok_or_else(|| Code::Internal.error("the sink's query is not in its statement"))?;
    let sql = format!("CREATE MATERIALIZED VIEW {} AS {text}", path.quoted());
    let view = view_entry(&context.reader, name, &sql, query, &[], Some(storage), None)?;
    let is_same = |id: &RelationId| {
        let old = &catalog.entries[id];
        canonical_text(&old.sql) == canonical_text(&view.sql)
            && old.reads == view.reads
            && old.plain_columns() == view.plain_columns()
    };
    Ok(match old.filter(is_same) {
        Some(id) => (id, None),
        None => (context.new_id(), Some(view)),
    })
}

/// Builds a materialized view that nobody can find, and that a restart drops, until it is named.
fn build_unnamed(context: &Context, id: RelationId, entry: Entry) -> Result<()> {
    let reader = &context.reader;
    let view = entry.materialized().expect("it was planned as one");
    load_lakes(reader, [view].into_iter())?;
    let inputs = view.inputs.clone();
    let alteration = Alteration {
        entries: vec![(id, entry)],
        swaps: vec![(id, Swap::Fresh)],
        ..context.alteration()
    };
    // The context's own would have the log say that the statement has run.
    let submit = |alteration: Alteration| {
        reader.shared.alter(alteration, &|| reader.running.check()).map(drop)
    };
    Context { submit: &submit, ..*context }.submit_reading(alteration, inputs.into_iter())
}

/// Commits a new sink together with `edits`, and starts it.
fn open(context: &Context, entry: Entry, prepared: Prepared, edits: Vec<Edit>) -> Result<()> {
    let id = context.new_id();
    let relation = entry.sink().expect("it was made as one").relation;
    let open =
        Effect::OpenSink { id, is_null: prepared.is_null(), key: prepared.unpromised_key.clone() };
    let alteration = Alteration { edits, ..context.alteration() };
    context.submit_reading(alteration.put(id, entry).with(open), [relation].into_iter())?;
    // It delivers only once it is committed, and once the sink that it replaces has delivered its last.
    let start = context.alteration().with(Effect::StartSink(id, Box::new(prepared)));
    context.reader.shared.alter(start, &to_the_end).map(drop)
}

/// Fails unless no record, write or passing of time can take a row from the relation.
fn check_only_grows(snapshot: &Snapshot, id: RelationId, entry: &Entry) -> Result<()> {
    let only_grows = match entry.materialized() {
        Some(view) => {
            view.kept.plan.append_only
                && view.policy.scheme.is_none()
                && view.policy.expiry == Expiry::default()
        }
        None => snapshot.tables.get(&id).is_some_and(|table| {
            table.rows.envelope() == Envelope::Append && table.rows.partitions().is_none()
        }),
    };
    if only_grows {
        return Ok(());
    }
    Err(Code::BadOption
        .error(format!(
            "envelope = 'append' needs a relation that can only grow, and {} can lose rows",
            entry.title()
        ))
        .with_hint(
            "use another envelope, such as upsert, or end the query with EMIT ON WINDOW CLOSE, or only \
             filter, join and unite append tables that have no partitions",
        ))
}

pub(super) fn resume(context: &Context, path: &Path) -> Result<()> {
    let id = context.find(path)?;
    let entry = context.catalog().get(id)?;
    if entry.sink().is_none() {
        return Err(Code::WrongKind.error(format!("{} is not a sink", entry.title())));
    }
    (context.submit)(context.alteration().with(Effect::ResumeSink(id)))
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
