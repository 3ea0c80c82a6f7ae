//! Random schemas, queries and changes. After every epoch, each view must equal the same query run
//! once, in rows and types, and DuckDB's answer too. `VIEWMILL_SEEDS=0..2000` is the long mode.

mod queries;

use rand::prelude::*;

use crate::peer::{DuckDb, comparable};
use crate::results;
use queries::{Generator, Relation, Type};

const VIEWS: usize = 5;
const EPOCHS: usize = 6;

/// A table's columns are `id`, which counts up, and then those of its [`Relation`].
fn write(
    generator: &mut Generator,
    table: &Relation,
    next_id: &mut usize,
    inserts: bool,
) -> String {
    let columns = table.columns("");
    let kind = if inserts { 0 } else { generator.random.random_range(0..4) };
    match kind {
        0 | 1 => {
            let row = |_| {
                *next_id += 1;
                let values: Vec<String> =
                    table.types.iter().map(|&of| generator.literal(of)).collect();
                format!("({next_id}, {})", values.join(", "))
            };
            format!(
                "INSERT INTO {} VALUES {}",
                table.sql,
                (0..3).map(row).collect::<Vec<_>>().join(", ")
            )
        }
        2 => format!(
            "DELETE FROM {} WHERE {}",
            table.sql,
            generator.expression(Type::Bool, &columns, 1)
        ),
        _ => {
            let (name, of) = columns.choose(&mut generator.random).unwrap().clone();
            let value = generator.expression(of, &columns, 1);
            format!(
                "UPDATE {} SET {name} = {value} WHERE {}",
                table.sql,
                generator.expression(Type::Bool, &columns, 1)
            )
        }
    }
}

/// One seed's engine and peer, and the statements that they have been given.
struct Trial<'a> {
    engine: viewmill::Engine,
    peer: &'a mut DuckDb,
    script: Vec<String>,
    /// How many answers had rows, and how many of those DuckDB could give too.
    counts: &'a mut (usize, usize),
}

impl Trial<'_> {
    fn run(&mut self, sql: String, for_peer: &str) -> Result<(), String> {
        let outcome = self.engine.execute(&sql);
        self.script.push(sql);
        outcome.map_err(|error| error.to_string())?;
        self.peer.query(for_peer).map(drop)
    }

    fn compare(&mut self, name: &str, sql: &str) -> Result<(), String> {
        self.script.push(sql.into());
        let read = |sql: &str| {
            let rows = self.engine.execute(sql).map_err(|error| error.to_string())?.remove(0);
            let mut table = results::table(&rows);
            table.sort();
            Ok::<_, String>((table, rows.schema().clone()))
        };
        let (kept, once) =
            (read(&format!("SELECT * FROM {name}"))?, read(&format!("SET rewrite = off; {sql}"))?);
        if kept != once {
            return Err(format!("{name} has {:?}, but its query gives {:?}", kept.0, once.0));
        }
        let (ours, theirs) = (comparable(kept.0), self.peer.query(sql).map(comparable));
        if let Some(theirs) = theirs.as_ref().ok().filter(|theirs| **theirs != ours) {
            return Err(format!("{name} has {ours:?}, but DuckDB gives {theirs:?}"));
        }
        self.counts.0 += usize::from(!ours.is_empty());
        self.counts.1 += usize::from(!ours.is_empty() && theirs.is_ok());
        self.script.pop();
        Ok(())
    }

    fn play(&mut self, seed: u64) -> Result<(), String> {
        let mut generator = Generator::new(seed);
        let (mut tables, mut next_id, mut views) = (Vec::new(), 0, Vec::new());
        self.peer.query(&format!("CREATE SCHEMA seed{seed}; USE seed{seed}"))?;
        for table in generator.relations.clone() {
            let columns: Vec<String> =
                table.columns("").iter().map(|(name, of)| format!("{name} {}", of.sql())).collect();
            let (key, options) =
                *[(" PRIMARY KEY", ""), ("", ""), ("", " WITH (envelope = 'append')")]
                    .choose(&mut generator.random)
                    .unwrap();
            let create = |key| {
                format!("CREATE TABLE {} (id BIGINT{key}, {})", table.sql, columns.join(", "))
            };
            self.run(create(key) + options, &create(""))?;
            tables.push((table, !options.is_empty()));
        }
        for epoch in 0..EPOCHS {
            // Some views start on empty tables, and some catch up.
            while views.len() < VIEWS.min(3 + 2 * epoch) {
                let (query, name) = (generator.query(2), format!("v{}", views.len()));
                self.run(format!("CREATE MATERIALIZED VIEW {name} AS {}", query.sql), "SELECT 1")?;
                if self.peer.query(&format!("CREATE VIEW {name} AS {}", query.sql)).is_ok() {
                    generator.relations.push(Relation { sql: name.clone(), types: query.types });
                }
                views.push((name, query.sql));
            }
            let mut transaction = "BEGIN; ".to_string();
            for (table, grows_only) in &tables {
                if epoch == 0 || generator.random.random_bool(0.7) {
                    transaction +=
                        &write(&mut generator, table, &mut next_id, epoch == 0 || *grows_only);
                    transaction += "; ";
                }
            }
            transaction += "COMMIT";
            self.run(transaction.clone(), &transaction)?;
            views.iter().try_for_each(|(name, sql)| self.compare(name, sql))?;
        }
        Ok(())
    }
}

#[test]
fn views_equal_their_queries() {
    let (seeds, mut peer, mut counts, mut failures) =
        (crate::seeds(24), DuckDb::start(), (0, 0), Vec::new());
    for seed in seeds.clone() {
        let engine = results::engine(1 + seed as usize % 2 * 2);
        let mut trial = Trial { engine, peer: &mut peer, script: Vec::new(), counts: &mut counts };
        if let Err(why) = trial.play(seed) {
            let path = format!("{}/seed{seed}.sql", env!("CARGO_TARGET_TMPDIR"));
            std::fs::write(&path, trial.script.join(";\n")).unwrap();
            failures.push(format!("{path} replays this: {why}"));
            peer = DuckDb::start();
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!("{} answers had rows, and DuckDB gave {} of them too", counts.0, counts.1);
    assert!(counts.0 * 2 > seeds.count() * VIEWS * EPOCHS && counts.1 * 10 > counts.0 * 8);
}
