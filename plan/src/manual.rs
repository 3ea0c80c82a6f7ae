//! The page `docs/functions.md`, written from the catalog.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::catalog::{Function, sections};
use crate::function::AGGREGATES;

/// A function's names, its parameters, and its line in the manual.
type Described = (&'static [&'static str], &'static str, &'static str);

/// The functions that need `OVER`.
#[rustfmt::skip]
pub static WINDOW_FUNCTIONS: &[Described] = &[
    (&["row_number"], "", "The row's number in its partition, from 1."),
    (&["rank"], "", "The number of the first row that ties with this one."),
    (&["dense_rank"], "", "The rank, with no gap after a tie."),
    (&["percent_rank"], "", "The rank, scaled to run from 0 to 1."),
    (&["cume_dist"], "", "The share of the rows that are before this one or tie with it."),
    (&["ntile"], "bigint", "The row's bucket, among that many of about equal size."),
    (&["lag"], "T [, bigint [, T]]", "The value that many rows earlier, by default one, or else the third argument."),
    (&["lead"], "T [, bigint [, T]]", "The same, that many rows later."),
    (&["first_value"], "T", "The value in the frame's first row."),
    (&["last_value"], "T", "The value in its last row."),
    (&["nth_value"], "T, bigint", "The value in its n-th row. With no `OVER`, it is an aggregate that takes `ORDER BY`."),
];

/// The calls that the binder writes out itself, since they have no one kernel.
#[rustfmt::skip]
pub static FORMS: &[Described] = &[
    (&["if"], "boolean, T, T", "The second argument if the first is true, and otherwise the third."),
    (&["nvl2"], "any, T, T", "The second argument if the first is not NULL, and otherwise the third."),
    (&["date"], "any [, text]", "The value cast to `DATE`, or an instant's day in that zone. Of three integers, that year, month and day."),
    (&["datetime"], "any [, text]", "The same for a `TIMESTAMP`. It also takes a date and a time, or six integers."),
    (&["time"], "any [, text]", "The same for a `TIME`. It also takes three integers."),
    (&["timestamp"], "any [, text]", "The instant that a text, a date or a local time is in that zone."),
    (&["current_date", "today"], "[text]", "The day of `now()`, in that zone or the session's."),
    (&["current_datetime"], "[text]", "Likewise its local time."),
    (&["timestamp_trunc", "datetime_trunc", "time_trunc"], "time, part [, text]", "The start of its `MONTH`, `WEEK(MONDAY)` or other part, in that zone. `date_trunc` takes this order too."),
    (&["date_add", "datetime_add", "timestamp_add", "time_add"], "time, interval", "So much later, in the same type. An instant's day has 24 hours."),
    (&["date_sub", "datetime_sub", "timestamp_sub", "time_sub"], "time, interval", "So much earlier."),
    (&["date_diff", "datetime_diff", "time_diff"], "end, start, part", "How many starts of a part lie between them."),
    (&["timestamp_diff"], "end, start, part", "How many whole parts lie between them, of a `DAY` or less."),
    (&["last_day"], "date [, part]", "The last day of its month, or of that part."),
    (&["generate_array", "generate_date_array", "generate_timestamp_array"], "first, last [, step]", "The values of `generate_series` as an array."),
    (&["safe_add", "safe_subtract", "safe_multiply"], "number, number", "The result, or NULL if it is out of range. `SAFE.` before any scalar function turns its errors into NULL."),
    (&["safe_negate"], "number", "Likewise for the minus sign."),
    (&["pg_typeof"], "any", "The name of the value's type."),
    (&["jsonb_agg", "json_agg"], "any", "An aggregate: the values as a JSON array. It takes the clauses of `array_agg`."),
    (&["jsonb_object_agg", "json_object_agg"], "key, any", "An aggregate: a JSON object of the pairs."),
    (&["array_concat_agg"], "T[]", "An aggregate: the elements of all the arrays."),
    (&["jsonb_populate_record", "json_populate_record"], "struct, jsonb", "The struct, with the fields that the object has keys for."),
    (&["jsonb_populate_recordset", "json_populate_recordset"], "struct, jsonb", "In `FROM`, such a row for each object in an array."),
    (&["jsonb_to_record", "json_to_record"], "jsonb", "In `FROM`, the object as a row with the columns of `AS t(a INT, b TEXT)`."),
    (&["jsonb_to_recordset", "json_to_recordset"], "jsonb", "Likewise for each object in an array."),
    (&["current_time", "localtime"], "", "The time of day of `now()`."),
    (&["localtimestamp"], "", "`now()` as a `TIMESTAMP`."),
    (&["current_schema"], "", "The session's schema."),
    (&["current_database", "current_catalog"], "", "The session's catalog."),
    (&["unnest"], "T[]", "A row for each element. Of a struct, in a select list, a column for each field."),
    (&["struct", "row"], "any, ...", "A struct of the values. `STRUCT(1 AS a)` names a field."),
    (&["named_struct"], "text, any, ...", "A struct, from each field's name and value."),
    (&["get_field"], "struct, text, ...", "The field of that name, as `value.name` gives it."),
    (&["grouping"], "key, ...", "A bit for each key, set where the row's grouping set leaves it out."),
    (&["array_transform", "list_transform"], "T[], x -> any", "The array of the expression's value for each element."),
    (&["array_filter", "list_filter"], "T[], x -> boolean", "The elements that pass the test."),
    (&["array_first", "list_first"], "T[], x -> boolean", "The first element that passes it."),
    (&["array_any_match", "list_any_match", "any_match"], "T[], x -> boolean", "Whether an element passes it."),
    (&["approx_percentile_cont_with_weight"], "number, double, double", "An aggregate for one-off queries: the value at a fraction, estimated from values and their weights."),
];

