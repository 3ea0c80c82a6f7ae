//! Plans a subscription under the reader's grants and policies, and starts it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use viewmill_change::{ChangeBatch, Code, Error, RelationId, Result, cast, types};
use viewmill_dataflow::Stateless;
use viewmill_plan::{Node, Plan, Scalar, Step};
use viewmill_sql::{Definition, Followed, Path, Privilege, Scan, Start, Subscribe, Views};

use super::screen::FAILED;
use super::{Reader, Running, concealed};
use crate::commands::{Command, Subscribing, closed, stale};
use crate::environment::guarded;
use crate::guard::Guard;
use crate::lake_state::spread;
use crate::shared::Shared;
use crate::snapshot::Snapshot;
use crate::subscription::{Event, Input, LiveQuery, Screen, Subscription};

/// A plan, its columns, and all that its statement names.
struct Planned {
    plan: Plan,
    schema: SchemaRef,
    named: Vec<RelationId>,
    is_query: bool,
}

/// What `path` names, if the reader may follow all its columns.
fn find_followed(reader: &Reader, path: &Path) -> Result<RelationId> {
    let catalog = reader.catalog();
    let id = catalog.find_for(reader.user, path, reader.search, Some(Privilege::Select))?;
    let rights = catalog.rights(reader.user, id);
    if !catalog.entries[&id].column_names().iter().all(|column| rights.reads(column)) {
        let lacking = format_args!("SELECT on every column of \"{path}\"");
        return Err(catalog.refusal(reader.user, lacking));
    }
    Ok(id)
}

/// The plan that gives all of a relation's changes as they are.
fn plan_relation(reader: &Reader, id: RelationId) -> Result<Planned> {
    let entry = reader.catalog().get(id)?;
    entry.check_definition().map_err(|error| reader.told(error))?;
    let schema = entry.schema();
    let columns = entry.layout(&entry.column_names())?;
    let node = Node::Scan { relation: id, name: String::new(), columns };
    Ok(Planned {
        plan: Plan::new(node, types::of(&schema), false),
        schema,
        named: vec![id],
        is_query: false,
    })
}

fn plan(reader: &Reader, followed: &Followed) -> Result<Planned> {
    if let Followed::Relation(path) = followed {
        let id = find_followed(reader, path)?;
        let entry = &reader.catalog().entries[&id];
        if entry.metric_view().is_some() {
            return Err(Code::WrongKind
                .error(format!("{} has no rows of its own to follow", entry.title()))
                .with_hint("subscribe to a query of its measures"));
        } else if reader.inlined(id).is_none() {
            return plan_relation(reader, id);
        }
    }
    let values = reader.running.parameters;
    let types = Vec::from_iter(values.iter().map(|value| Some(value.data_type().clone())));
    let definition = Definition::with_parameters(&followed.select(), reader, &types)?;
    let definition = definition.bound(values)?.renamed(&[])?;
    let named = Vec::from_iter(definition.reads()?.into_keys());
    if let Some((entry, _)) = named.iter().find_map(|id| reader.temporary.get(id)) {
        return Err(external(entry.title()));
    }
    let plan = definition.followed(reader).map_err(|error| match error.hint() {
        None if error.is(Code::Unsupported) => error.with_hint(
            "a subscription follows what a materialized view can hold; run any other query again",
        ),
        _ => error,
    })?;
    Ok(Planned { plan, schema: definition.schema(), named, is_query: true })
}

fn external(title: String) -> Error {
    Code::WrongKind
        .error(format!("{title} is external, and has no changes to follow"))
        .with_hint("follow a materialized view over it")
}

/// The columns that a subscription has.
pub(crate) fn followed_columns(reader: &Reader, followed: &Followed) -> Result<SchemaRef> {
    Ok(plan(reader, followed)?.schema)
}

/// The statement's start, with the value of its parameter if it has one.
fn start_of(subscribe: &Subscribe, parameters: &[ArrayRef]) -> Result<Start> {
    let Start::AfterParameter(at) = subscribe.start else { return Ok(subscribe.start) };
    let value = parameters.get(at).map(|value| cast(value, &DataType::Int64)).transpose()?;
    let epoch = value.and_then(|value| value.as_primitive::<Int64Type>().iter().next().flatten());
    let epoch = epoch.and_then(|epoch| u64::try_from(epoch).ok());
    epoch.map(Start::After).ok_or_else(|| Code::BadOption.error("AS OF needs an epoch"))
}

