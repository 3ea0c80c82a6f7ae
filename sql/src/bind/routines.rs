//! Calls of the functions that users make. A body is bound by a binder of its own, so that the
//! caller's names are not open to it, and with the caller's rights and time zone.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_expr::Expr;
use viewmill_change::{Code, Error, RelationId, Result, can_cast, types};
use viewmill_plan::catalog::converts_implicitly;

use super::expression::{expression, expressions};
use super::scope::Scope;
use super::typed::{Typed, converted, settled};
use super::{Binder, Bound, Clause, calls};
use crate::algebra::{self, Names};
use crate::{
    Definition, Path, Relation, Relations, Routine, WrittenOut, ast, function_title, unsupported,
};

/// The most functions that may call each other in a chain.
const MAX_CALL_DEPTH: usize = 32;
/// What one call counts for among the copied parts of a statement.
const CALL_PARTS: usize = 50;

/// A value that a function has been called with.
pub(super) struct Argument {
    pub name: String,
    value: Typed,
    /// The same value as a subquery reads it, if one can.
    in_subquery: Option<Expr>,
    uses: usize,
}

/// The names in a function's body as they were when it was made, for the one who calls it.
struct Inside<'a> {
    recorded: &'a dyn Relations,
    caller: &'a dyn Relations,
}

impl Relations for Inside<'_> {
    fn resolve(&self, path: &Path) -> Result<Relation> {
        self.permitted(self.recorded.resolve(path)?)
    }

    fn permitted(&self, relation: Relation) -> Result<Relation> {
        self.caller.permitted(relation)
    }

    fn hidden_columns(&self, relation: &Relation) -> Option<(Vec<String>, Error)> {
        self.caller.hidden_columns(relation)
    }

    fn functions(&self, path: &Path) -> Vec<RelationId> {
        self.recorded.functions(path)
    }

    fn written_out(&self, id: RelationId) -> Option<WrittenOut> {
        self.caller.written_out(id)
    }

    fn user_type(&self, path: &Path) -> Option<DataType> {
        self.recorded.user_type(path)
    }

    fn watch(&self) -> Result<()> {
        self.caller.watch()
    }
}

/// A call of `name`, which is not built in. An error in `written` matters only if there is such a function.
pub(super) fn call(
    binder: &mut Binder,
    name: &ast::ObjectName,
    written: Result<Vec<&ast::Expr>>,
) -> Result<Typed> {
    let (path, caller) = (Path::new(name)?, binder.relations);
    let routine = |id| match caller.written_out(id)? {
        WrittenOut::Function(routine) => Some((id, routine)),
        WrittenOut::Metrics(_) => None,
    };
    let known = Vec::from_iter(caller.functions(&path).into_iter().filter_map(routine));
    if known.is_empty() {
        return Err(calls::unknown(&calls::function_name(name)));
    }
    let args = expressions(binder, written?)?;
    let (id, routine) = chosen(&path, &known, &args)?;
    binder.copied_parts += CALL_PARTS;
    if binder.call_depth == MAX_CALL_DEPTH {
        return Err(Code::Limit
            .error(format!("functions may call each other at most {MAX_CALL_DEPTH} deep")));
    }
    let mut arguments = Vec::new();
    for (arg, (name, data_type)) in args.into_iter().zip(&routine.parameters) {
        // As in PostgreSQL, a DECIMAL parameter does not round its argument.
        let is_own = arg.data_type.is_decimal() && data_type.is_decimal();
        let data_type = if is_own { arg.data_type.clone() } else { data_type.clone() };
        let value = Typed::new(converted(binder, arg, &data_type)?, data_type);
        arguments.push(Argument {
            name: name.clone(),
            in_subquery: from_outside(binder, &value),
            value,
            uses: 0,
        });
    }
    let value = routine.bindings.replay(&|id| caller.written_out(id), |recorded| {
        let inside = Inside { recorded, caller };
        let mut own = Binder {
            names: std::mem::replace(&mut binder.names, Names::new("")),
            qualifiers: std::mem::take(&mut binder.qualifiers),
            copied_parts: binder.copied_parts,
            zone: binder.zone,
            call_depth: binder.call_depth + 1,
            arguments,
            ..Binder::new(&inside, routine.body.0.as_ref())
        };
        let value = body(&mut own, routine);
        (binder.names, binder.qualifiers, binder.copied_parts) =
            (own.names, own.qualifiers, own.copied_parts);
        binder.called.extend(own.called);
        value
    });
    binder.called.push(*id);
    // The body's lines and columns are those of another statement.
    binder.copy(&value.map_err(|error| error.unplaced().at(format_args!("function \"{path}\"")))?)
}

