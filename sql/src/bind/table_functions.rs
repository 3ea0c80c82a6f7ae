//! Functions in `FROM`. Each is computed as arrays, which are unnested side by side.

use arrow::datatypes::DataType;
use datafusion::logical_expr::lit;
use viewmill_change::{Code, Result};
use viewmill_plan::catalog;

use super::expression::{expression, expressions};
use super::from::{self, Source};
use super::scope::{Named, Scope};
use super::typed::{Typed, settled};
use super::{Binder, Bound, Clause, access, calls, forms, operators};
use crate::ast::{self, TableAlias};
use crate::name::folded;
use crate::{algebra, refuse};

const ARGUMENTS: Clause = Clause::of_rows("the arguments of a function in FROM");

/// A column that numbers the rows: its name, and its first number.
pub(super) struct Numbering(Option<(String, i64)>);

impl Numbering {
    pub fn new(
        with_ordinality: bool,
        with_offset: bool,
        name: Option<&ast::Ident>,
    ) -> Result<Self> {
        refuse(&[(with_ordinality && with_offset, "WITH ORDINALITY beside WITH OFFSET")])?;
        let offset = with_offset.then(|| (name.map_or("offset".into(), folded), 0));
        Ok(Self(offset.or(with_ordinality.then(|| ("ordinality".into(), 1)))))
    }
}

pub(super) fn call(
    binder: &mut Binder,
    written: &ast::ObjectName,
    args: &[&ast::Expr],
    with_ordinality: bool,
    alias: Option<&TableAlias>,
) -> Result<Source> {
    let name = calls::function_name(written);
    let numbering = Numbering::new(with_ordinality, false, None)?;
    match name.as_str() {
        "unnest" => return unnest(binder, args, numbering, alias),
        "hop" | "tumble" => {
            refuse(&[(with_ordinality, "WITH ORDINALITY after a window")])?;
            return time_windows(binder, &name, args, alias);
        }
        _ => {}
    }
    let array = binder.within(Scope::default(), ARGUMENTS, |binder| {
        if name == forms::ELEMENTS {
            let array = expression(binder, args[0]).and_then(|array| settled(binder, array))?;
            return forms::flattened(binder, array.clone()).map(|_| array);
        } else if name.starts_with("__") || catalog::named(&name).is_empty() {
            // A metric view that is not alone in its FROM, or that the reader may not know of.
            let named = binder.relations.resolve(&crate::name::Path::new(written)?).err();
            return Err(named
                .filter(|error| !error.is(Code::UndefinedRelation))
                .unwrap_or_else(|| calls::unknown(&name)));
        }
        let args = expressions(binder, args.iter().copied())?;
        match calls::array_or_value(binder, &name, args)? {
            (array, gives_rows) if gives_rows || name == "range" => Ok(array),
            (value, _) => calls::function(binder, "make_array", vec![value]),
        }
    })?;
    rows(binder, &name, vec![array], numbering, alias)
}

pub(super) fn unnest(
    binder: &mut Binder,
    args: &[&ast::Expr],
    numbering: Numbering,
    alias: Option<&TableAlias>,
) -> Result<Source> {
    let arrays = binder.within(Scope::default(), ARGUMENTS, |binder| {
        args.iter().map(|array| forms::unnested(binder, array)).collect::<Result<Vec<_>>>()
    })?;
    if arrays.is_empty() {
        return Err(calls::no_signature("unnest", &[]));
    }
    rows(binder, "unnest", arrays, numbering, alias)
}

