//! Runs one workload on Feldera's engine, with its typed operators and all state in memory.
//!
//!     dbsp-peer WORKLOAD CHANGES.bin --groups G --keys int|text --workers N --epoch-rows E [--result OUT.csv]
//!
//! With `--storage FOLDER --memory BYTES` in the place of `--keys`, it is one of those in [`stored`].
//!
//! The file holds little-endian triples of key, value and diff, so nothing is spent on decoding.

mod circuits;
mod stored;

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::time::Instant;

use dbsp::utils::Tup2;
use dbsp::{DBData, Runtime};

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

fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn run<K: DBData + Display>(workload: String, mut file: File, key: fn(i64) -> K) -> Outcome<()> {
    let (epoch_rows, result_path) = (number("--epoch-rows")?, flag("--result"));
    let (is_join, is_distinct) = (workload == "join", workload == "distinct");
    let (mut circuit, (changes, regions, take)) =
        Runtime::init_circuit(number("--workers")?, move |circuit| {
            Ok(circuits::build::<K>(circuit, &workload))
        })?;

    let (start, cpu_before) = (Instant::now(), cpu_seconds());
    if is_join {
        let rows = (0..number("--groups")? as i64).map(|at| Tup2(key(at), Tup2(at % 100, 1)));
        regions.append(&mut rows.collect());
        circuit.transaction()?;
    }
    let (mut bytes, mut epochs, mut result) = (Vec::new(), Vec::new(), BTreeMap::new());
    loop {
        bytes.clear();
        if (&mut file).take((epoch_rows * CHANGE_BYTES) as u64).read_to_end(&mut bytes)? == 0 {
            break;
        }
        let began = Instant::now();
        let rows = bytes.as_chunks::<8>().0.as_chunks::<3>().0.iter().map(|change| {
            let [number, value, diff] = change.map(i64::from_le_bytes);
            Tup2(key(number), Tup2(if is_distinct { value % 1000 } else { value }, diff))
        });
        changes.append(&mut rows.collect());
        circuit.transaction()?;
        take(result_path.is_some().then_some(&mut result));
        epochs.push(began.elapsed().as_secs_f64() * 1e3);
    }
    let (wall, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds() - cpu_before);
    println!(r#"{{"wall": {wall}, "cpu": {cpu}, "epochs_ms": {epochs:?}}}"#);

    if let Some(path) = result_path {
        let mut out = BufWriter::new(File::create(path)?);
        for (line, copies) in result {
            if copies != 1 {
                return Err(format!("the result has {copies} copies of {line}").into());
            }
            writeln!(out, "{line}")?;
        }
        out.flush()?;
    }
    // Freeing the state is no part of the work.
    std::process::exit(0)
}

fn main() -> Outcome<()> {
    let mut words = std::env::args().skip(1);
    let (workload, path) = words.next().zip(words.next()).ok_or("name a workload and a file")?;
    if let Some(storage) = flag("--storage") {
        return stored::run(workload, File::open(path)?, &storage);
    }
    match flag("--keys").as_deref() {
        Some("text") => run(workload, File::open(path)?, |number| format!("key-{number:07}")),
        _ => run(workload, File::open(path)?, |number| number),
    }
}
