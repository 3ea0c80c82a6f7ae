//! Types and runs a call of one of DataFusion's functions. Its arguments arrive in our types and its
//! result leaves in one, so the layouts that DataFusion prefers are never seen outside.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef};
use arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::ScalarValue;
use datafusion_expr::type_coercion::functions::fields_with_udf;
use datafusion_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};
use viewmill_change::{Code, Error, Result, Showing, convert, one_nan, types};

use super::{limits, maps};
use crate::catalog::arguments::{Arguments, spread};
use crate::catalog::function::{Given, Typing};
use crate::from_datafusion;
use crate::settings;

static STOCK: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let scalar = datafusion_functions::all_default_functions();
    let nested = datafusion_functions_nested::all_default_nested_functions();
    let mut by_name = HashMap::new();
    for function in scalar.into_iter().chain(nested) {
        let function = function.inner().with_updated_config(&settings()).map_or(function, Arc::new);
        for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
            by_name.insert(name.to_string(), function.clone());
        }
    }
    by_name
});

/// DataFusion's function of that name or alias, under our settings.
pub(crate) fn stock(name: &str) -> Option<Arc<ScalarUDF>> {
    STOCK.get(name).cloned()
}

/// A call as DataFusion has typed it.
struct Loan {
    function: Arc<ScalarUDF>,
    takes: Vec<FieldRef>,
    returns: FieldRef,
}

impl Loan {
    fn new(name: &str, given: &[Given]) -> Option<Self> {
        let function = stock(name)?;
        let mut fields = Vec::new();
        for argument in given {
            let data_type = match maps::map_type(&argument.data_type) {
                Some(map) if fields.is_empty() && maps::reads_a_map(name) => map,
                _ => argument.data_type.clone(),
            };
            fields.push(Arc::new(Field::new("", data_type, true)));
        }
        let takes = fields_with_udf(&fields, function.as_ref()).ok()?;
        let constants = Vec::from_iter(given.iter().map(|argument| argument.constant.as_ref()));
        let arguments = ReturnFieldArgs { arg_fields: &takes, scalar_arguments: &constants };
        let returns = function.return_field_from_args(arguments).ok()?;
        Some(Self { function, takes, returns })
    }
}

pub(super) fn typing(name: &str, given: &[Given]) -> Option<Typing> {
    // Only the functions of arrays and maps take values as they are. The others would see their layout.
    let is_opaque =
        |argument: &Given| types::contains(&argument.data_type, types::is_shown_as_text);
    let keeps_values = ["array", "list", "map", "make_map", "flatten", "empty"]
        .iter()
        .any(|start| name.starts_with(start));
    if given.iter().any(is_opaque) && (!keeps_values || name.ends_with("_join")) {
        let plain = |it: &Given| Given {
            data_type: Showing::Plainly.data_type(&it.data_type),
            constant: None,
        };
        return typing(
            name,
            &Vec::from_iter(
                given.iter().map(|it| if is_opaque(it) { plain(it) } else { it.clone() }),
            ),
        );
    }
    // A quoted literal is text, unless the function can only take something else there.
    let attempts =
        || Ok(typing_with(name, given, true).or_else(|| typing_with(name, given, false)));
    Error::catch(attempts).ok()?
}

fn typing_with(name: &str, given: &[Given], quoted_is_text: bool) -> Option<Typing> {
    let mut given = given.to_vec();
    for argument in &mut given {
        if quoted_is_text && argument.data_type.is_null() && argument.text().is_some() {
            argument.data_type = DataType::Utf8;
        }
    }
    if let Some(wanted) = typing_of_loan(name, &given) {
        for (argument, wanted) in given.iter_mut().zip(wanted.takes) {
            if argument.data_type.is_null() {
                argument.data_type = wanted;
            }
        }
    }
    // DataFusion can leave an argument with no type, which no column of ours can be.
    let mut guesses = vec![DataType::Utf8];
    guesses.extend(given.first().map(|first| first.data_type.clone()));
    guesses.extend([DataType::Float64, types::timestamptz(), types::list(DataType::Utf8)]);
    guesses.iter().find_map(|guess| settled_typing(name, given.clone(), guess))
}

/// The types of a call in which each argument that still has none is a `guess`.
fn settled_typing(name: &str, mut given: Vec<Given>, guess: &DataType) -> Option<Typing> {
    for argument in &mut given {
        let data_type = if argument.data_type.is_null() { guess } else { &argument.data_type };
        argument.data_type = types::canonical(data_type);
    }
    // The kernel will ask again with these types, and must get the same answer.
    let returns = types::canonical(&typing_of_loan(name, &given)?.returns);
    if types::contains(&returns, is_foreign) {
        return None;
    }
    Some(Typing { takes: given.into_iter().map(|argument| argument.data_type).collect(), returns })
}

