//! From a stored expression to one that can run.

use arrow::array::new_null_array;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_expr::{Expr, Like, Operator, binary_expr, cast, try_cast};
use viewmill_change::{Code, Error, Result, types};

use super::{Compiled, Connective, Library, Part};
use crate::Scalar;
use crate::catalog::{self, Function, Given};
use crate::compare::is_comparison;

/// A longer list of constants is searched by hashing.
const MAX_COMPARED_ITEMS: usize = 4;

const OPERATORS: [Operator; 24] = {
    use Operator::*;
    [
        Eq,
        NotEq,
        Lt,
        LtEq,
        Gt,
        GtEq,
        And,
        Or,
        IsDistinctFrom,
        IsNotDistinctFrom,
        RegexMatch,
        RegexIMatch,
        RegexNotMatch,
        RegexNotIMatch,
        LikeMatch,
        ILikeMatch,
        NotLikeMatch,
        NotILikeMatch,
        BitwiseAnd,
        BitwiseOr,
        BitwiseXor,
        BitwiseShiftLeft,
        BitwiseShiftRight,
        StringConcat,
    ]
};

fn unknown(name: &str) -> Error {
    Code::UndefinedFunction.error(format!("a stored plan calls {name}, which does not exist"))
}

fn new(part: Part, data_type: DataType) -> Compiled {
    let any = |parts: &[Compiled]| parts.iter().any(|part| part.can_fail);
    let can_fail = match &part {
        Part::Column(_) | Part::Constant(_) => false,
        Part::Compare(left, _, right) => left.can_fail || right.can_fail,
        Part::Not(value) | Part::IsNull(value) => value.can_fail,
        Part::Logic(_, parts) | Part::Coalesce(parts) => any(parts),
        Part::Against(value, _, others) => {
            value.can_fail || others.iter().any(|(_, other)| other.can_fail)
        }
        Part::Case { operand, arms, other } => {
            operand.iter().chain([other]).any(|part| part.can_fail)
                || arms.iter().any(|(when, then)| when.can_fail || then.can_fail)
        }
        Part::Kernel(function, args) => {
            any(args) || function.fails_on(args.first().map(Compiled::data_type), &data_type)
        }
        Part::Library(..) => true,
    };
    Compiled { part, data_type, can_fail }
}

fn test(part: Part) -> Compiled {
    new(part, DataType::Boolean)
}

pub(crate) fn compile(scalar: &Scalar, schema: &SchemaRef) -> Result<Compiled> {
    let one = |scalar: &Scalar| compile(scalar, schema);
    let boxed = |scalar: &Scalar| one(scalar).map(Box::new);
    let all = |scalars: &[Scalar]| scalars.iter().map(one).collect::<Result<Vec<_>>>();
    Ok(match scalar {
        Scalar::Column(at) => new(Part::Column(*at), schema.field(*at).data_type().clone()),
        Scalar::Literal(value) => {
            new(Part::Constant(value[0].clone()), value[0].data_type().clone())
        }
        Scalar::Binary(left, symbol, right) => binary(one(left)?, symbol, one(right)?)?,
        Scalar::All(tests) => test(Part::Logic(Connective::All, all(tests)?)),
        Scalar::Not(value) => test(Part::Not(boxed(value)?)),
        Scalar::IsNull(value) => test(Part::IsNull(boxed(value)?)),
        Scalar::Between(parts) => {
            let bounds = vec![(Operator::GtEq, one(&parts[1])?), (Operator::LtEq, one(&parts[2])?)];
            test(Part::Against(boxed(&parts[0])?, Connective::And, bounds))
        }
        Scalar::In(value, list) => in_list(one(value)?, all(list)?)?,
        Scalar::Case { operand, arms, other } => {
            let arms = arms.iter().map(|(when, then)| Ok((one(when)?, one(then)?)));
            let arms = arms.collect::<Result<Vec<_>>>()?;
            let other = match other {
                Some(other) => one(other)?,
                None => new(Part::Constant(new_null_array(&DataType::Null, 1)), DataType::Null),
            };
            let results = arms.iter().map(|(_, then)| then).chain([&other]);
            let known = results.map(Compiled::data_type).find(|data_type| !data_type.is_null());
            let data_type = known.cloned().unwrap_or(DataType::Null);
            let operand = operand.as_deref().map(boxed).transpose()?;
            new(Part::Case { operand, arms, other: Box::new(other) }, data_type)
        }
        Scalar::Function { signature, args, returns } => {
            let function = catalog::with_signature(signature).ok_or_else(|| unknown(signature))?;
            kernel(function, all(args)?, returns.clone())
        }
        Scalar::Call(name, args) => stored_call(name, all(args)?)?,
        Scalar::Cast { value, to, or_null } => library(vec![one(value)?], |mut inputs| {
            let convert = if *or_null { try_cast } else { cast };
            convert(inputs.remove(0), to.clone())
        })?,
        Scalar::Like { value, pattern, escape, any_case } => {
            library(vec![one(value)?, one(pattern)?], |inputs| {
                let [value, pattern] = [0, 1].map(|at| Box::new(inputs[at].clone()));
                Expr::Like(Like::new(false, value, pattern, *escape, *any_case))
            })?
        }
    })
}

