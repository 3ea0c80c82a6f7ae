//! Results as plain text, for comparing.

use viewmill::arrow::array::ArrayRef;
use viewmill::{Engine, Options, Rows};
use viewmill_change::text::{Output, Printer};

pub fn engine(workers: usize) -> Engine {
    Engine::open(Options::default().workers(workers)).unwrap()
}

/// Each row's values, with `NULL` for NULL.
pub fn cells(columns: &[ArrayRef], rows: usize) -> Vec<Vec<String>> {
    let texts: Vec<_> =
        columns.iter().map(|c| Printer::new(c).unwrap().column().unwrap()).collect();
    let mut table = vec![Vec::new(); rows];
    for column in &texts {
        table
            .iter_mut()
            .zip(column)
            .for_each(|(row, text)| row.push(text.unwrap_or("NULL").into()));
    }
    table
}

pub fn table(rows: &Rows) -> Vec<Vec<String>> {
    rows.batches().iter().flat_map(|batch| cells(batch.columns(), batch.num_rows())).collect()
}

/// The values as the PostgreSQL protocol sends them.
pub fn as_sent(rows: &Rows) -> Vec<Vec<String>> {
    let mut table = Vec::new();
    for batch in rows.batches() {
        let mut columns =
            Vec::from_iter(batch.columns().iter().map(|column| Output::new(column).unwrap()));
        for row in 0..batch.num_rows() {
            let text =
                |column: &mut Output| column.text(row).unwrap().unwrap_or("NULL").to_string();
            table.push(columns.iter_mut().map(text).collect());
        }
    }
    table
}

/// The rows of the last statement, sorted, each with `|` between its values.
pub fn lines(engine: &Engine, sql: &str) -> viewmill::Result<Vec<String>> {
    let results = engine.execute(sql)?;
    let mut lines: Vec<String> =
        table(results.last().unwrap()).iter().map(|row| row.join("|")).collect();
    lines.sort();
    Ok(lines)
}
