//! Runs one workload on Feldera's engine, with its typed operators and all state in memory.
//!
//!     dbsp-peer WORKLOAD CHANGES.bin --groups G --keys int|sparse|uuid|text --workers N --epoch-rows E [--result OUT.csv]
//!
//! With `--storage FOLDER --memory BYTES` in the place of `--keys`, it is one of those in [`stored`].
//!
//! The file holds little-endian triples of key, value and diff, so nothing is spent on decoding.
//! Only [`flights`] has records of its own.

mod circuits;
mod epochs;
mod flights;
mod stored;
mod ties;

use std::error::Error;
use std::fmt::Display;
use std::fs::File;

use dbsp::utils::Tup2;
use dbsp::{DBData, Runtime};

use crate::epochs::Start;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T> = Result<T, Box<dyn Error>>;

const CHANGE_BYTES: usize = 24;

fn flag(name: &str) -> Option<String> {
    std::env::args().skip_while(|word| word != name).nth(1)
}

fn number(name: &str) -> Outcome<usize> {
    Ok(flag(name).ok_or(format!("{name} is missing"))?.parse()?)
}

/// Each change's key, value and diff.
fn triples(bytes: &[u8]) -> impl Iterator<Item = [i64; 3]> {
    bytes.as_chunks::<8>().0.as_chunks::<3>().0.iter().map(|change| change.map(i64::from_le_bytes))
}

fn run<K: DBData + Display>(workload: String, file: File, key: fn(i64) -> K) -> Outcome<()> {
    let (is_join, is_distinct) = (workload == "join", workload == "distinct");
    let (mut circuit, (changes, regions, take)) =
        Runtime::init_circuit(number("--workers")?, move |circuit| {
            Ok(circuits::build::<K>(circuit, &workload))
        })?;

    let start = Start::now();
    if is_join {
        let rows = (0..number("--groups")? as i64).map(|at| Tup2(key(at), Tup2(at % 100, 1)));
        regions.append(&mut rows.collect());
        circuit.transaction()?;
    }
    let feed = |bytes: &[u8]| {
        let rows = triples(bytes).map(|[number, value, diff]| {
            Tup2(key(number), Tup2(if is_distinct { value % 1000 } else { value }, diff))
        });
        changes.append(&mut rows.collect());
    };
    epochs::run(start, circuit, file, CHANGE_BYTES, feed, take)
}

fn main() -> Outcome<()> {
    let mut words = std::env::args().skip(1);
    let (workload, path) = words.next().zip(words.next()).ok_or("name a workload and a file")?;
    let file = File::open(path)?;
    if let Some(storage) = flag("--storage") {
        return stored::run(workload, file, &storage);
    }
    match (workload.as_str(), flag("--keys").as_deref()) {
        ("flights", _) => flights::run(file),
        ("ties", _) => ties::run(file),
        (_, Some("text")) => run(workload, file, |number| format!("key-{number:07}")),
        _ => run(workload, file, |number| number),
    }
}
