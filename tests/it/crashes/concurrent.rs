//! Clients write, read, define and rebuild at once, beside sources and sinks, while operators fail
//! and until the disk does. The seed settles the statements and the failures, and the threads' order
//! is the system's.
//!
//! A statement that was acknowledged must last, and one that was refused must have changed nothing.
//! The one that the crash interrupted may have done either.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use rand::prelude::*;
use viewmill::{Engine, Error, Options, Result, Session};
use viewmill_change::Code;
use viewmill_engine::Service;

use super::bank::{ACCOUNTS, Balances, Client, create_accounts};
use super::disk::Simulated;
use crate::results::table;

const CLIENTS: usize = 3;
const STEPS: usize = 8;
const INJECTED: &str = "an injected fault";

/// Counts down the calls that the workers make, and fails the one that reaches zero.
type Fuse = Arc<AtomicI64>;

fn open(disk: &Simulated, fuse: &Fuse, random: &mut StdRng) -> Result<Service> {
    let fuse = fuse.clone();
    let panics = random.random_bool(0.5);
    let fault = move || match fuse.fetch_sub(1, Ordering::Relaxed) {
        1 if panics => std::panic::resume_unwind(Box::new(INJECTED)),
        1 => Err(Code::Internal.error(INJECTED)),
        _ => Ok(()),
    };
    let options = Options::default().workers(random.random_range(1..=3)).operator_faults(fault);
    // Half of the servers take every write as a large one.
    let options = if random.random_bool(0.5) { options.large_write_rows(1) } else { options };
    let options = if random.random_bool(0.25) { options.limits(crate::on_disk()) } else { options };
    Ok(Service::new(Engine::open(options.disk(Arc::new(disk.clone())))?, None))
}

fn numbers(session: &mut Session, relation: &str) -> Result<Vec<Vec<i64>>> {
    let results = session.execute(&format!("SELECT * FROM {relation}"))?;
    let parsed = |row: &Vec<String>| Vec::from_iter(row.iter().map(|cell| cell.parse().unwrap()));
    let mut rows = Vec::from_iter(table(&results[0]).iter().map(parsed));
    rows.sort();
    Ok(rows)
}

fn balances(session: &mut Session) -> Result<Balances> {
    let rows = numbers(session, "accounts")?;
    assert_eq!(rows.len(), ACCOUNTS);
    Ok(std::array::from_fn(|at| rows[at][1]))
}

fn is_injected(error: &Error) -> bool {
    error.message().contains(INJECTED)
}

/// Whether it is a refusal that another client or a failed operator can cause.
fn is_refusal(error: &Error) -> bool {
    is_injected(error) || error.is(Code::Conflict) || has_lost_rows(error)
}

fn has_lost_rows(error: &Error) -> bool {
    error.is(Code::HasDependants) && error.message().contains("failed half way")
}

/// Reads several relations at one moment, while the other clients go on.
fn check_moment(session: &mut Session, client: &Client) -> Result<()> {
    let own = client.number;
    session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")?;
    let balances = balances(session)?;
    assert_eq!(balances.iter().sum::<i64>(), 0, "a transfer shows in part");
    assert_eq!(numbers(session, &format!("t{own}"))?, client.table());
    assert_eq!(numbers(session, &format!("v{own}"))?, client.view(&balances));
    if client.has_total {
        assert_eq!(numbers(session, &format!("total{own}"))?, client.total(&balances));
    }
    session.execute("COMMIT").map(drop)
}

/// What a client knows once it has stopped.
struct Ending {
    /// The model after its last acknowledged statement, and after the interrupted one if there is one.
    possible: Vec<Client>,
    /// The values in its source's files.
    fed: Vec<i64>,
}