/// Starts a client's subscription, unless there are `limit` already. It also gives a warning for
/// each source under the query that is not being read.
pub(crate) fn subscribe(
    reader: &Reader,
    shared: &Arc<Shared>,
    subscribe: &Subscribe,
    limit: usize,
) -> Result<(Subscription, Vec<String>)> {
    let planned = plan(reader, &subscribe.followed)?;
    if reader.caller != reader.user {
        return Err(Code::Unsupported
            .error("SUBSCRIBE under SET ROLE is not supported")
            .with_hint("RESET ROLE first"));
    }
    let query = live_query(reader, shared, planned)?;
    let mut warnings = BTreeSet::new();
    for &id in query.inputs.keys() {
        reader.snapshot.check(id).map_err(|error| reader.told_of(id, error))?;
        warnings.extend(reader.snapshot.halts_for(reader.user, id));
    }

    let start = start_of(subscribe, reader.running.parameters)?;
    let needs_rows = query.names.is_some() && (start == Start::Rows || query.stateless.is_none());
    for id in query.inputs.keys().filter(|_| needs_rows) {
        let entry = reader.catalog().get(*id)?;
        if entry.table().is_some_and(|table| !table.retains) {
            let message = format!("{} has retain = false, so it cannot be queried", entry.title());
            let hint = "subscribe to a materialized view over it, or to a filter with no snapshot";
            return Err(reader.told_of(*id, Code::WrongState.error(message).with_hint(hint)));
        }
    }
    // A filter's first rows come from a one-off query, which can look them up by a key or an index.
    let runs_once = needs_rows && query.stateless.is_some();
    let start = if runs_once { Start::Now } else { start };
    let (mut subscription, snapshot) = enrol(reader, shared, query, start, Some(limit))?;
    if runs_once {
        shared.published.save()?;
        let reader = Reader { snapshot: &snapshot, ..*reader };
        let once = reader.plan(&subscribe.followed.select())?;
        let rows = reader.run(&once, None)?;
        let epoch = reader.running.epoch.get().unwrap_or(snapshot.epoch);
        let changes = Vec::from_iter(rows.batches().iter().map(ChangeBatch::inserts));
        subscription.open_with(Event::new(epoch, true, &shared.environment.memory, || Ok(changes)));
    }
    Ok((subscription, warnings.into_iter().collect()))
}

/// Starts the library's subscription to a relation.
pub(crate) fn subscribe_to(
    reader: &Reader,
    shared: &Arc<Shared>,
    id: RelationId,
) -> Result<Subscription> {
    let entry = reader.catalog().get(id)?;
    if entry.materialized().is_none() && entry.table().is_none() && !entry.is_lake() {
        return Err(Code::WrongKind
            .error(format!("{} has no changes to follow", entry.title()))
            .with_hint("make it a materialized view"));
    }
    let query = live_query(reader, shared, plan_relation(reader, id)?)?;
    Ok(enrol(reader, shared, query, Start::Rows, None)?.0)
}

/// Gives a new subscriber to the coordinator, and waits for its first event. Only a client has a `limit`.
fn enrol(
    reader: &Reader,
    shared: &Arc<Shared>,
    query: LiveQuery,
    start: Start,
    limit: Option<usize>,
) -> Result<(Subscription, Arc<Snapshot>)> {
    let watch = || reader.running.check();
    query.inputs.keys().try_for_each(|id| shared.decode_all(*id, &watch))?;
    let published = Arc::downgrade(&shared.published);
    let saved = Box::new(move || published.upgrade().map_or(Ok(()), |published| published.save()));
    let (subscriber, mut subscription) =
        Subscription::new(query.schema.clone(), saved, &shared.environment.memory);
    let commands = shared.coordinator.commands.clone();
    let told = query.told;
    let subscribing = Box::new(Subscribing {
        query,
        subscriber,
        start,
        limit: limit.unwrap_or(usize::MAX),
        waits_out_errors: limit.is_none(),
        // If the coordinator has stopped, the subscription is about to end.
        advance: Arc::new(move || drop(commands.send(Command::Advance))),
    });
    let snapshot = shared.coordinator.call(&watch, |reply| Command::Subscribe(subscribing, reply));
    let snapshot =
        snapshot.map_err(|error| if error.is(Code::WrongState) { told(error) } else { error })?;
    subscription.open(&watch)?;
    Ok((subscription, snapshot))
}

/// So that two spellings of one relation's name make the same plan.
fn forget_names(plan: &mut Plan) {
    if let Node::Scan { name, .. } = &mut plan.node {
        name.clear();
    }
    plan.inputs_mut().into_iter().for_each(forget_names);
}

