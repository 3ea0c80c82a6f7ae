//! SQL/JSON paths, such as `$.items[*] ? (@.price > 10).name`. A path is a text, which is read once
//! for each batch.

mod arithmetic;
mod search;
mod syntax;

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use viewmill_change::json::{Json, Kind, Writer};
use viewmill_change::{Code, Result, types};

use super::{unfit, write_each};
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Kernel, Kind as Takes, Kind::*};
use crate::catalog::text::Patterns;
use crate::catalog::time::batch::Meanings;
use search::{Item, Search};
use syntax::Path;

const PLAIN: &[Takes] = &[Jsonb, Text];
const WITH_VARIABLES: &[Takes] = &[Jsonb, Text, Jsonb];
const WITH_SILENCE: &[Takes] = &[Jsonb, Text, Jsonb, Bool];

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("__json_path_exists", PLAIN, Bool, |call| exists(Paths::new(call, true))),
    Function::new("__json_path_match", PLAIN, Bool, |call| matches(Paths::new(call, true))),
    query(PLAIN).doc(
        "A row for each item that the [path](json.md#paths) finds. An object of variables may follow, and then \
         true to pass over errors.",
    ),
    query(WITH_VARIABLES),
    query(WITH_SILENCE),
    Function::new("jsonb_path_query_array", PLAIN, Jsonb, query_array).doc("Those items as one array."),
    Function::new("jsonb_path_query_array", WITH_VARIABLES, Jsonb, query_array),
    Function::new("jsonb_path_query_array", WITH_SILENCE, Jsonb, query_array),
    Function::new("jsonb_path_query_first", PLAIN, Jsonb, query_first).doc("The first of them."),
    Function::new("jsonb_path_query_first", WITH_VARIABLES, Jsonb, query_first),
    Function::new("jsonb_path_query_first", WITH_SILENCE, Jsonb, query_first),
    Function::new("jsonb_path_exists", PLAIN, Bool, EXISTS)
        .doc("Whether there is one; also written `j @? path`, which passes over errors."),
    Function::new("jsonb_path_exists", WITH_VARIABLES, Bool, EXISTS),
    Function::new("jsonb_path_exists", WITH_SILENCE, Bool, EXISTS),
    Function::new("jsonb_path_match", PLAIN, Bool, MATCHES)
        .doc("The truth of a path that is a test; also written `j @@ path`, which passes over errors."),
    Function::new("jsonb_path_match", WITH_VARIABLES, Bool, MATCHES),
    Function::new("jsonb_path_match", WITH_SILENCE, Bool, MATCHES),
];

const EXISTS: Kernel = |call| exists(Paths::new(call, false));
const MATCHES: Kernel = |call| matches(Paths::new(call, false));

const fn query(takes: &'static [Takes]) -> Function {
    Function::new("jsonb_path_query", takes, Array, rows)
        .returning(|_| types::list(types::JSONB))
        .rows()
}

/// What a path has found in one row.
struct Found<'a> {
    items: Vec<Item<'a>>,
    /// An error that was passed over has ended the search.
    has_failed: bool,
    is_silent: bool,
}

/// Runs the paths of one call.
struct Paths<'c, 'a> {
    call: &'c Arguments<'a>,
    is_silent: bool,
    known: Meanings<'a, Path>,
    patterns: Patterns,
}

impl<'c, 'a> Paths<'c, 'a> {
    fn new(call: &'c Arguments<'a>, is_silent: bool) -> Self {
        Self { call, is_silent, known: Meanings::new(), patterns: Patterns::default() }
    }

    /// None if an argument is NULL. With `needs_one`, a lax path ends at its first item.
    fn find(&mut self, row: usize, needs_one: bool) -> Result<Option<Found<'a>>> {
        let call = self.call;
        let (Some(root), Some(path), Some(variables), Some(is_silent)) = (
            call.column::<Json>(0).get(row),
            call.column::<&str>(1).get(row),
            call.optional(2, Json::NULL)(row),
            call.optional(3, self.is_silent)(row),
        ) else {
            return Ok(None);
        };
        if call.values.len() > 2 && variables.kind() != Kind::Object {
            return Err(unfit("a path's variables must be an object", variables));
        }
        let path = self.known.of(path, Path::parse)?;
        let mut items = Vec::new();
        let outcome =
            Search::new(path, root, variables, &mut self.patterns).run(needs_one, &mut items);
        match outcome {
            Err(error) if !is_silent || !error.is(Code::BadJsonItem) => Err(error),
            _ => Ok(Some(Found { items, has_failed: outcome.is_err(), is_silent })),
        }
    }
}

fn rows(call: &Arguments) -> Result<ArrayRef> {
    let mut paths = Paths::new(call, false);
    let mut out = Writer::new(call.rows);
    let mut counts = Vec::with_capacity(call.rows);
    for stride in call.strides() {
        for row in stride? {
            let items = paths.find(row, false)?.map(|found| found.items).unwrap_or_default();
            counts.push(items.len());
            items.iter().try_for_each(|item| out.row(|out| out.value(item.json())))?;
        }
    }
    let item = Arc::new(Field::new_list_field(types::JSONB, true));
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(counts), out.finish(), None)?))
}

fn query_array(call: &Arguments) -> Result<ArrayRef> {
    let mut paths = Paths::new(call, false);
    write_each(call, |row, out| {
        let Some(found) = paths.find(row, false)? else { return Ok(()) };
        out.array(|out| found.items.iter().try_for_each(|item| out.value(item.json())))
    })
}

fn query_first(call: &Arguments) -> Result<ArrayRef> {
    let mut paths = Paths::new(call, false);
    write_each(call, |row, out| {
        let found = paths.find(row, false)?;
        found
            .iter()
            .flat_map(|found| &found.items)
            .take(1)
            .try_for_each(|item| out.value(item.json()))
    })
}

fn exists(mut paths: Paths) -> Result<ArrayRef> {
    paths.call.each(|row| {
        let found = paths.find(row, true)?.filter(|found| !found.has_failed);
        Ok(found.map(|found| !found.items.is_empty()))
    })
}

fn matches(mut paths: Paths) -> Result<ArrayRef> {
    paths.call.each(|row| {
        let Some(found) = paths.find(row, false)? else { return Ok(None) };
        match &found.items[..] {
            [one] if matches!(one.json().kind(), Kind::Boolean | Kind::Null) => {
                Ok(one.json().as_boolean())
            }
            _ if found.is_silent => Ok(None),
            _ => Err(Code::BadJsonItem.error("the path must give one truth")),
        }
    })
}
