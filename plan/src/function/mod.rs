//! The scalar functions: DataFusion's, and ours where its operators and casts differ from the
//! dialect. Those whose names start with `__` are what operators and casts are planned as.

mod accumulating;
mod aggregate;
mod arithmetic;
pub(crate) mod decimal;
mod format;
pub(crate) mod interval;
mod merging;
mod planned;
mod value;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion_common::config::ConfigOptions;
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::{
    AggregateUDF, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, WindowUDF,
};
use viewmill_change::types;

pub use aggregate::Retractable;
pub use arithmetic::Arithmetic;
pub use decimal::quotient_type;
pub use merging::Merging;
pub use planned::Planned;
pub use value::Conversion;

static SETTINGS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
    let mut settings = ConfigOptions::default();
    settings.execution.time_zone = Some(types::UTC.into());
    settings.sql_parser.parse_float_as_decimal = true;
    settings.sql_parser.map_string_types_to_utf8view = false;
    settings.sql_parser.default_null_ordering = "nulls_min".into();
    settings.sql_parser.collect_spans = true;
    Arc::new(settings)
});

static FUNCTIONS: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let stock = datafusion_functions::all_default_functions()
        .into_iter()
        .chain(datafusion_functions_nested::all_default_nested_functions())
        .map(|stock| stock.inner().with_updated_config(&SETTINGS).map_or(stock, Arc::new));
    let ours = (Arithmetic::ALL.map(ScalarUDF::from).into_iter())
        .chain(Conversion::ALL.map(ScalarUDF::from))
        .chain(Planned::ALL.map(ScalarUDF::from))
        .chain([format::Format.into()]);
    let mut functions = HashMap::new();
    for function in stock.chain(ours.map(Arc::new)) {
        for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
            functions.insert(name.to_string(), function.clone());
        }
    }
    functions
});

/// The settings of DataFusion that belong to the dialect.
pub fn settings() -> Arc<ConfigOptions> {
    SETTINGS.clone()
}

pub fn named(name: &str) -> Option<Arc<ScalarUDF>> {
    FUNCTIONS.get(name).cloned()
}

/// One of ours, or else one of DataFusion's, which only a one-off query or a window can use.
pub fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    Retractable::named(name).map(|ours| Arc::new(ours.into())).or_else(|| stock_aggregate(name))
}

pub(crate) fn stock_aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    let mut stock = datafusion_functions_aggregate::all_default_aggregate_functions().into_iter();
    stock.find(|stock| stock.name() == name || stock.aliases().iter().any(|alias| alias == name))
}

pub fn window(name: &str) -> Option<Arc<WindowUDF>> {
    datafusion_functions_window::all_default_window_functions()
        .into_iter()
        .find(|f| f.name() == name)
}

/// The scalar functions that users may call.
pub fn names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.keys().map(String::as_str).filter(|name| !name.starts_with("__"))
}

/// `CAST(value AS to)`, by the dialect's rules.
pub fn cast(value: Expr, to: &DataType) -> Result<Expr> {
    let witness = Expr::Literal(ScalarValue::try_new_null(to)?, None);
    Ok(ScalarUDF::from(Conversion::Cast).call(vec![value, witness]))
}

/// `value` in its form as a key, if values of its type need one.
pub fn key(value: Expr, data_type: &DataType) -> Expr {
    match types::has_equal_forms(data_type) {
        true => ScalarUDF::from(Conversion::Key).call(vec![value]),
        false => value,
    }
}

/// Runs `kernel` on whole arrays, or on one row if every argument is a constant.
fn invoke(
    call: ScalarFunctionArgs,
    kernel: impl FnOnce(&[ArrayRef]) -> viewmill_change::Result<ArrayRef>,
) -> Result<ColumnarValue> {
    let constant = call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
    let result =
        kernel(&ColumnarValue::values_to_arrays(&call.args)?).map_err(crate::to_datafusion)?;
    Ok(match constant {
        true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
        false => ColumnarValue::Array(result),
    })
}

/// The signature of a function that checks its own arguments.
fn own_signature() -> &'static datafusion_expr::Signature {
    use datafusion_expr::{Signature, Volatility};
    static SIGNATURE: LazyLock<Signature> =
        LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
    &SIGNATURE
}
