//! Writes values and names as they would stand in a statement for PostgreSQL.

use std::collections::HashSet;
use std::sync::LazyLock;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use viewmill_change::Result;
use viewmill_change::text::Output;

use super::columns::{Writer, write_each, write1};
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("quote_ident", &[Text], Text, |call| write1(call, quote_ident))
        .doc("The text as a name in SQL, in double quotes if it needs them."),
    Function::new("quote_literal", &[Any], Text, |call| quote_values(call, false))
        .showing_times()
        .doc("The value as a quoted literal of SQL."),
    Function::new("quote_nullable", &[Any], Text, |call| quote_values(call, true))
        .showing_times()
        .takes_nulls()
        .doc("The value as a quoted literal of SQL, or the text `NULL`."),
];

/// The words that PostgreSQL does not take as a name in every place.
static KEYWORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let words = "\
        all analyse analyze and any array as asc asymmetric authorization between bigint binary \
        bit boolean both case cast char character check coalesce collate collation column \
        concurrently constraint create cross current_catalog current_date current_role \
        current_schema current_time current_timestamp current_user dec decimal default \
        deferrable desc distinct do else end except exists extract false fetch float for foreign \
        freeze from full grant greatest group grouping having ilike in initially inner inout int \
        integer intersect interval into is isnull join lateral leading least left like limit \
        localtime localtimestamp national natural nchar none normalize not notnull null nullif \
        numeric offset on only or order out outer overlaps overlay placing position precision \
        primary real references returning right row select session_user setof similar smallint \
        some substring symmetric table tablesample then time timestamp to trailing treat trim \
        true union unique user using values varchar variadic verbose when where window with \
        xmlattributes xmlconcat xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi \
        xmlroot xmlserialize xmltable";
    words.split(' ').collect()
});

fn needs_no_quotes(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !KEYWORDS.contains(name)
}

/// `name` as SQL spells it, which is in quotes only if it has to be.
pub fn identifier(name: &str) -> String {
    if needs_no_quotes(name) { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// `text` as a literal of SQL.
pub fn literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', "\\\\"))
}

fn quote_ident(name: &str, out: &mut Writer) -> Result<()> {
    if needs_no_quotes(name) {
        return out.push(name);
    }
    enclose(name, b'"', b"\"", out)
}

fn quote_values(call: &Arguments, spells_null: bool) -> Result<ArrayRef> {
    let values = call.array(0)?;
    let is_boolean = *values.data_type() == DataType::Boolean;
    let mut output = Output::new(&values)?;
    write_each(call, |row, out| {
        match output.text(row)? {
            None if spells_null => out.push("NULL")?,
            None => return Ok(false),
            Some("t") if is_boolean => out.push("'true'")?,
            Some("f") if is_boolean => out.push("'false'")?,
            Some(text) => {
                if text.contains('\\') {
                    out.push("E")?;
                }
                enclose(text, b'\'', b"'\\", out)?;
            }
        }
        Ok(true)
    })
}

/// Writes `text` between quotes, with each of the bytes in `doubled` twice.
fn enclose(text: &str, quote: u8, doubled: &[u8], out: &mut Writer) -> Result<()> {
    out.push([quote])?;
    for byte in text.bytes() {
        if doubled.contains(&byte) {
            out.push([byte])?;
        }
        out.push([byte])?;
    }
    out.push([quote])
}
