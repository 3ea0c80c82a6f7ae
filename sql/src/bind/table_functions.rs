//! Functions in `FROM`. Each is computed as arrays, which are unnested side by side.

use arrow::datatypes::{DataType, Field};
use datafusion_expr::lit;
use viewmill_change::{Code, Result, types};
use viewmill_plan::catalog;

use super::expression::{expression, expressions};
use super::from::Source;
use super::scope::Scope;
use super::typed::{Typed, settled};
use super::{
    Binder, Bound, Clause, access, calls, dates, forms, literals, operators, routines, time_windows,
};
use crate::ast::{self, TableAlias};
use crate::name::folded;
use crate::{algebra, refuse};

pub(super) const ARGUMENTS: Clause = Clause::of_rows("the arguments of a function in FROM");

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
        "hop" | "tumble" | "session" => {
            refuse(&[(with_ordinality, "WITH ORDINALITY after a window")])?;
            return time_windows::call(binder, &name, args, alias);
        }
        _ if let Some(kind) = name.strip_prefix("jsonb_").or(name.strip_prefix("json_"))
            && ["to_record", "to_recordset", "populate_record", "populate_recordset"]
                .contains(&kind) =>
        {
            return records(binder, &name, args, numbering, alias);
        }
        _ => {}
    }
    let mut columns = &[][..];
    let array = binder.within(Scope::default(), ARGUMENTS, |binder| {
        if name == forms::ELEMENTS {
            let array = expression(binder, args[0]).and_then(|array| settled(binder, array))?;
            return forms::flattened(binder, array.clone()).map(|_| array);
        }
        let path = crate::name::Path::new(written)?;
        let value = if args.is_empty()
            && let Some(value) = binder.relations.session_value(&name)
        {
            Typed::literal(value)
        } else if !calls::is_built_in(&name) {
            // A metric view that is not alone in its FROM, or that the reader may not know of.
            if binder.relations.functions(&path).is_empty()
                && let Err(error) = binder.relations.resolve(&path)
                && !error.is(Code::UndefinedRelation)
            {
                return Err(error);
            }
            routines::call(binder, written, Ok(args.to_vec()))?
        } else if catalog::named(&name).is_empty() {
            dates::form(binder, &name, args)?
                .map_or_else(|| forms::form(binder, &name, args), Ok)?
        } else {
            let args = expressions(binder, args.iter().copied())?;
            let (value, entry) = calls::array_or_value(binder, &name, args)?;
            if entry.gives_rows || name == "range" {
                columns = entry.columns;
                return Ok(value);
            }
            value
        };
        calls::function(binder, "make_array", vec![value])
    })?;
    let shape = match columns {
        [] => Shape::Value(None),
        [only] => Shape::Value(Some(only)),
        _ => Shape::Fields(None),
    };
    let name = name.rsplit('.').next().unwrap_or_default();
    rows(binder, name, vec![array], shape, numbering, alias)
}

/// How the elements of a function's array become columns.
enum Shape {
    /// Each is one column, which may have a name of its own.
    Value(Option<&'static str>),
    /// Each gives a column for each field. It is a struct, or JSON that fills in this one.
    Fields(Option<Typed>),
}

/// `jsonb_to_record` and its kin.
fn records(
    binder: &mut Binder,
    name: &str,
    args: &[&ast::Expr],
    numbering: Numbering,
    alias: Option<&TableAlias>,
) -> Result<Source> {
    let mut alias = alias.cloned();
    let mut fields = Vec::new();
    for column in alias.iter_mut().flat_map(|alias| &mut alias.columns) {
        if let Some(written) = column.data_type.take() {
            let is_sized = crate::types::max_chars(&written).is_some()
                || crate::types::second_digits(&written).is_some();
            refuse(&[(is_sized, "a length or a precision among a record's columns")])?;
            fields.push(Field::new(
                folded(&column.name),
                literals::type_of(binder, &written)?,
                true,
            ));
        }
    }
    let (base, objects) = binder.within(Scope::default(), ARGUMENTS, |binder| {
        let mut args = expressions(binder, args.iter().copied())?;
        if name.contains("_to_") {
            let data_type = DataType::Struct(std::mem::take(&mut fields).into());
            args.insert(0, Typed::new(algebra::null(&data_type), data_type));
        }
        let has_fields = |base: &Typed| types::fields(&base.data_type).is_some_and(|own| !own.is_empty());
        let ([base, json], true) = (&args[..], fields.is_empty() && args.first().is_some_and(has_fields)) else {
            let error = Code::Syntax.error(format!("the columns of {name} are not known"));
            return Err(error.with_hint("write jsonb_to_record(json) AS t(a INT), or give jsonb_populate_record a struct first"));
        };
        let objects = match name.ends_with("set") {
            true => calls::function(binder, "jsonb_array_elements", vec![json.clone()])?,
            false => {
                let object = literals::cast_to(binder, json.clone(), &types::JSONB)?;
                calls::function(binder, "make_array", vec![object])?
            }
        };
        Ok((base.clone(), objects))
    })?;
    rows(binder, name, vec![objects], Shape::Fields(Some(base)), numbering, alias.as_ref())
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
    rows(binder, "unnest", arrays, Shape::Value(None), numbering, alias)
}

fn rows(
    binder: &mut Binder,
    function: &str,
    arrays: Vec<Typed>,
    shape: Shape,
    numbering: Numbering,
    alias: Option<&TableAlias>,
) -> Result<Source> {
    // `generate_series(1, 3) AS n` names the column too.
    let name =
        alias.filter(|_| arrays.len() == 1).map_or(function.into(), |alias| folded(&alias.name));
    let name = if let Shape::Value(Some(own)) = shape { own.into() } else { name };
    let mut names = vec![name.clone(); arrays.len()];
    let outputs =
        arrays.into_iter().map(|array| (array.expr, binder.names.column(&name))).collect();
    let mut plan = algebra::project(algebra::one_row(), outputs);
    let width = names.len();
    let is_numbered = numbering.0.is_some();
    if let Some((name, first)) = numbering.0 {
        let mut lengths = vec![Typed::literal(0i64)];
        for array in Bound::new(plan.clone(), names.clone()).values().into_iter().take(width) {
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
    let is_spread = matches!(shape, Shape::Fields(_))
        || width == 1
            && given_names > 1 + usize::from(is_numbered)
            && types::fields(&values[0].data_type).is_some();
    if let Shape::Fields(Some(base)) = shape {
        let record = forms::record(binder, values[0].clone(), base)?;
        let mut outputs = algebra::carried(rows.plan.schema());
        outputs[0] = (record.expr, binder.names.column("record"));
        rows = Bound::new(algebra::project(rows.plan, outputs), rows.names);
        values = rows.values();
    }
    if is_spread {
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
    source.scope.columns[0].is_whole_row = width == 1 && !is_spread && !is_numbered;
    source.scope.columns[0].is_series =
        given_names == 0 && ["generate_series", "range"].contains(&function);
    Source { scope: source.scope.called(vec![function.into()]), ..source }.aliased(alias)
}