fn rows(
    binder: &mut Binder,
    function: &str,
    arrays: Vec<Typed>,
    numbering: Numbering,
    alias: Option<&TableAlias>,
) -> Result<Source> {
    // `generate_series(1, 3) AS n` names the column too.
    let name =
        alias.filter(|_| arrays.len() == 1).map_or(function.into(), |alias| folded(&alias.name));
    let mut names = vec![name.clone(); arrays.len()];
    let outputs =
        arrays.into_iter().map(|array| (array.expr, binder.names.column(&name))).collect();
    let mut plan = algebra::project(algebra::one_row(), outputs);
    let width = names.len();
    if let Some((name, first)) = numbering.0 {
        let mut lengths = vec![Typed::literal(0i64)];
        for array in Bound::new(plan.clone(), names.clone()).values() {
            lengths.push(calls::function(
                binder,
                "array_length",
                vec![array, Typed::literal(1i64)],
            )?);
        }
        let longest = calls::function(binder, "greatest", lengths)?;
        let end = operators::arithmetic(binder, "+", "__add", longest, Typed::literal(first))?;
        let numbers =
            calls::function(binder, "range", vec![Typed::new(lit(first), DataType::Int64), end])?;
        plan = algebra::extend(plan, vec![(numbers.expr, binder.names.column(&name))]);
        names.push(name);
    }
    let arrays = plan.schema().columns();
    let mut rows = Bound::new(algebra::unnest(plan, arrays), names);
    let mut values = rows.values();
    let given_names = alias.map_or(0, |alias| alias.columns.len());
    // With more names than columns, they are for the fields of an array of structs.
    if width == 1
        && given_names > values.len()
        && matches!(values[0].data_type, DataType::Struct(_))
    {
        let mut named = access::fields(binder, values.remove(0))?;
        named.extend(rows.names[1..].iter().cloned().zip(values));
        let outputs = named
            .iter()
            .map(|(name, value)| (value.expr.clone(), binder.names.column(name)))
            .collect();
        rows = Bound::new(
            algebra::project(rows.plan, outputs),
            named.into_iter().map(|(name, _)| name).collect(),
        );
    }
    let mut source = Source::of(rows);
    source.scope.columns[0].is_series =
        given_names == 0 && ["generate_series", "range"].contains(&function);
    Source { scope: source.scope.called(vec![function.into()]), ..source }.aliased(alias)
}

/// `TUMBLE(table, time, size)` or `HOP(table, time, slide, size)`: each row once for each window
/// that holds it, with `window_start` and `window_end`.
fn time_windows(
    binder: &mut Binder,
    kind: &str,
    args: &[&ast::Expr],
    alias: Option<&TableAlias>,
) -> Result<Source> {
    let usage = || {
        Code::UndefinedFunction
            .error(format!("{} cannot take these arguments", kind.to_uppercase()))
            .with_hint("write TUMBLE(table, time, size) or HOP(table, time, slide, size)")
    };
    let (("tumble", &[table, time, size @ slide]) | ("hop", &[table, time, slide, size])) =
        (kind, args)
    else {
        return Err(usage());
    };
    let words = match table {
        ast::Expr::Identifier(word) => vec![word.clone()],
        ast::Expr::CompoundIdentifier(words) => words.clone(),
        _ => return Err(usage()),
    };
    let Source { plan, mut scope } = from::table(binder, &words.into())?;
    let [start, end] = ["window_start", "window_end"].map(|name| binder.names.column(name));
    let (starts, ends) = binder.within(scope.clone(), ARGUMENTS, |binder| {
        let args = expressions(binder, [time, slide, size])?;
        let size = args[2].clone();
        let starts = calls::function(binder, "hop_starts", args)
            .map_err(|error| if error.is(Code::UndefinedFunction) { usage() } else { error })?;
        let DataType::List(item) = &starts.data_type else { unreachable!("it gives an array") };
        let start = Typed::new(start.clone().into(), item.data_type().clone());
        Ok((starts.expr, operators::arithmetic(binder, "+", "__add", start, size)?))
    })?;
    let started =
        algebra::unnest(algebra::extend(plan, vec![(starts, start.clone())]), vec![start.clone()]);
    scope.columns.push(Named::new("window_start", (start, ends.data_type.clone())));
    scope.columns.push(Named::new("window_end", (end.clone(), ends.data_type)));
    // A row is now in several windows, so its key no longer decides a row.
    scope.keys.clear();
    let path = scope.tables.remove(0).path;
    Source { plan: algebra::extend(started, vec![(ends.expr, end)]), scope: scope.called(path) }
        .aliased(alias)
}
