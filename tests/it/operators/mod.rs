//! Each operator against a naive model, after every epoch of seeded inserts, updates and deletes:
//! on 1 and 3 workers, under the serialising allocator, and across saves and loads.

mod errors;
mod failures;
mod model;
mod ranking;
mod router;
mod rows;
mod state_size;
mod wide;

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::prelude::*;
use viewmill_change::{ChangeBatch, RelationId, Result};
use viewmill_dataflow::{Dataflow, Finished, Form, Outputs, Round, Saved, Transport, ViewChanges};
use viewmill_spill::Memory;
use viewmill_sql::{
    Catalog, Definition, Path, Relation, Relations, Script, Statement, ViewPlan, Views,
};

use crate::results::cells;
use model::Tables;
use rows::Row;

const T: RelationId = 1;
const U: RelationId = 2;
/// The ids of the views that other views may read, as `v` and `w`.
const V: RelationId = 3;
const W: RelationId = 4;

/// The tables `t` and `u` and the views `v` and `w`, all of [`Row`].
struct FourRelations {
    append_only: bool,
}

impl Relations for FourRelations {
    fn resolve(&self, path: &Path) -> Result<Relation> {
        let ids = [("t", T), ("u", U), ("v", V), ("w", W)];
        let (_, id) = ids.into_iter().find(|(name, _)| path.0 == [*name]).unwrap();
        Ok(Relation {
            moved: Default::default(),
            id,
            name: path.to_string(),
            schema: rows::schema(),
            key: Vec::new(),
            is_unique: false,
            is_view: false,
            is_external: false,
            facts: Default::default(),
        })
    }

    fn layout(&self, _: RelationId, columns: &[String]) -> Result<(Vec<usize>, bool)> {
        Ok((
            columns.iter().map(|name| rows::schema().index_of(name).unwrap()).collect(),
            self.append_only,
        ))
    }
}

impl Views for FourRelations {}

impl Catalog for FourRelations {}

fn plan(sql: &str, append_only: bool) -> ViewPlan {
    let Statement::Query(select) = Script::new(sql).next().unwrap().unwrap().statement else {
        panic!("{sql}")
    };
    let catalog = FourRelations { append_only };
    Definition::new(&select, &catalog)
        .and_then(|view| view.kept(Default::default(), &catalog))
        .unwrap_or_else(|error| panic!("{sql}: {error}"))
}

fn start(transport: Transport) -> Dataflow {
    start_with(transport, Memory::default())
}

fn start_with(transport: Transport, memory: Memory) -> Dataflow {
    Dataflow::start(transport, Arc::new(|_, _| Ok(())), memory).unwrap()
}

/// Runs a round in which all `views` are watched, and the rows of each that fails are wanted.
fn attempt(
    dataflow: &mut Dataflow,
    inputs: Outputs,
    views: &[RelationId],
    now_seconds: i64,
) -> Finished {
    let now_micros = now_seconds * 1_000_000;
    let round = Round {
        now_micros,
        inputs,
        is_caught_up: true,
        views: views.to_vec(),
        watched: views.to_vec(),
    };
    dataflow.run(round, &|_| true).unwrap()
}

/// Runs a round in which no view may fail, and returns their changes.
fn run(
    dataflow: &mut Dataflow,
    inputs: Outputs,
    views: &[RelationId],
    now_seconds: i64,
) -> Outputs {
    let Finished { changes, failures } = attempt(dataflow, inputs, views, now_seconds);
    if let Some(failure) = failures.first() {
        panic!("view {} failed: {}", failure.view, failure.cause);
    }
    changes
}

/// The input of a round that changes one table.
fn input(table: RelationId, changes: &[(Row, i64)]) -> Outputs {
    [(table, vec![rows::batch(changes)])].into()
}

type Counts = BTreeMap<String, i64>;

fn add(counts: &mut Counts, batches: &[ChangeBatch]) {
    for batch in batches {
        for (row, diff) in cells(batch.columns(), batch.len()).iter().zip(batch.diffs()) {
            *counts.entry(row.join("|")).or_default() += diff;
        }
    }
    counts.retain(|_, count| *count != 0);
}

fn counts(batches: &[ChangeBatch]) -> Counts {
    let mut counts = Counts::new();
    add(&mut counts, batches);
    counts
}

/// The sum of one view's `changes`.
fn changes_of(view: RelationId, changes: &Outputs) -> Counts {
    counts(changes.get(&view).map_or(&[], Vec::as_slice))
}

/// Changes `table`, and returns the changes.
fn change(
    table: &mut Vec<Row>,
    most_added: usize,
    append_only: bool,
    random: &mut StdRng,
) -> Vec<(Row, i64)> {
    let mut changes: Vec<(Row, i64)> = Vec::new();
    if !append_only {
        let removed = match random.random_range(0..12) {
            0 => table.len(),
            1..=3 => {
                // The leaders go, so that heads must be refilled from tails.
                table.sort_by_key(|row| row.i);
                random.random_range(0..=table.len().min(200))
            }
            4 => {
                let emptied = rows::random(random).k;
                table.sort_by_key(|row| row.k == emptied);
                table.iter().filter(|row| row.k == emptied).count()
            }
            _ => {
                table.shuffle(random);
                random.random_range(0..=table.len().min(6))
            }
        };
        changes.extend(table.drain(table.len() - removed..).map(|row| (row, -1)));
    }
    for _ in 0..random.random_range(0..=most_added) {
        let (mut row, copies) = (rows::random(random), if random.random_bool(0.1) { 3 } else { 1 });
        match (random.random_range(0..6), changes.first()) {
            (0, _) => row = table.choose(random).cloned().unwrap_or(row),
            (1, Some((old, _))) => row = Row { i: row.i, ..old.clone() },
            _ => {}
        }
        table.extend(vec![row.clone(); copies]);
        changes.push((row, copies as i64));
    }
    changes.shuffle(random);
    changes
}

