//! The library: a top-3 view that refills when its leader is retracted.

use std::sync::Arc;

use viewmill::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use viewmill::arrow::util::display::array_value_to_string;
use viewmill::{Engine, Options, Result};

fn scores(rows: &[(&str, i64)]) -> Result<RecordBatch> {
    let players: ArrayRef = Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.0)));
    let points: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)));
    Ok(RecordBatch::try_from_iter([("player", players), ("points", points)])?)
}

fn main() -> Result<()> {
    let engine = Engine::open(Options::default())?;
    engine.execute(
        "CREATE TABLE scores (player TEXT, points BIGINT);
         CREATE MATERIALIZED VIEW podium AS
         SELECT ARRAY_AGG(player ORDER BY points DESC LIMIT 3) AS best FROM scores",
    )?;
    engine.append(
        "scores",
        &scores(&[("red", 90), ("green", 75), ("blue", 60), ("gold", 45)])?,
        None,
    )?;

    let mut podium = engine.subscribe("podium")?;
    engine.append("scores", &scores(&[("red", 90)])?, Some(&[-1]))?;
    engine.close()?;

    while let Some(changes) = podium.recv()? {
        for (row, diff) in changes.diffs.iter().enumerate() {
            let best = array_value_to_string(changes.rows.column(0), row)?;
            println!("epoch {}: {diff:+} {best}", changes.epoch);
        }
    }
    Ok(())
}
