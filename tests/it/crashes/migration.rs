//! A folder of format version 1 is opened and given a checkpoint, with a crash at each step of that.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use rand::prelude::*;
use viewmill::{Engine, Options, Result};
use viewmill_store::Disk;

use super::disk::Simulated;
use crate::results::lines;

const FIXTURE: &str = "tests/fixtures/version-1-tables/data";
/// As tests/fixtures/version-1-tables/script.sql leaves them.
const EXPECTED: [(&str, &[&str]); 4] = [
    ("orders", &["1|east|10", "2|east|25", "4|west|40", "5|west|50"]),
    ("regions", &["east|a", "east|a", "west|c"]),
    ("managed", &["a|70", "c|90"]),
    ("top", &["east|[25,10]", "west|[50,40]"]),
];

fn open(disk: &Simulated) -> Result<Engine> {
    Engine::open(Options::default().workers(2).disk(Arc::new(disk.clone())))
}

fn check(engine: &Engine, place: &str) {
    for (relation, rows) in EXPECTED {
        let found = lines(engine, &format!("SELECT * FROM {relation} ORDER BY 1"));
        assert_eq!(found.unwrap_or_else(|error| panic!("{place}: {error}")), rows, "{place}");
    }
}

fn version(disk: &Simulated) -> String {
    let mut text = String::new();
    disk.read("FORMAT").unwrap().1.read_to_string(&mut text).unwrap();
    text.split_whitespace().last().unwrap().into()
}

#[test]
fn version_1_becomes_version_2_whatever_step_is_the_last() {
    let random = &mut StdRng::seed_from_u64(1);
    assert_eq!(version(&Simulated::copy_of(Path::new(FIXTURE))), "1");
    for step in 1.. {
        let disk = Simulated::copy_of(Path::new(FIXTURE)).failing(step, true);
        drop(open(&disk).and_then(|engine| engine.execute("CHECKPOINT")));
        for crashed in [disk.after_kill(), disk.after_power_cut(random)] {
            let has_runs = crashed.names().unwrap().iter().any(|name| name.starts_with("runs"));
            assert!(!has_runs || version(&crashed) == "2", "step {step}");
            let engine = open(&crashed).unwrap_or_else(|error| panic!("step {step}: {error}"));
            check(&engine, &format!("step {step}"));
            engine.execute("CHECKPOINT").unwrap();
            drop(engine);
            assert_eq!(version(&crashed), "2");
            check(&open(&crashed.after_power_cut(random)).unwrap(), &format!("after step {step}"));
        }
        if !disk.has_failed() {
            return assert!(step > 20, "it took only {step} steps");
        }
    }
}
