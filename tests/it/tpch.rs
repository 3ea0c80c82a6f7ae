//! All 22 TPC-H queries kept as views together, against DuckDB after each stage of changes.

use std::fmt::Display;
use std::path::Path;

use tpchgen::csv::*;
use tpchgen::generators::*;
use tpchgen::q_and_a::queries;

use crate::peer::{DuckDb, comparable};
use crate::results;

const SCALE: f64 = 0.005;

/// For each query. They differ from the usual ones where those would select nothing at this scale.
const PARAMETERS: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "UNITED STATES|CHINA",
    "UNITED STATES|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.002",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#13|MED BOX",
    "230",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "f|1994-01-01|UNITED STATES",
    "UNITED STATES",
    "13|31|23|29|30|18|17",
];

const STAGES: [&str; 3] = [
    "DELETE FROM lineitem WHERE l_orderkey % 7 = 1 OR l_linenumber = 3 AND l_partkey % 4 = 0;
     DELETE FROM orders WHERE o_orderkey % 7 = 1 OR o_custkey % 11 = 0;
     DELETE FROM partsupp WHERE (ps_partkey + ps_suppkey) % 9 = 0",
    "UPDATE lineitem SET l_quantity = l_quantity + 3, l_discount = 0.05, l_shipdate = l_shipdate + 200 WHERE l_orderkey % 13 = 2;
     UPDATE orders SET o_orderstatus = 'F', o_orderdate = o_orderdate - 90 WHERE o_orderkey % 17 = 3",
    "UPDATE supplier SET s_nationkey = 24, s_comment = 'Customer has Complaints' WHERE s_suppkey % 10 = 1;
     UPDATE customer SET c_mktsegment = 'BUILDING', c_acctbal = c_acctbal + 500 WHERE c_custkey % 9 = 0;
     UPDATE part SET p_size = 15, p_brand = 'Brand#13', p_container = 'MED BOX' WHERE p_partkey % 25 = 0;
     UPDATE nation SET n_regionkey = 3 WHERE n_name = 'UNITED STATES'",
];

fn column_type(name: &str) -> &'static str {
    let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    match () {
        _ if ends(&["key", "size", "number", "qty", "shippriority"]) => "BIGINT",
        _ if ends(&["price", "cost", "bal", "quantity", "discount", "tax"]) => "DECIMAL(15,2)",
        _ if ends(&["date"]) => "DATE",
        _ => "TEXT",
    }
}

/// Writes a table's file, and returns its name and columns.
fn generate(
    folder: &Path,
    name: &'static str,
    header: &str,
    rows: impl Iterator<Item: Display>,
) -> (&'static str, String) {
    let lines: String = rows.map(|row| format!("{row}\n")).collect();
    std::fs::write(folder.join(format!("{name}.csv")), format!("{header}\n{lines}")).unwrap();
    (
        name,
        header
            .split(',')
            .map(|column| format!("{column} {}", column_type(column)))
            .collect::<Vec<_>>()
            .join(", "),
    )
}

/// The statements that a query needs first, and the query.
fn query(number: usize) -> (String, String) {
    let mut text =
        queries::query(number as i32).unwrap().replace(":s", "0").replace("day (3)", "day");
    let parameters: Vec<&str> = PARAMETERS[number - 1].split('|').collect();
    for (index, value) in parameters.iter().enumerate().rev() {
        text = text.replace(&format!(":{}", index + 1), value);
    }
    let parts: Vec<&str> = text.split(';').collect();
    if number == 15 {
        (parts[0].into(), parts[1].into())
    } else {
        ("SELECT 1".into(), parts[0].into())
    }
}

#[test]
fn every_query_as_a_view_equals_duckdb() {
    let folder = tempfile::tempdir().unwrap();
    macro_rules! table {
        ($name:literal, $generator:ident, $csv:ident) => {
            generate(
                folder.path(),
                $name,
                $csv::header(),
                $generator::new(SCALE, 1, 1).iter().map($csv::new),
            )
        };
    }
    let tables = [
        table!("region", RegionGenerator, RegionCsv),
        table!("nation", NationGenerator, NationCsv),
        table!("part", PartGenerator, PartCsv),
        table!("supplier", SupplierGenerator, SupplierCsv),
        table!("partsupp", PartSuppGenerator, PartSuppCsv),
        table!("customer", CustomerGenerator, CustomerCsv),
        table!("orders", OrderGenerator, OrderCsv),
        table!("lineitem", LineItemGenerator, LineItemCsv),
    ];
    let (engine, mut peer) = (results::engine(2), DuckDb::start());
    for (name, columns) in &tables {
        let key = match *name {
            "partsupp" => String::new(),
            "lineitem" => ", PRIMARY KEY (l_orderkey, l_linenumber)".into(),
            _ => format!(", PRIMARY KEY ({})", columns.split(' ').next().unwrap()),
        };
        engine.execute(&format!("CREATE TABLE {name} ({columns}{key})")).unwrap();
        let path = folder.path().join(format!("{name}.csv"));
        peer.query(&format!(
            "CREATE TABLE {name} ({columns}); COPY {name} FROM '{}' (HEADER)",
            path.display()
        ))
        .unwrap();
    }
    for number in 1..=22 {
        let (before, select) = query(number);
        peer.query(&before).unwrap();
        let plan = results::lines(
            &engine,
            &format!(
                "{before}; CREATE MATERIALIZED VIEW q{number} AS {select}; EXPLAIN MATERIALIZED VIEW q{number}"
            ),
        );
        let plan = plan.unwrap_or_else(|error| panic!("Q{number}: {error}")).join("\n");
        // These compare each row with one value that a subquery gives.
        assert!(
            [11, 16, 22].contains(&number) || !plan.contains("(keys: 0)"),
            "Q{number} has a cross product:\n{plan}"
        );
    }
    for (name, columns) in &tables {
        let options =
            format!("connector = 'file', path = '{}/{name}.csv'", folder.path().display());
        engine.execute(&format!("CREATE TABLE file ({columns}) WITH ({options}); INSERT INTO {name} SELECT * FROM file; DROP TABLE file")).unwrap();
    }
    let mut answers = vec![Vec::new(); 22];
    for stage in ["SELECT 1"].into_iter().chain(STAGES) {
        engine.execute(stage).unwrap();
        peer.query(stage).unwrap();
        for (number, seen) in (1..).zip(&mut answers) {
            let ours =
                results::table(&engine.execute(&format!("SELECT * FROM q{number}")).unwrap()[0]);
            let expected = comparable(peer.query(&query(number).1).unwrap());
            assert_eq!(comparable(ours), expected, "Q{number} after {stage}");
            seen.push(expected);
        }
    }
    let unmoved: Vec<usize> = (1..=22)
        .filter(|number| answers[number - 1].iter().all(|answer| *answer == answers[number - 1][0]))
        .collect();
    assert!(unmoved.is_empty(), "the changes do not test {unmoved:?}");
}
