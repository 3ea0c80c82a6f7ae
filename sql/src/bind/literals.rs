//! Literals, parameters, casts, and the arrays and structs that are written out.

use std::sync::Arc;

use arrow::array::{Array, ListArray, NullArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use datafusion_common::ScalarValue;
use datafusion_expr::expr::Placeholder;
use datafusion_expr::{Expr, lit};
use viewmill_change::{Code, Result, types};
use viewmill_plan::catalog::literal_type;
use viewmill_plan::from_datafusion;

use super::expression::{expression, expressions};
use super::typed::{Typed, all_converted, converted, settled, shared_type, try_cast};
use super::{Binder, calls, guises, operators, routines};
use crate::ast::{self, ExactNumberInfo, Value, ValueWithSpan};
use crate::name::folded;
use crate::{algebra, parameters, refuse, unsupported};

pub(super) fn literal(binder: &mut Binder, written: &ValueWithSpan) -> Result<Typed> {
    let place = Some((written.span.start.line, written.span.start.column));
    let quoted = |text: &str| Typed { place, ..Typed::new(lit(text), DataType::Null) };
    Ok(match &written.value {
        Value::Null => Typed::literal(ScalarValue::Null),
        Value::Boolean(truth) => Typed::literal(*truth),
        Value::Number(digits, false) => number(binder, digits)?,
        Value::SingleQuotedString(text)
        | Value::EscapedStringLiteral(text)
        | Value::UnicodeStringLiteral(text)
        | Value::NationalStringLiteral(text) => quoted(text),
        Value::DollarQuotedString(text) => quoted(&text.value),
        Value::HexStringLiteral(digits) => {
            let padding = if digits.len() % 2 == 1 { "0" } else { "" };
            let bytes =
                converted(binder, quoted(&format!("\\x{padding}{digits}")), &DataType::Binary)?;
            Typed::new(bytes, DataType::Binary)
        }
        Value::Placeholder(id) => parameter(binder, id)?,
        other => {
            return Err(unsupported(viewmill_change::text::shortened(format!(
                "the literal {other}"
            ))));
        }
    })
}

/// A parameter that a client sends as text is read as its place needs, as a quoted literal is.
fn parameter(binder: &mut Binder, id: &str) -> Result<Typed> {
    let index = parameters::index(id).expect("the parser checked it");
    if binder.call_depth > 0 {
        return routines::argument(binder, index).unwrap_or(Err(parameters::no_value(index)));
    }
    let known = binder.parameters.get(index).ok_or_else(|| parameters::no_value(index))?;
    let field = known.clone().map(|data_type| Arc::new(Field::new("", data_type, true)));
    let data_type =
        known.clone().filter(|known| *known != DataType::Utf8).unwrap_or(DataType::Null);
    Ok(Typed::new(Expr::Placeholder(Placeholder { id: id.into(), field }), data_type))
}

/// A number, perhaps with its sign: a BIGINT if it can be, else a DECIMAL, else a DOUBLE.
pub(super) fn number(binder: &mut Binder, written: &str) -> Result<Typed> {
    let written = written.replace('_', "");
    if let Ok(integer) = written.parse::<i64>() {
        return Ok(Typed::literal(integer));
    }
    let digits = written.trim_start_matches(['-', '0']).bytes().filter(u8::is_ascii_digit).count();
    let text = Typed::new(lit(&written), DataType::Null);
    let data_type = if written.contains(['e', 'E']) || digits > types::MAX_DIGITS.into() {
        DataType::Float64
    } else {
        literal_type(&text.given(), &DataType::Decimal128(1, 0))
    };
    Ok(Typed::new(converted(binder, text, &data_type)?, data_type))
}

pub(super) fn interval(binder: &mut Binder, written: &ast::Interval) -> Result<Typed> {
    let ast::Interval {
        value,
        leading_field,
        leading_precision,
        last_field,
        fractional_seconds_precision,
    } = written;
    let has_precision = leading_precision.is_some() || fractional_seconds_precision.is_some();
    refuse(&[(has_precision, "the precision of an interval")])?;
    let value = expression(binder, value)?;
    let Some(unit) = last_field.as_ref().or(leading_field.as_ref()) else {
        let text = if value.data_type.is_numeric() {
            cast_to(binder, value, &DataType::Utf8)?
        } else {
            value
        };
        return cast_to(binder, text, &types::INTERVAL);
    };
    let unit = match (leading_field, last_field) {
        // Only here does `1:02` mean a minute and two seconds.
        (Some(ast::DateTimeField::Minute), Some(_)) => "minute to second".into(),
        _ => unit.to_string().to_lowercase(),
    };
    if unit.trim_end_matches('s') == "quarter" {
        let quarter = Typed::literal(ScalarValue::new_interval_mdn(3, 0, 0));
        return operators::arithmetic(binder, "*", "__multiply", quarter, value);
    }
    let in_unit = |text: &str| {
        let read = viewmill_change::interval_in_unit(text, unit.trim_end_matches('s'))?;
        ScalarValue::try_from_array(&read, 0).map(Typed::literal).map_err(from_datafusion)
    };
    match value.given().text() {
        Some(text) => in_unit(text),
        None => operators::arithmetic(binder, "*", "__multiply", in_unit("1")?, value),
    }
}

/// `CAST(value AS to)`.
pub(super) fn cast_to(binder: &mut Binder, value: Typed, to: &DataType) -> Result<Typed> {
    check_castable(&value, to)?;
    Ok(Typed::new(converted(binder, value, to)?, to.clone()))
}

fn check_castable(value: &Typed, to: &DataType) -> Result<()> {
    if value.is_untyped() || viewmill_change::can_cast(&value.data_type, to) {
        return Ok(());
    }
    Err(Code::CannotCast.error(format!(
        "{} cannot be cast to {}",
        value.type_name(),
        types::name(to)
    )))
}

pub(super) fn type_of(binder: &Binder, written: &ast::DataType) -> Result<DataType> {
    crate::types::resolved(&crate::types::from_sql(written)?, binder.relations)
}

/// A cast as it is written. With `or_null`, a value that does not fit gives NULL.
pub(super) fn cast(
    binder: &mut Binder,
    value: &ast::Expr,
    written: &ast::DataType,
    or_null: bool,
) -> Result<Typed> {
    if !or_null && let Some(cast) = guises::cast(binder, value, written)? {
        return Ok(cast);
    }
    let mut to = type_of(binder, written)?;
    let value = match (value, &to) {
        // Each element is cast by itself, so they need no type in common.
        (ast::Expr::Array(array), DataType::List(item))
            if !or_null
                && !array.elem.is_empty()
                && !array.elem.iter().any(|item| matches!(item, ast::Expr::Array(_))) =>
        {
            let mut items = Vec::new();
            for element in expressions(binder, &array.elem)? {
                items.push(cast_to(binder, element, item.data_type())?);
            }
            calls::function(binder, "make_array", items)?
        }
        _ => expression(binder, value)?,
    };
    // The brackets of an array's type say nothing of its depth, which is the value's own.
    if matches!(to, DataType::List(_)) {
        for _ in depth_of(&to)..written_depth(&value) {
            to = types::list(to);
        }
    }
    // A DECIMAL with no size does not round a value that has more places than the usual.
    if let ast::DataType::Numeric(ExactNumberInfo::None)
    | ast::DataType::Decimal(ExactNumberInfo::None) = written
    {
        let own = if value.given().text().is_some() {
            literal_type(&value.given(), &to)
        } else {
            value.data_type.clone()
        };
        if let (DataType::Decimal128(_, own), DataType::Decimal128(_, usual)) = (own, &mut to) {
            *usual = own.max(*usual);
        }
    }
    let cast = if or_null {
        check_castable(&value, &to)?;
        let is_text = value.given().text().is_some() || value.expr.as_literal().is_none();
        let value = if is_text { settled(binder, value)? } else { value };
        Typed::new(try_cast(binder, value.expr, &value.data_type, &to), to)
    } else {
        cast_to(binder, value, &to)?
    };
    if let Some(digits) = crate::types::second_digits(written) {
        refuse(&[(cast.data_type.is_nested(), "an array of times with a precision")])?;
        return calls::function(
            binder,
            "__round_time",
            vec![cast, Typed::literal(i64::from(digits))],
        );
    }
    let is_one_char = matches!(written, ast::DataType::Char(None) | ast::DataType::Character(None));
    match crate::types::max_chars(written).or(is_one_char.then_some(1)) {
        Some(length) => calls::function(binder, "left", vec![cast, Typed::literal(length as i64)]),
        None => Ok(cast),
    }
}

/// How many arrays a value of this type has inside each other.
fn depth_of(data_type: &DataType) -> usize {
    if let DataType::List(item) = data_type { 1 + depth_of(item.data_type()) } else { 0 }
}

/// Likewise for a value, which may be the text of an array.
fn written_depth(value: &Typed) -> usize {
    /// PostgreSQL's limit.
    const MAX_DEPTH: usize = 6;
    match value.given().text() {
        Some(text) => text
            .chars()
            .filter(|c| !c.is_whitespace())
            .take(MAX_DEPTH)
            .take_while(|c| *c == '{')
            .count(),
        None => depth_of(&value.data_type),
    }
}

/// `ARRAY[...]`. One that holds only NULLs, or nothing, takes its type from what it meets.
pub(super) fn array(binder: &mut Binder, items: Vec<Typed>) -> Result<Typed> {
    if items.iter().all(|item| item.expr == lit(ScalarValue::Null)) {
        let item = Arc::new(Field::new_list_field(DataType::Null, true));
        let nulls = Arc::new(NullArray::new(items.len()));
        let list = ListArray::new(item, OffsetBuffer::from_lengths([nulls.len()]), nulls, None);
        return Ok(Typed::literal(ScalarValue::List(Arc::new(list))));
    }
    let element = shared_type(&items, "ARRAY")?;
    let items = all_converted(binder, items, &element)?;
    calls::function(
        binder,
        "make_array",
        items.into_iter().map(|item| Typed::new(item, element.clone())).collect(),
    )
}

/// A struct of these fields. One that is only NULL takes its type from what the struct meets.
pub(super) fn make_struct(binder: &mut Binder, fields: Vec<(String, Typed)>) -> Result<Typed> {
    refuse(&[(fields.is_empty(), "a row with no fields")])?;
    let mut values = Vec::<(String, Expr, DataType)>::new();
    for (name, value) in fields {
        let value =
            if value.expr == lit(ScalarValue::Null) { value } else { settled(binder, value)? };
        values.push((name, value.expr, value.data_type));
    }
    let (expr, data_type) = algebra::make_struct(values);
    Ok(Typed::new(expr, data_type))
}

/// A row, whose fields are named after their positions.
pub(super) fn row(binder: &mut Binder, values: Vec<Typed>) -> Result<Typed> {
    let named =
        values.into_iter().enumerate().map(|(position, value)| (format!("c{position}"), value));
    make_struct(binder, named.collect())
}

/// `STRUCT(a, 1 AS b)`, or `STRUCT<a INT>(1)` if there are `declared` fields.
pub(super) fn written_struct(
    binder: &mut Binder,
    values: &[ast::Expr],
    declared: &[ast::StructField],
) -> Result<Typed> {
    let mut fields = Vec::new();
    for (position, value) in values.iter().enumerate() {
        let (name, value) = match value {
            ast::Expr::Named { expr, name } => (Some(name), expr.as_ref()),
            ast::Expr::Identifier(name) => (Some(name), value),
            ast::Expr::CompoundIdentifier(parts) => (parts.last(), value),
            _ => (None, value),
        };
        let name = name.filter(|_| declared.is_empty()).map_or(format!("c{position}"), folded);
        fields.push((name, expression(binder, value)?));
    }
    let made = make_struct(binder, fields)?;
    if declared.is_empty() {
        return Ok(made);
    }
    let written = ast::DataType::Struct(declared.to_vec(), ast::StructBracketKind::AngleBrackets);
    cast_to(binder, made, &type_of(binder, &written)?)
}