fn kernel(function: &'static Function, args: Vec<Compiled>, returns: DataType) -> Compiled {
    if function.name == "coalesce" && args[1..].iter().any(|arg| arg.can_fail) {
        return new(Part::Coalesce(args), returns);
    }
    new(Part::Kernel(function, args), returns)
}

fn binary(left: Compiled, symbol: &str, right: Compiled) -> Result<Compiled> {
    let op = OPERATORS.into_iter().find(|op| op.to_string() == symbol);
    Ok(match op.ok_or_else(|| unknown(symbol))? {
        Operator::And => test(Part::Logic(Connective::And, vec![left, right])),
        Operator::Or => test(Part::Logic(Connective::Or, vec![left, right])),
        op if is_comparison(op) => test(Part::Compare(Box::new(left), op, Box::new(right))),
        op => library(vec![left, right], |inputs| {
            binary_expr(inputs[0].clone(), op, inputs[1].clone())
        })?,
    })
}

fn in_list(value: Compiled, list: Vec<Compiled>) -> Result<Compiled> {
    let is_hashed = list.len() > MAX_COMPARED_ITEMS
        && list.iter().all(|item| matches!(item.part, Part::Constant(_)))
        && !value.data_type.is_nested()
        && !types::has_equal_forms(&value.data_type);
    if !is_hashed {
        let items = list.into_iter().map(|item| (Operator::Eq, item)).collect();
        return Ok(test(Part::Against(Box::new(value), Connective::Or, items)));
    }
    let can_fail = value.can_fail;
    let inputs = [value].into_iter().chain(list).collect();
    let hashed = library(inputs, |mut list| list.remove(0).in_list(list, false))?;
    Ok(Compiled { can_fail, ..hashed })
}

/// Has DataFusion compute what `build` makes of `inputs`.
fn library(inputs: Vec<Compiled>, build: impl FnOnce(Vec<Expr>) -> Expr) -> Result<Compiled> {
    let (library, inputs, data_type) = Library::new(inputs, build)?;
    Ok(new(Part::Library(library, inputs), data_type))
}

/// A call in a plan that was stored under the first semantics. Such a plan goes on with the kernels
/// that computed its state, or a retraction would no longer cancel its row.
fn stored_call(name: &str, mut args: Vec<Compiled>) -> Result<Compiled> {
    let entry = match name {
        "__cast" => "__convert",
        "__try_cast" => "__try_convert",
        "__coalesce" => "coalesce",
        "__at_zone" => {
            args.reverse();
            "timezone"
        }
        "mod" | "div" | "safe_divide" | "format" | "hop_starts" => name,
        _ if name.starts_with("__") => name,
        _ => {
            let function = catalog::lent::stock(name).ok_or_else(|| unknown(name))?;
            return library(args, |inputs| function.call(inputs));
        }
    };
    // These take the values in whatever layout DataFusion gave them.
    let returns = match entry {
        "__convert" | "__try_convert" => Some(args[1].data_type.clone()),
        "__key" | "__one_nan" | "__single" => Some(args[0].data_type.clone()),
        _ => None,
    };
    if let Some(returns) = returns {
        return Ok(kernel(catalog::named(entry)[0], args, returns));
    }
    if entry == "coalesce" {
        let returns = args[0].data_type.clone();
        return Ok(new(Part::Coalesce(args), returns));
    }
    let given = Vec::from_iter(args.iter().map(|arg| Given::of(&types::canonical(&arg.data_type))));
    let (function, typing) = catalog::resolve(entry, &given).ok_or_else(|| unknown(name))?;
    let converted = |(arg, to): (Compiled, DataType)| {
        if arg.data_type == to {
            arg
        } else {
            kernel(catalog::named("__convert")[0], vec![arg], to)
        }
    };
    Ok(kernel(
        function,
        args.into_iter().zip(typing.takes).map(converted).collect(),
        typing.returns,
    ))
}