fn live_query(reader: &Reader, shared: &Arc<Shared>, planned: Planned) -> Result<LiveQuery> {
    let Planned { mut plan, schema, named, is_query } = planned;
    forget_names(&mut plan);
    let catalog = reader.catalog();
    let mut scanned = BTreeMap::<RelationId, BTreeSet<usize>>::new();
    for (id, places) in plan.scans() {
        scanned.entry(id).or_default().extend(places);
    }

    let mut inputs = BTreeMap::new();
    let mut look_ups = Vec::new();
    let mut guarded_scans = Vec::new();
    let mut reads_hidden = false;
    for (&id, places) in &scanned {
        let entry = catalog.entries.get(&id).ok_or_else(stale)?;
        if entry.is_lake() {
            return Err(reader.told_of(id, external(entry.title())));
        }
        let layout = entry.changed_columns();
        let names = Vec::from_iter(places.iter().map(|&at| layout[at].name.clone()));
        let rights = catalog.rights(reader.user, id);
        reads_hidden |= !rights.reads_any() || !names.iter().all(|name| rights.reads(name));
        let mut used = Vec::from_iter(places.iter().copied());
        let mut screen = None;
        if let Some(guard) = reader.guard(id)? {
            if !guard.is_steady() || !catalog.lakes_under(guard.look_ups()).is_empty() {
                return Err(Code::Forbidden.error("permission denied: a policy that reads the clock or an external table cannot be applied to a subscription"));
            }
            let scan = Scan::whole(id, names);
            let wide = guard.widen(&scan)?;
            used = entry.layout(&wide.columns)?;
            look_ups.extend(guard.look_ups());
            guarded_scans.push((id, guard.clone()));
            screen = Some(screen_of(reader, shared, guard, [scan, wide], used.clone()));
        }
        let columns = used.into_iter().map(|at| (at, layout[at].clone())).collect();
        inputs.insert(id, Input { columns, screen });
    }

    let mut written_out =
        catalog.upstream_until(named.iter().copied(), |id| scanned.contains_key(&id));
    // A view that is written out may name a table which the plan turns out not to need.
    written_out.retain(|id| !scanned.contains_key(id) && catalog.entries[id].table().is_none());
    let relations = named.iter().filter_map(|id| Some((*id, catalog.entries.get(id)?)));
    let names = relations.filter(|(_, it)| it.is_relation()).map(|(id, it)| (id, it.name.clone()));
    let allowed_by = named.iter().chain(scanned.keys()).filter(|_| !reader.user.is_admin());
    Ok(LiveQuery {
        user: reader.user,
        stateless: Stateless::new(&plan)?,
        routing: routing(&plan, &inputs, &guarded_scans),
        plan,
        schema,
        inputs,
        basis: reader.snapshot.catalog.clone(),
        written_out,
        names: is_query.then(|| names.collect()),
        failed_at: 0.into(),
        standings: allowed_by.map(|id| (*id, catalog.standing(reader.user, *id))).collect(),
        caller: catalog.access.caller(reader.user).filter(|_| reader.running.names_caller.get()),
        look_ups,
        told: if reads_hidden { concealed } else { std::convert::identity },
    })
}

/// The screen of a relation whose changes have the columns of the `wide` scan at `places`. The first
/// of those are the columns of the plan's own `scan`.
fn screen_of(
    reader: &Reader,
    shared: &Arc<Shared>,
    guard: Arc<Guard>,
    [scan, wide]: [Scan; 2],
    places: Vec<usize>,
) -> Screen {
    let user = reader.user;
    let search = reader.search.clone();
    let shared = Arc::downgrade(shared);
    Box::new(move |changes: Vec<ChangeBatch>| {
        let shared = shared.upgrade().ok_or_else(closed)?;
        let snapshot = shared.published.durable();
        let running = Running::default();
        let reader =
            Reader { user, caller: user, ..Reader::new(&shared, &snapshot, &search, &running) };
        let changes = changes.iter().map(|batch| batch.project(&places)).collect();
        let shown = guarded(|| reader.screen(&guard, &scan, &wide, changes))?;
        // Passing over some changes would leave the subscriber with rows that are gone.
        if !running.warnings.borrow().is_empty() {
            return Err(Code::Forbidden.error(format!("permission denied: {FAILED}")));
        }
        let own = &places[..scan.columns.len()];
        let width = own.iter().max().map_or(0, |last| last + 1);
        Ok(shown.iter().map(|batch| spread(batch, own, width)).collect())
    })
}

/// A plan by which the router can tell which stored rows may matter to `plan`.
fn routing(
    plan: &Plan,
    inputs: &BTreeMap<RelationId, Input>,
    guards: &[(RelationId, Arc<Guard>)],
) -> Plan {
    let scan = |id: RelationId, columns: Vec<usize>, types: Vec<DataType>| {
        Plan::new(Node::Scan { relation: id, name: String::new(), columns }, types, false)
    };
    // Many users may each have a policy that passes only their own rows.
    if let [(id, guard)] = guards
        && inputs.len() == 1
    {
        for (at, column) in &inputs[id].columns {
            if let Some(values) = guard.choices(&column.name, &column.data_type) {
                let literals =
                    (0..values.len()).map(|row| Scalar::Literal(vec![values.slice(row, 1)]));
                let test = Scalar::In(Box::new(Scalar::Column(0)), literals.collect());
                let input = Box::new(scan(*id, vec![*at], vec![column.data_type.clone()]));
                let types = input.types.clone();
                return Plan::new(
                    Node::Map { input, steps: vec![Step::Filter(test)] },
                    types,
                    false,
                );
            }
        }
    }
    // A filter on a masked column tests other values than the stored ones.
    let mut plans = vec![plan.clone()];
    for (id, guard) in guards {
        if inputs[id].columns.values().any(|column| guard.masks(&column.name)) {
            plans.push(scan(*id, Vec::new(), Vec::new()));
        }
    }
    Plan::new(Node::Union { inputs: plans }, Vec::new(), false)
}