const INTRODUCTION: &str = "\
# Functions

A function that PostgreSQL has means what it means there, apart from the rows of the [dialect table](sql.md#the-dialect). \
Each one can be used in a query and in a materialized view, unless its line says otherwise or it is volatile.

```sql
SELECT upper(left('viewmill', 4)), round(2.345, 2), date_trunc('month', DATE '2025-03-19');
```

`T` stands for any one type. An integer is taken for a wider number, a date for a timestamp, and a quoted literal for any type; \
other arguments need a `CAST`. This page is written from the catalog in `plan/src/catalog/`.
";

/// The text of `docs/functions.md`.
pub fn manual() -> String {
    let mut page = INTRODUCTION.to_string();
    for (heading, functions) in sections() {
        let mut by_name = BTreeMap::<&str, Vec<&Function>>::new();
        for function in functions.iter().filter(|function| !function.name.starts_with("__")) {
            by_name.entry(function.name).or_default().push(function);
        }
        let rows = Vec::from_iter(by_name.values().map(|entries| catalog_row(entries)));
        table(&mut page, heading, &rows);
    }
    let aggregates = AGGREGATES.iter().map(|(_, names, takes, doc)| row(&(names, takes, doc)));
    table(&mut page, "Aggregates", &Vec::from_iter(aggregates));
    table(&mut page, "Window functions", &Vec::from_iter(WINDOW_FUNCTIONS.iter().map(row)));
    table(&mut page, "Other forms", &Vec::from_iter(FORMS.iter().map(row)));
    page
}

fn table(page: &mut String, heading: &str, rows: &[(String, String)]) {
    if rows.is_empty() {
        return;
    }
    write!(page, "\n## {heading}\n\n| Function | Gives |\n|---|---|\n")
        .expect("a string takes any text");
    for (calls, meaning) in rows {
        let [calls, meaning] = [calls, meaning].map(|cell| cell.replace('|', "\\|"));
        writeln!(page, "| {calls} | {meaning} |").expect("a string takes any text");
    }
}

fn with_aliases(doc: &str, aliases: &[&str]) -> String {
    match aliases {
        [] => doc.into(),
        _ => format!("{doc} Also `{}`.", aliases.join("`, `")),
    }
}

fn row((names, takes, doc): &Described) -> (String, String) {
    (format!("`{}({takes})`", names[0]), with_aliases(doc, &names[1..]))
}

fn catalog_row(entries: &[&Function]) -> (String, String) {
    let call = |function: &&Function| {
        let returns = if function.gives_rows { "rows" } else { function.result() };
        format!("`{}` → {returns}", function.signature())
    };
    let docs = entries.iter().map(|function| function.doc).filter(|doc| !doc.is_empty());
    let aliases = Vec::from_iter(entries.iter().flat_map(|function| function.aliases).copied());
    (
        Vec::from_iter(entries.iter().map(call)).join("<br>"),
        with_aliases(&Vec::from_iter(docs).join(" "), &aliases),
    )
}

#[cfg(test)]
mod tests {
    use super::manual;

    /// `VIEWMILL_WRITE_DOCS=1` writes the page.
    #[test]
    fn the_manual_is_made_from_the_catalog() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/functions.md");
        if std::env::var_os("VIEWMILL_WRITE_DOCS").is_some() {
            std::fs::write(path, manual()).unwrap();
        }
        let is_current = std::fs::read_to_string(path).unwrap() == manual();
        assert!(is_current, "run this test with VIEWMILL_WRITE_DOCS=1");
    }
}
