//! The workloads of `benches/state.py`, whose rows are wide, with storage on and a limit on memory.
//! Each ends in one count and one sum.

use std::fs::File;
use std::io::Read;

use dbsp::circuit::{CircuitConfig, CircuitStorageConfig, StorageConfig};
use dbsp::utils::{Tup2, Tup3};
use dbsp::{DBData, IndexedZSetReader, OrdIndexedZSet, RootCircuit, Runtime, Stream};

use crate::{CHANGE_BYTES, Outcome, number};

const NOTES: usize = 1000;
const NOTE_CHARS: usize = 250;

/// Takes an epoch's output, and gives what it adds to the count and the sum.
type Take = Box<dyn Fn() -> [i64; 2] + Send>;

fn total<V: DBData>(
    rows: &Stream<RootCircuit, OrdIndexedZSet<i64, V>>,
    value: fn(i64, &V) -> i64,
) -> Take {
    let values = rows.map_index(move |(key, row)| (0_i64, value(*key, row)));
    let handle = values.aggregate_linear(|value: &i64| Tup2(1_i64, *value)).accumulate_output();
    Box::new(move || {
        let changes = handle.concat().consolidate();
        changes
            .iter()
            .fold([0, 0], |[n, s], (_, Tup2(count, sum), diff)| [n + count * diff, s + sum * diff])
    })
}

pub fn run(workload: String, mut file: File, storage: &str) -> Outcome<()> {
    let folder = StorageConfig { path: storage.into(), cache: Default::default() };
    let config = CircuitConfig::with_workers(number("--workers")?)
        .with_storage(Some(CircuitStorageConfig::for_config(folder, Default::default())?))
        .with_max_rss_bytes(Some(number("--memory")? as u64));
    let (is_join, is_keyed) = (workload == "join", workload == "keyed");
    let (mut circuit, (changes, regions, mut records, take)) =
        Runtime::init_circuit(config, move |circuit| {
            let (rows, changes) = circuit.add_input_indexed_zset::<i64, Tup2<i64, String>>();
            let (dim, regions) = circuit.add_input_indexed_zset::<i64, i64>();
            let (table, records) =
                circuit.add_input_map::<i64, Tup3<i64, i64, String>, i64, _>(|_, _| {});
            let take = match workload.as_str() {
                "top10" => total(&rows.topk_desc(10), |_, Tup2(v, note)| v + note.len() as i64),
                "join" => {
                    let joined = rows.join_index(&dim, |_, Tup2(v, note), region| {
                        Some((0, v + region + note.len() as i64))
                    });
                    total(&joined, |_, value| *value)
                }
                "keyed" => total(&table, |_, Tup3(k, sign, _)| k * sign),
                other => panic!("there is no workload called {other}"),
            };
            Ok((changes, regions, records, take))
        })?;

    let (mut n, mut s) = (0, 0);
    let mut step = || -> Outcome<()> {
        circuit.transaction()?;
        let [count, sum] = take();
        (n, s) = (n + count, s + sum);
        Ok(())
    };
    let keys = 0..if is_join { number("--groups")? as i64 } else { 0 };
    regions.append(&mut keys.clone().map(|k| Tup2(k, Tup2(k % 100, 1))).collect());
    step()?;
    let notes = Vec::from_iter((0..NOTES).map(|at| format!("{at:010}").repeat(NOTE_CHARS / 10)));
    let epoch_bytes = (number("--epoch-rows")? * CHANGE_BYTES) as u64;
    let mut bytes = Vec::new();
    while (&mut file).take(epoch_bytes).read_to_end(&mut bytes)? > 0 {
        let rows = bytes.as_chunks::<8>().0.as_chunks::<3>().0.iter().map(|change| {
            let [k, v, diff] = change.map(i64::from_le_bytes);
            (k, v, diff, notes[v as usize % NOTES].clone())
        });
        if is_keyed {
            let insert =
                |(k, v, sign, note)| Tup2(v, dbsp::operator::Update::Insert(Tup3(k, sign, note)));
            records.append(&mut rows.map(insert).collect());
        } else {
            changes.append(
                &mut rows.map(|(k, v, diff, note)| Tup2(k, Tup2(Tup2(v, note), diff))).collect(),
            );
        }
        step()?;
        bytes.clear();
    }
    regions.append(&mut keys.step_by(100).map(|k| Tup2(k, Tup2(0, -1))).collect());
    step()?;
    println!(r#"{{"n": {n}, "s": {s}}}"#);
    // Freeing the state is no part of the work.
    std::process::exit(0)
}