fn act(engine: &Engine, disk: &Simulated, folder: &Path, number: usize, seed: u64) -> Ending {
    let mut random = StdRng::seed_from_u64(seed);
    let mut client = Client::new(number);
    let mut fed = Vec::new();
    for step in 0..STEPS {
        let mut session = engine.session();
        let mut next = client.clone();
        let outcome = match random.random_range(0..8) {
            0 | 1 => check_moment(&mut session, &client),
            2 => {
                let value = random.random_range(0..100);
                let draft = folder.join(format!("draft{number}"));
                std::fs::write(&draft, format!("{{\"v\": {value}}}\n")).unwrap();
                std::fs::rename(draft, folder.join(format!("in{number}/{step}.json"))).unwrap();
                fed.push(value);
                // A source pauses while the log cannot be written.
                numbers(&mut session, &format!("counted{number}"))
                    .map(|found| assert!(found == counted(&fed) || disk.has_failed(), "{found:?}"))
            }
            _ => session.execute(&next.step(&mut random)).map(drop),
        };
        match outcome {
            Ok(()) => client = next,
            Err(error) if is_refusal(&error) => {}
            Err(_) if disk.has_failed() => return Ending { possible: vec![client, next], fed },
            Err(error) => panic!("client {number}, step {step}: {error}"),
        }
    }
    Ending { possible: vec![client], fed }
}

fn counted(fed: &[i64]) -> Vec<Vec<i64>> {
    vec![vec![fed.len() as i64, fed.iter().sum()]]
}

/// Rebuilds a view if it is suspended. Says false if that is refused because its rows were lost.
fn mend(session: &mut Session, view: &str) -> bool {
    let Err(error) = numbers(session, view) else { return true };
    assert!(is_injected(&error) && error.message().contains("suspended"), "{view}: {error}");
    match session.execute(&format!("ALTER MATERIALIZED VIEW {view} REBUILD")) {
        Err(error) if has_lost_rows(&error) => false,
        outcome => outcome.map(|_| true).unwrap(),
    }
}

/// Finds which of its possible states a client's relations are in, and checks all of them against
/// that. Also says whether its sink is still there.
fn settle(engine: &Engine, ending: &Ending) -> (Client, bool) {
    let session = &mut engine.session();
    let own = ending.possible[0].number;
    let rows = numbers(session, &format!("t{own}")).unwrap();
    let has_total = !numbers(session, &format!("total{own}"))
        .is_err_and(|error| error.is(Code::UndefinedRelation));
    let has_sink = mend(session, &format!("v{own}"));
    if !has_sink {
        let total = if has_total { ending.possible[0].create_total() } else { String::new() };
        let sql = format!(
            "DROP SINK s{own}; DROP MATERIALIZED VIEW IF EXISTS total{own};
             ALTER MATERIALIZED VIEW v{own} REBUILD; {total}"
        );
        session.execute(&sql).unwrap();
    }
    let balances = balances(session).unwrap();
    let view = numbers(session, &format!("v{own}")).unwrap();
    let fits = |client: &&Client| {
        client.table() == rows && client.has_total == has_total && client.view(&balances) == view
    };
    let client = ending.possible.iter().find(fits);
    let client = client.unwrap_or_else(|| panic!("client {own} has the view {view:?}")).clone();
    if has_total {
        assert!(mend(session, &format!("total{own}")));
        assert_eq!(numbers(session, &format!("total{own}")).unwrap(), client.total(&balances));
    }
    assert!(mend(session, &format!("counted{own}")));
    assert_eq!(numbers(session, &format!("counted{own}")).unwrap(), counted(&ending.fed));
    (client, has_sink)
}

