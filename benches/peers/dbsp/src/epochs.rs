//! Feeds a file of fixed-width records to a circuit, an epoch at a time, and prints the times as JSON.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::time::Instant;

use dbsp::DBSPHandle;

use crate::circuits::{Lines, Take};
use crate::{Outcome, flag, number};

/// When the timed work began, which is after the circuit is built.
pub struct Start {
    wall: Instant,
    cpu_seconds: f64,
}

impl Start {
    pub fn now() -> Self {
        Self { wall: Instant::now(), cpu_seconds: cpu_seconds() }
    }
}

fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn write(result: Lines, path: &str) -> Outcome<()> {
    let mut out = BufWriter::new(File::create(path)?);
    for (line, copies) in result {
        if copies != 1 {
            return Err(format!("the result has {copies} copies of {line}").into());
        }
        writeln!(out, "{line}")?;
    }
    Ok(out.flush()?)
}

/// `feed` gives one epoch's records to the circuit's input. The process ends with the file.
pub fn run(
    start: Start,
    mut circuit: DBSPHandle,
    mut file: File,
    record_bytes: usize,
    mut feed: impl FnMut(&[u8]),
    take: Take,
) -> Outcome<()> {
    let epoch_bytes = (number("--epoch-rows")? * record_bytes) as u64;
    let result_path = flag("--result");
    let (mut bytes, mut epochs, mut result) = (Vec::new(), Vec::new(), Lines::new());
    while (&mut file).take(epoch_bytes).read_to_end(&mut bytes)? > 0 {
        let began = Instant::now();
        feed(&bytes);
        circuit.transaction()?;
        take(result_path.is_some().then_some(&mut result));
        epochs.push(began.elapsed().as_secs_f64() * 1e3);
        bytes.clear();
    }
    let wall = start.wall.elapsed().as_secs_f64();
    let cpu = cpu_seconds() - start.cpu_seconds;
    println!(r#"{{"wall": {wall}, "cpu": {cpu}, "epochs_ms": {epochs:?}}}"#);

    if let Some(path) = result_path {
        write(result, &path)?;
    }
    // Freeing the state is no part of the work.
    std::process::exit(0)
}