/// Whether a type is one of the few that `arrow_cast` can name and no SQL type stands for.
fn is_foreign(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Union(..) | DataType::Map(..) | DataType::Decimal128(_, ..0))
}

/// The types of a call, in DataFusion's layouts.
fn typing_of_loan(name: &str, given: &[Given]) -> Option<Typing> {
    if maps::takes_pairs(name, given.iter().map(|argument| &argument.data_type)) {
        return typing_of_pairs(given);
    }
    let loan = Loan::new(name, given)?;
    let returns = loan.returns.data_type().clone();
    if conversion_options(name).is_some() && !can_cast_types(&given[0].data_type, &returns) {
        return None;
    }
    Some(Typing {
        takes: loan.takes.iter().map(|field| field.data_type().clone()).collect(),
        returns,
    })
}

/// The types of a map's keys and values, given in turn.
fn typing_of_pairs(given: &[Given]) -> Option<Typing> {
    if !given.len().is_multiple_of(2) {
        return None;
    }
    let keys = Vec::from_iter(given.iter().step_by(2).cloned());
    let values = Vec::from_iter(given.iter().skip(1).step_by(2).cloned());
    let keys = typing_of_loan("make_array", &keys)?;
    let values = typing_of_loan("make_array", &values)?;
    let arrays =
        [keys.returns, values.returns].map(|data_type| Given { data_type, constant: None });
    let returns = typing_of_loan("map", &arrays)?.returns;
    let pairs = keys.takes.into_iter().zip(values.takes);
    Some(Typing { takes: pairs.flat_map(|(key, value)| [key, value]).collect(), returns })
}

pub(super) fn kernel(call: &Arguments) -> Result<ArrayRef> {
    limits::check(call)?;
    let results = Error::catch(|| convert(&run(call.name, call.values, call.rows)?, call.returns));
    match results {
        Ok(results) => Ok(one_nan(&results)),
        Err(error) if error.is(Code::Overflow) => {
            Err(Code::Overflow.error(format!("{}: a value is out of range", call.name)))
        }
        Err(_) => Err(Code::BadOption.error(format!("{} cannot take these values", call.name))),
    }
}

/// A result for each row, in DataFusion's layout.
fn run(name: &str, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    if maps::takes_pairs(name, values.iter().map(|values| values.data_type())) {
        let keys = Vec::from_iter(values.iter().step_by(2).cloned());
        let values = Vec::from_iter(values.iter().skip(1).step_by(2).cloned());
        return run(
            "map",
            &[run("make_array", &keys, rows)?, run("make_array", &values, rows)?],
            rows,
        );
    }
    let mut given = Vec::new();
    for values in values {
        given.push(Given { data_type: values.data_type().clone(), constant: constant(values)? });
    }
    let loan = Loan::new(name, &given).ok_or_else(|| Code::BadOption.error("unfit arguments"))?;
    if let Some(options) = conversion_options(name) {
        return spread(&cast_with_options(&values[0], loan.returns.data_type(), &options)?, rows);
    }
    let mut args = Vec::new();
    for (values, field) in values.iter().zip(&loan.takes) {
        let values = in_layout(values, field.data_type())?;
        args.push(match constant(&values)? {
            Some(constant) => ColumnarValue::Scalar(constant),
            None => ColumnarValue::Array(values),
        });
    }
    let results = loan.function.invoke_with_args(ScalarFunctionArgs {
        args,
        arg_fields: loan.takes,
        number_rows: rows,
        return_field: loan.returns,
        config_options: settings(),
    });
    let results = match results.map_err(from_datafusion)? {
        ColumnarValue::Array(results) => results,
        ColumnarValue::Scalar(result) => result.to_array().map_err(from_datafusion)?,
    };
    spread(&results, rows)
}

fn constant(values: &ArrayRef) -> Result<Option<ScalarValue>> {
    if values.len() != 1 {
        return Ok(None);
    }
    ScalarValue::try_from_array(values, 0).map(Some).map_err(from_datafusion)
}

/// How to convert the first argument, for the functions that have no kernel but a conversion.
fn conversion_options(name: &str) -> Option<CastOptions<'static>> {
    let safe = match name {
        "arrow_cast" | "cast_to_type" => false,
        "arrow_try_cast" | "try_cast_to_type" => true,
        _ => return None,
    };
    Some(CastOptions { safe, ..CastOptions::default() })
}

/// The values in the type that a function asks for, which need not be one of ours.
fn in_layout(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if let DataType::Map(entry, _) = to {
        return maps::as_map(values, entry);
    }
    if types::canonical(to) == *to {
        return convert(values, to);
    }
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}
