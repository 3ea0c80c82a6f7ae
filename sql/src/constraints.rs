//! What a table asks of its rows besides their types, and the queries that find rows which fail that.
//! Each reads the rows that are being written as `excluded`.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Column, RelationId, Result};

use crate::{Expression, Path, Select, parse, template};

/// The columns of `excluded` that say how often a row is added or removed, and its place in the write.
pub const DIFF: [&str; 2] = ["\u{1}diff", "\u{1}place"];

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    pub checks: Vec<Check>,
    pub uniques: Vec<Unique>,
    /// A primary key that is `NOT ENFORCED` or `RELY`.
    pub stated_key: Vec<String>,
    /// The name that the primary key was given.
    pub key_name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: Option<String>,
    /// Its test, as SQL.
    pub test: String,
}

#[derive(Clone, Debug)]
pub struct Unique {
    pub name: Option<String>,
    pub columns: Vec<String>,
}

/// How a `SERIAL` or identity column is numbered.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// A statement cannot give it a value.
    pub is_always: bool,
    pub is_serial: bool,
    pub start: i64,
    pub step: i64,
}

impl Identity {
    /// The default of the column at `position` of `table`.
    pub fn default_of(table: RelationId, position: usize) -> Expression {
        let call = format!("\"{}\"({table}, {position})", template::NEXT_NUMBER);
        Expression(Box::new(template::expr(&call, [])))
    }

    /// The number that `column` gets after so many others.
    pub fn number(self, earlier: i64, column: &Column) -> Result<i64> {
        let greatest = match column.data_type {
            DataType::Int16 => i16::MAX.into(),
            DataType::Int32 => i32::MAX.into(),
            _ => i64::MAX,
        };
        let number = earlier.checked_mul(self.step).and_then(|by| self.start.checked_add(by));
        let number = number.filter(|number| (-greatest - 1..=greatest).contains(number));
        number
            .ok_or_else(|| column.blame(Code::SequenceExhausted.error("its numbers have run out")))
    }
}

impl Check {
    /// Whether `name` is a part of a column's name in its test.
    pub fn mentions(&self, name: &str) -> bool {
        parse::expression(&self.test).is_ok_and(|test| template::mentions(&test, name))
    }

    /// Gives a row of the table called `table` that fails it, if there is one.
    pub fn failing_row(&self, table: &str) -> Result<Select> {
        let test = parse::expression(&self.test)?;
        let mut query =
            template::query(&format!("SELECT * FROM excluded AS {} LIMIT 1", quoted(table)));
        if let crate::ast::SetExpr::Select(select) = query.body.as_mut() {
            select.selection = Some(template::expr("NOT ($1)", [test]));
        }
        Ok(Select::new(query))
    }
}

fn quoted(name: &str) -> String {
    Path(vec![name.into()]).quoted()
}

/// Gives values of `columns` that several rows of `table` would have after the changes in `excluded`.
/// With a `key`, each change takes the place of the row that has its key.
pub fn repeated_values(table: &Path, columns: &[String], key: &[String]) -> Select {
    let list = |names: &[String], table: &str| {
        Vec::from_iter(names.iter().map(|name| format!("{table}.{}", quoted(name)))).join(", ")
    };
    let equal = |names: &[String], a: &str, b: &str| {
        Vec::from_iter(names.iter().map(|name| format!("{a}.{0} = {b}.{0}", quoted(name))))
            .join(" AND ")
    };
    let ([diff, place], table) = (DIFF.map(quoted), table.quoted());
    let (changed, stored) = (list(columns, "e"), list(columns, "t"));
    let has_no_null = equal(columns, "e", "e");
    let (changes, is_kept) = match key {
        [] => (format!("SELECT {changed}, e.{diff} FROM excluded e"), String::new()),
        _ => (
            format!(
                "SELECT {changed}, e.{diff} FROM excluded e QUALIFY e.{diff} > 0
                 AND row_number() OVER (PARTITION BY {} ORDER BY e.{place} DESC) = 1",
                list(key, "e")
            ),
            format!("WHERE NOT EXISTS (SELECT 1 FROM excluded r WHERE {})", equal(key, "r", "t")),
        ),
    };
    Select::new(template::query(&format!(
        "SELECT {changed} FROM (
             {changes} UNION ALL
             SELECT {stored}, 1 FROM (SELECT DISTINCT {changed} FROM excluded e WHERE e.{diff} > 0) e
             JOIN {table} t ON {} {is_kept}
         ) e WHERE {has_no_null} GROUP BY {changed} HAVING sum(e.{diff}) > 1 LIMIT 1",
        equal(columns, "e", "t")
    )))
}

impl Unique {
    /// Gives values that several rows of `table` have now.
    pub fn repeated_in(&self, table: &Path) -> Select {
        let names = Vec::from_iter(self.columns.iter().map(|name| quoted(name)));
        let (list, tests) = (names.join(", "), names.join(" IS NOT NULL AND "));
        Select::new(template::query(&format!(
            "SELECT {list} FROM {} WHERE {tests} IS NOT NULL GROUP BY {list} HAVING count(*) > 1 LIMIT 1",
            table.quoted()
        )))
    }
}
