//! The benchmarks of `docs/performance.md`, printed as its table. An argument runs only those whose
//! names hold it, and `--kafka` before any runs those that need a broker instead of the engine's. The
//! exit status is 1 if a target is missed; unequal results are a panic.

mod baseline;
mod kafka;
mod memory;
mod orders;
mod scaling;
mod throughput;
mod workload;

use std::process::ExitCode;

use crate::Target::{AtLeast, AtMost};
use crate::orders::Form;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Each figure is the median of this many runs.
const RUNS: usize = 3;

enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// Two figures from the same run, of which the ratio counts.
struct Pair {
    measured: f64,
    reference: f64,
    unit: &'static str,
}

impl Pair {
    /// Takes turns, so that a slow spell of the machine falls on both.
    fn of(
        unit: &'static str,
        mut measured: impl FnMut() -> f64,
        mut reference: impl FnMut() -> f64,
    ) -> Self {
        let (first, second): (Vec<f64>, Vec<f64>) =
            (0..RUNS).map(|_| (measured(), reference())).unzip();
        let median =
            |mut figures: Vec<f64>| *figures.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1;
        Self { measured: median(first), reference: median(second), unit }
    }
}

/// A name, a target for the ratio, and what measures it.
type Benchmark = (&'static str, Target, fn() -> Pair);

fn main() -> ExitCode {
    use baseline::Job::{Join, Rows, Sums, TopTen};
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, job, input] = &arguments[..]
        && flag == memory::CHILD_FLAG
    {
        memory::child(job, input);
        return ExitCode::SUCCESS;
    }
    let engine: [Benchmark; 12] = [
        ("COUNT and SUM, 1,000 groups", AtLeast(2.5), || throughput::against_stock(Sums, 1000)),
        ("COUNT and SUM, a million groups", AtLeast(1.2), || {
            throughput::against_stock(Sums, 1_000_000)
        }),
        ("Top 10, 1,000 groups", AtLeast(12.0), || throughput::against_stock(TopTen, 1000)),
        ("Top 10, a million groups", AtLeast(3.0), || throughput::against_stock(TopTen, 1_000_000)),
        ("Join under a sum, a million keys", Target::None, || {
            throughput::against_stock(Join, 1_000_000)
        }),
        ("Stored rows of a filter", Target::None, || throughput::against_stock(Rows, 1_000_000)),
        ("Deleting the leader, epochs of 1,000", AtMost(3.0), || {
            scaling::leader_deletion(1000, 4_000_000)
        }),
        ("Deleting the leader, epochs of 2", AtMost(3.0), || scaling::leader_deletion(2, 40_000)),
        ("One row by key, by UPDATE", AtMost(2.0), || scaling::change_by_key(true)),
        ("One row by key, by append", AtMost(2.0), || scaling::change_by_key(false)),
        ("Peak memory, retain = false", AtMost(1.2), memory::appends),
        ("Peak memory, updates", AtMost(1.2), memory::updates),
    ];
    let on_kafka: [Benchmark; 4] = [
        ("JSON from Kafka", AtLeast(0.9), || kafka::against_bare_consumer(Form::Json)),
        ("Debezium's JSON, no schemas", AtLeast(0.7), || {
            kafka::against_bare_consumer(Form::Debezium)
        }),
        ("Debezium's JSON, with schemas", AtLeast(0.7), || {
            kafka::against_bare_consumer(Form::DebeziumWithSchemas)
        }),
        ("Peak memory, a slow Kafka sink", AtMost(1.5), memory::slow_sink),
    ];
    match arguments.split_first() {
        Some((flag, words)) if flag == "--kafka" => run(on_kafka, words),
        _ => run(engine, &arguments),
    }
}

fn run(table: impl IntoIterator<Item = Benchmark>, words: &[String]) -> ExitCode {
    println!("| Measure | Figure | Against | Ratio | Target |\n|---|---|---|---|---|");
    let mut all_met = true;
    for (name, target, measure) in table {
        if words.iter().all(|wanted| name.contains(wanted.as_str())) {
            let Pair { measured, reference, unit } = measure();
            let ratio = measured / reference;
            let (met, target) = match target {
                AtLeast(least) => (ratio >= least, format!("at least {least}")),
                AtMost(most) => (ratio <= most, format!("at most {most}")),
                Target::None => (true, "none".into()),
            };
            let verdict = if met { "" } else { ": missed" };
            println!(
                "| {name} | {measured:.2} {unit} | {reference:.2} {unit} | {ratio:.2} | {target}{verdict} |"
            );
            all_met &= met;
        }
    }
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