/// The one among `known` that takes `args` with the fewest conversions.
fn chosen<'a>(
    path: &Path,
    known: &'a [(RelationId, Arc<Routine>)],
    args: &[Typed],
) -> Result<&'a (RelationId, Arc<Routine>)> {
    let cost = |arg: &Typed, to: &DataType| {
        let given = arg.given();
        // A whole number is written as a BIGINT here, and as an INTEGER in PostgreSQL.
        let is_small = given.integer().is_some_and(|number| i32::try_from(number).is_ok());
        let from = if is_small { &DataType::Int32 } else { &arg.data_type };
        match () {
            _ if from == to
                || from.is_decimal() && to.is_decimal()
                || from.is_null() && *to == DataType::Utf8 =>
            {
                Some(0)
            }
            _ if from.is_integer() && *to == DataType::Int64 => Some(1),
            _ if from.is_numeric() && *to == DataType::Float64 => Some(2),
            _ if converts_implicitly(from, to) => Some(3),
            _ => (from.is_integer() && to.is_integer()).then_some(4),
        }
    };
    let total = |routine: &Routine| {
        let costs = args.iter().zip(&routine.parameters).map(|(arg, (_, to))| cost(arg, to));
        costs.sum::<Option<usize>>().filter(|_| args.len() == routine.parameters.len())
    };
    let least = known.iter().filter_map(|(_, routine)| total(routine)).min();
    let mut best = known.iter().filter(|(_, routine)| least.is_some() && total(routine) == least);
    let given = Vec::from_iter(args.iter().map(|arg| arg.data_type.clone()));
    let title = |types: &[DataType]| function_title(&path.to_string(), types);
    let error = match (best.next(), best.next()) {
        (Some(only), None) => return Ok(only),
        (None, _) => {
            Code::UndefinedFunction.error(format!("function {} does not exist", title(&given)))
        }
        _ => Code::AmbiguousFunction.error(format!("function {} is not unique", title(&given))),
    };
    let titles = Vec::from_iter(known.iter().map(|(_, routine)| title(&routine.parameter_types())));
    Err(error.with_hint(format!("add a CAST; there is {}", titles.join(" and "))))
}

/// `value` with each of its columns as one of an outer query.
fn from_outside(binder: &mut Binder, value: &Typed) -> Option<Expr> {
    let scope = &binder.level().scope;
    let mut is_possible = true;
    let outer = algebra::rewritten(value.expr.clone(), |part| {
        let Expr::Column(column) = &part else { return part };
        let mut all =
            scope.columns.iter().chain(scope.tables.iter().flat_map(|table| table.columns.iter()));
        let found = all.find(|named| named.column == *column).map(|named| &named.data_type);
        match found.or((part == value.expr).then_some(&value.data_type)) {
            Some(data_type) => Expr::OuterReferenceColumn(
                Arc::new(Field::new("", data_type.clone(), true)),
                column.clone(),
            ),
            None => {
                is_possible = false;
                part
            }
        }
    });
    (is_possible && !outer.is_volatile()).then_some(outer)
}

/// The argument at `index`, if there is one, where the body names it.
pub(super) fn argument(binder: &mut Binder, index: usize) -> Option<Result<Typed>> {
    let is_in_subquery = binder.levels.len() > 1;
    let argument = binder.arguments.get_mut(index)?;
    argument.uses += 1;
    let mut value = argument.value.clone();
    if argument.uses > 1 && value.expr.is_volatile() {
        return Some(Err(unsupported("a volatile argument that is used twice")));
    } else if is_in_subquery {
        let Some(outer) = argument.in_subquery.clone() else {
            let error = unsupported(
                "a volatile argument, or one that is computed from an aggregate, in a subquery",
            );
            return Some(Err(error));
        };
        value.expr = outer;
    }
    Some(binder.copy(&value))
}

fn body(binder: &mut Binder, routine: &Routine) -> Result<Typed> {
    binder.routine = Some(routine.name.clone());
    binder.within(Scope::default(), Clause::of_rows("a function's body"), |binder| {
        let value = expression(binder, &routine.body.0)?;
        let mut value = match &routine.returns {
            // Nor does a DECIMAL result round.
            Some(to) if to.is_decimal() && value.data_type.is_decimal() => value,
            Some(to) if fits_result(&value.data_type, to) => {
                Typed::new(converted(binder, value, to)?, to.clone())
            }
            Some(to) => {
                let message = format!(
                    "the function returns {}, but its body is {}",
                    types::name(to),
                    value.type_name()
                );
                return Err(Code::TypeMismatch.error(message).with_hint("add a CAST"));
            }
            None => settled(binder, value)?,
        };
        if routine.is_strict {
            let args = (0..binder.arguments.len()).filter_map(|index| argument(binder, index));
            let tests = args.map(|arg| Ok(algebra::folded(arg?.expr.is_not_null())));
            value.expr = algebra::case(
                vec![(algebra::all_of(tests.collect::<Result<_>>()?), value.expr)],
                None,
            );
        }
        Ok(value)
    })
}

/// Whether a body's value becomes the function's type with no `CAST`.
fn fits_result(from: &DataType, to: &DataType) -> bool {
    let is_alike = from.is_numeric() && to.is_numeric()
        || from.is_temporal() && to.is_temporal()
        || from.is_nested() && to.is_nested()
        || *to == DataType::Utf8;
    converts_implicitly(from, to) || is_alike && can_cast(from, to)
}

/// A query that gives the function's value for NULLs. It shows the body's errors, type and relations.
pub(crate) fn function_alone(routine: &Routine, relations: &dyn Relations) -> Result<Definition> {
    let mut binder = Binder { call_depth: 1, ..Binder::new(relations, routine.body.0.as_ref()) };
    let mut nulls = Vec::new();
    for (name, data_type) in &routine.parameters {
        let column = binder.names.column(name);
        nulls.push((algebra::null(data_type), column.clone()));
        let field = Arc::new(Field::new("", data_type.clone(), true));
        let in_subquery = Some(Expr::OuterReferenceColumn(field, column.clone()));
        let value = Typed::new(column.into(), data_type.clone());
        binder.arguments.push(Argument { name: name.clone(), value, in_subquery, uses: 0 });
    }
    let value = body(&mut binder, routine)?;
    let outputs = vec![(value.expr, binder.names.column("value"))];
    let plan = algebra::project(algebra::extend(algebra::one_row(), nulls), outputs);
    binder.finish(Bound::new(plan, vec!["value".into()]))
}