/// The rows that a file sink's changes add up to. No epoch may take away a row that is not there.
fn delivered(folder: &Path) -> Vec<Vec<i64>> {
    let mut epochs = BTreeMap::<i64, Vec<(Vec<i64>, i64)>>::new();
    for file in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if file.file_name().unwrap().to_string_lossy().starts_with(['.', '_']) {
            continue;
        }
        for line in std::fs::read_to_string(file).unwrap().lines() {
            let record: serde_json::Value = serde_json::from_str(line).unwrap();
            let field = |name: &str| record[name].to_string().parse::<i64>().unwrap();
            let change = (["k", "n", "s"].map(field).to_vec(), field("_diff"));
            epochs.entry(field("_epoch")).or_default().push(change);
        }
    }
    let mut counts = BTreeMap::<Vec<i64>, i64>::new();
    for (epoch, changes) in epochs {
        for (row, diff) in changes {
            *counts.entry(row).or_default() += diff;
        }
        counts.retain(|_, count| *count != 0);
        assert!(counts.values().all(|count| *count == 1), "epoch {epoch} leaves {counts:?}");
    }
    counts.into_keys().collect()
}

/// What the seeds have met, so that the test can tell that it tried something.
#[derive(Debug, Default)]
struct Coverage {
    crashes: usize,
    faults: usize,
    checked_sinks: usize,
}

fn set_up(service: &Service, folder: &Path) {
    let path = folder.to_str().unwrap();
    let mut sql = create_accounts();
    for client in (0..CLIENTS).map(Client::new) {
        std::fs::create_dir(folder.join(format!("in{}", client.number))).unwrap();
        sql.extend([client.create_tables(path), client.create_view(), client.create_sink(path)]);
    }
    service.engine().execute(&sql).unwrap();
    service.start().unwrap();
}

fn run(seed: u64, coverage: &mut Coverage) {
    let random = &mut StdRng::seed_from_u64(seed);
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let fuse = Fuse::default();
    let disk = Simulated::default();
    let service = open(&disk, &fuse, random).unwrap();
    set_up(&service, folder);

    let disk = disk.clone().failing(disk.steps() + random.random_range(1..160), true);
    fuse.store(random.random_range(1..200), Ordering::Relaxed);
    let seeds: [u64; CLIENTS] = random.random();
    let endings = std::thread::scope(|scope| {
        let (engine, disk) = (service.engine(), &disk);
        let threads: [_; CLIENTS] = std::array::from_fn(|number| {
            scope.spawn(move || act(engine, disk, folder, number, seeds[number]))
        });
        threads.map(|thread| thread.join().unwrap())
    });
    coverage.crashes += usize::from(disk.has_failed());
    coverage.faults += usize::from(fuse.swap(0, Ordering::Relaxed) <= 0);
    let disk = disk.clone().failing(disk.steps() + 1, true);
    drop(service);

    let disk =
        if random.random_bool(0.3) { disk.after_kill() } else { disk.after_power_cut(random) };
    let service = open(&disk, &fuse, random).unwrap();
    service.start().unwrap();
    let settled = endings.each_ref().map(|ending| settle(service.engine(), ending));
    let moved: Balances =
        std::array::from_fn(|at| settled.iter().map(|(client, _)| client.moved[at]).sum());
    assert_eq!(balances(&mut service.engine().session()).unwrap(), moved);
    service.stop().unwrap();
    drop(service);
    for (client, _) in settled.iter().filter(|(_, has_sink)| *has_sink) {
        let sink = folder.join(format!("out{}", client.number));
        assert_eq!(delivered(&sink), client.view(&moved), "sink {}", client.number);
        coverage.checked_sinks += 1;
    }

    // The rebuilds must last too.
    let service = open(&disk.after_power_cut(random), &fuse, random).unwrap();
    for (client, _) in &settled {
        let view = numbers(&mut service.engine().session(), &format!("v{}", client.number));
        assert_eq!(view.unwrap(), client.view(&moved));
    }
}

#[test]
fn concurrent_clients_lose_nothing_through_failing_operators_and_a_crash() {
    let mut coverage = Coverage::default();
    for seed in crate::seeds(24) {
        println!("seed {seed}");
        run(seed, &mut coverage);
    }
    println!("{coverage:?}");
    assert!(coverage.crashes > 0 && coverage.faults > 0 && coverage.checked_sinks > 0);
}