fn follow_the_model(seed: u64, transports: [Transport; 2], append_only: bool, memory: &Memory) {
    let start = |transport| start_with(transport, memory.clone());
    let views = model::views();
    let plans: Vec<ViewPlan> = views.iter().map(|view| plan(&view.sql, append_only)).collect();
    let ids: Vec<RelationId> = (10..).take(views.len()).collect();
    let mut dataflow = start(transports[0].clone());
    dataflow.has_trails = true;
    let mut stored = vec![Vec::<Saved>::new(); views.len()];
    ids.iter().zip(&plans).for_each(|(&id, view)| dataflow.create(id, &view.plan, None).unwrap());
    let (mut random, mut tables) = (StdRng::seed_from_u64(seed), Tables::default());
    let (mut emitted, mut compared) = (vec![Counts::new(); views.len()], vec![0; views.len()]);
    for epoch in 1..=24_usize {
        // One big epoch is combined before the exchange, and gives the groups tails of several runs.
        let most_added = if epoch == 14 { 3000 } else { 12 };
        let t = change(&mut tables.t, most_added, append_only, &mut random);
        let u = change(&mut tables.u, 2, append_only, &mut random);
        tables.now_seconds += random.random_range(0..4);
        let inputs = [(T, vec![rows::batch(&t)]), (U, vec![rows::batch(&u)])].into();
        let outputs = run(&mut dataflow, inputs, &ids, tables.now_seconds);
        if epoch % 3 == 0 {
            let mut restored = start(transports[epoch % 2].clone());
            restored.has_trails = true;
            for ((&id, view), stored) in ids.iter().zip(&plans).zip(&mut stored) {
                let ViewChanges { renewed, mut state, .. } =
                    dataflow.save_changes(id, &|_| 0).unwrap();
                stored.retain(|saved| !renewed.contains(&saved.operator));
                stored.append(&mut state.operators);
                // The input is taken again in any order.
                stored.shuffle(&mut random);
                stored.sort_by_key(|saved| saved.form != Form::State);
                restored.create(id, &view.plan, Some(state)).unwrap();
                restored.load_later(id, Box::new(stored.clone().into_iter().map(Ok)));
            }
            dataflow = restored;
        } else if epoch % 10 == 0 {
            let mut restored = start(transports[epoch / 10 % 2].clone());
            for (&id, view) in ids.iter().zip(&plans) {
                let saved = bincode::serialize(&(&view.plan, dataflow.save(id).unwrap())).unwrap();
                let (plan, state) = bincode::deserialize(&saved).unwrap();
                restored.create(id, &plan, Some(state)).unwrap();
            }
            dataflow = restored;
        }
        for (index, (view, id)) in views.iter().zip(&ids).enumerate() {
            let context = format!("seed {seed}, epoch {epoch}: {}", view.sql);
            add(&mut emitted[index], outputs.get(id).map_or(&[], Vec::as_slice));
            let expected = (view.model)(&tables);
            assert_eq!(
                dataflow.check(*id).is_ok(),
                expected.is_some(),
                "{:?} {context}",
                dataflow.check(*id)
            );
            let Some(expected) = expected else { continue };
            let (mut wanted, mut read) = (Counts::new(), Counts::new());
            expected.iter().for_each(|row| *wanted.entry(row.join("|")).or_default() += 1);
            add(&mut read, &dataflow.read(*id).unwrap());
            assert_eq!(read, wanted, "the rows that are read, {context}");
            assert_eq!(emitted[index], wanted, "the sum of the changes, {context}");
            compared[index] += usize::from(!wanted.is_empty());
        }
    }
    let idle: Vec<_> = views
        .iter()
        .zip(compared)
        .filter(|(_, times)| *times == 0)
        .map(|(view, _)| &view.sql)
        .collect();
    assert!(idle.len() <= 2, "seed {seed} hardly tests {idle:?}");
}

fn for_seeds(first: u64, transports: [Transport; 2], append_only: bool) {
    for seed in crate::seeds(1) {
        follow_the_model(first + seed * 10, transports.clone(), append_only, &Memory::default());
    }
}

#[test]
fn with_all_state_on_disk() {
    let memory = Memory::new(crate::on_disk());
    for seed in crate::seeds(2) {
        follow_the_model(
            5 + seed * 10,
            [Transport::Thread, Transport::Process(2)],
            seed % 4 == 1,
            &memory,
        );
    }
}

#[test]
fn on_one_worker() {
    for_seeds(1, [Transport::Thread, Transport::Thread], false);
}

#[test]
fn on_three_workers() {
    for_seeds(2, [Transport::Process(3), Transport::Process(3)], false);
}

#[test]
fn under_the_serialising_allocator_and_restored_at_another_size() {
    for_seeds(3, [Transport::ProcessBinary(3), Transport::ProcessBinary(2)], false);
}

#[test]
fn over_tables_that_only_grow() {
    for_seeds(4, [Transport::ProcessBinary(3), Transport::Thread], true);
}
