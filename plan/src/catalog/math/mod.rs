//! The functions of numbers. Each fails where PostgreSQL's does, and a NaN that one gives is always
//! the positive one, which sorts above all numbers.

mod angles;
mod buckets;
mod doubles;
mod exact;
mod rounding;
mod series;

use std::f64::consts::PI;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use viewmill_change::{Result, types};

use self::doubles::{each_double, each_plain_double};
use self::rounding::Rounding::{Ceiling, Floor, Nearest, Truncate};
use super::arguments::Arguments;
use super::function::{Function, Given, Kind::*, Typing};

pub(super) static SECTIONS: &[(&str, &[Function])] = &[
    ("Rounding", ROUNDING),
    ("Mathematics", MATHEMATICS),
    ("Trigonometry", TRIGONOMETRY),
    ("Series of numbers", SERIES),
];

/// The entry for a function of one DOUBLE that can fail.
macro_rules! checked {
    ($name:literal, $function:expr) => {
        Function::new($name, &[Float8], Float8, |call| each_double(call, $function))
    };
}

/// The entry for a function that has a value for every DOUBLE.
macro_rules! plain {
    ($name:literal, $function:expr) => {
        Function::new($name, &[Float8], Float8, |call| each_plain_double(call, $function))
            .never_fails()
    };
}

/// The entry that rounds a decimal, to a whole number or to the places of a second argument.
macro_rules! decimal {
    ($name:literal, $takes:expr, $rounding:expr) => {
        Function::new($name, $takes, Decimal, |call| $rounding.decimals(call))
            .returning(rounding::decimal_type)
    };
}

/// The entry that rounds an integer to the places of a second argument.
macro_rules! integer {
    ($name:literal, $kind:ident, $native:ty, $rounding:expr) => {
        Function::new($name, &[$kind, Int8], $kind, |call| $rounding.integers::<$native>(call))
    };
}

static ROUNDING: &[Function] = &[
    plain!("ceil", f64::ceil).also(&["ceiling"]).doc("The least whole number that is not below it."),
    decimal!("ceil", &[Decimal], Ceiling).never_fails(),
    plain!("floor", f64::floor).doc("The greatest whole number that is not above it."),
    decimal!("floor", &[Decimal], Floor).never_fails(),
    plain!("round", f64::round_ties_even).doc(
        "The nearest number with that many decimal places, by default none; negative places round to tens, hundreds and so on. \
         A half goes away from zero, except that `round(double)` takes it to the even number.",
    ),
    decimal!("round", &[Decimal], Nearest).never_fails(),
    Function::new("round", &[Int2], Int2, unchanged).never_fails(),
    Function::new("round", &[Int4], Int4, unchanged).never_fails(),
    Function::new("round", &[Int8], Int8, unchanged).never_fails(),
    decimal!("round", &[Decimal, Int8], Nearest),
    Function::new("round", &[Float8, Int8], Float8, |call| call.map2(rounding::round_double)),
    integer!("round", Int2, i16, Nearest),
    integer!("round", Int4, i32, Nearest),
    integer!("round", Int8, i64, Nearest),
    plain!("trunc", f64::trunc)
        .doc("The number without its digits past that many decimal places, by default none."),
    decimal!("trunc", &[Decimal], Truncate).never_fails(),
    Function::new("trunc", &[Int2], Int2, unchanged).never_fails(),
    Function::new("trunc", &[Int4], Int4, unchanged).never_fails(),
    Function::new("trunc", &[Int8], Int8, unchanged).never_fails(),
    decimal!("trunc", &[Decimal, Int8], Truncate),
    Function::new("trunc", &[Float8, Int8], Float8, |call| call.map2(rounding::trunc_double)),
    integer!("trunc", Int2, i16, Truncate),
    integer!("trunc", Int4, i32, Truncate),
    integer!("trunc", Int8, i64, Truncate),
    Function::new("width_bucket", &[Float8, Float8, Float8, Int8], Int4, buckets::of_doubles).doc(
        "The value's bucket, among that many of equal width from one bound to the other. It is 0 before the first, and one more than their count after the last.",
    ),
    Function::new("width_bucket", &[Decimal, Decimal, Decimal, Int8], Int4, buckets::of_decimals),
];

static MATHEMATICS: &[Function] = &[
    plain!("abs", f64::abs).doc("The number without its sign."),
    Function::new("abs", &[Float4], Float4, |call| call.map1(|x: f32| Ok(x.abs()))).never_fails(),
    Function::new("abs", &[Int2], Int2, exact::abs::<i16>),
    Function::new("abs", &[Int4], Int4, exact::abs::<i32>),
    Function::new("abs", &[Int8], Int8, exact::abs::<i64>),
    Function::new("abs", &[Decimal], Decimal, exact::abs::<i128>).never_fails(),
    plain!("sign", doubles::sign).doc("-1, 0 or 1, as the number is negative, zero or positive."),
    Function::new("sign", &[Decimal], Decimal, |call| call.map1(|x: i128| Ok(x.signum())))
        .returning(|_| DataType::Decimal128(1, 0))
        .never_fails(),
    checked!("sqrt", doubles::sqrt).doc("The square root."),
    plain!("cbrt", f64::cbrt).doc("The cube root."),
    checked!("exp", doubles::exp).doc("The number e to that power."),
    checked!("ln", doubles::ln).doc("The natural logarithm."),
    checked!("log", doubles::log10)
        .doc("The logarithm to base 10, or that of the second argument to the base of the first."),
    Function::new("log", &[Float8, Float8], Float8, |call| call.map2(doubles::log)),
    checked!("log10", doubles::log10).doc("The logarithm to base 10."),
    Function::new("power", &[Float8, Float8], Float8, |call| call.map2(doubles::power))
        .also(&["pow"])
        .doc("The first number to the power of the second; also written `a ^ b`."),
    Function::new("gcd", &[Int4, Int4], Int4, exact::gcd_of_integers::<i32>)
        .doc("The greatest common divisor."),
    Function::new("gcd", &[Int8, Int8], Int8, exact::gcd_of_integers::<i64>),
    Function::new("gcd", &[Decimal, Decimal], Decimal, exact::gcd_of_decimals)
        .returning(exact::aligned_type),
    Function::new("lcm", &[Int4, Int4], Int4, exact::lcm_of_integers::<i32>)
        .doc("The least common multiple."),
    Function::new("lcm", &[Int8, Int8], Int8, exact::lcm_of_integers::<i64>),
    Function::new("lcm", &[Decimal, Decimal], Decimal, exact::lcm_of_decimals)
        .returning(exact::aligned_type),
    Function::new("factorial", &[Int8], Decimal, |call| call.map1(exact::factorial))
        .returning(|_| DataType::Decimal128(types::MAX_DIGITS, 0))
        .doc("The product of the numbers from 1 to this one, which may be at most 33."),
    Function::new("random", &[], Float8, |call| call.each(|_| Ok(Some(rand::random::<f64>()))))
        .also(&["rand"])
        .volatile()
        .never_fails()
        .doc("A random number that is at least 0 and below 1."),
    Function::ruled("num_nulls", ("any, ...", "integer"), any_values, |call| count(call, true))
        .takes_nulls()
        .never_fails()
        .doc("How many of the arguments are NULL."),
    Function::ruled("num_nonnulls", ("any, ...", "integer"), any_values, |call| count(call, false))
        .takes_nulls()
        .never_fails()
        .doc("How many of the arguments are not NULL."),
];

static TRIGONOMETRY: &[Function] = &[
    Function::new("pi", &[], Float8, |call| call.each(|_| Ok(Some(PI))))
        .never_fails()
        .doc("The number π."),
    checked!("degrees", angles::degrees).doc("An angle in radians, as degrees."),
    checked!("radians", angles::radians).doc("An angle in degrees, as radians."),
    checked!("sin", |x| Ok(angles::finite(x)?.sin())).doc("The sine of an angle in radians."),
    checked!("cos", |x| Ok(angles::finite(x)?.cos())).doc("The cosine of an angle in radians."),
    checked!("tan", |x| Ok(angles::finite(x)?.tan())).doc("The tangent of an angle in radians."),
    checked!("cot", |x| Ok(1.0 / angles::finite(x)?.tan()))
        .doc("The cotangent of an angle in radians."),
    checked!("sind", angles::sind).doc("The sine of an angle in degrees."),
    checked!("cosd", angles::cosd).doc("The cosine of an angle in degrees."),
    checked!("tand", angles::tand).doc("The tangent of an angle in degrees."),
    checked!("cotd", angles::cotd).doc("The cotangent of an angle in degrees."),
    checked!("asin", |x| Ok(angles::within_one(x)?.asin())).doc("The inverse sine, in radians."),
    checked!("acos", |x| Ok(angles::within_one(x)?.acos())).doc("The inverse cosine, in radians."),
    plain!("atan", f64::atan).doc("The inverse tangent, in radians."),
    Function::new("atan2", &[Float8, Float8], Float8, |call| call.map2(angles::atan2))
        .never_fails()
        .doc("The angle of the point whose y and x these are, in radians."),
    checked!("asind", angles::asind).doc("The inverse sine, in degrees."),
    checked!("acosd", angles::acosd).doc("The inverse cosine, in degrees."),
    plain!("atand", |x| angles::as_degrees(x.atan())).doc("The inverse tangent, in degrees."),
    Function::new("atan2d", &[Float8, Float8], Float8, |call| call.map2(angles::atan2d))
        .never_fails()
        .doc("The angle of the point whose y and x these are, in degrees."),
    plain!("sinh", f64::sinh).doc("The hyperbolic sine."),
    plain!("cosh", f64::cosh).doc("The hyperbolic cosine."),
    plain!("tanh", f64::tanh).doc("The hyperbolic tangent."),
    plain!("asinh", angles::asinh).doc("The inverse hyperbolic sine."),
    checked!("acosh", angles::acosh).doc("The inverse hyperbolic cosine."),
    checked!("atanh", angles::atanh).doc("The inverse hyperbolic tangent."),
];

static SERIES: &[Function] = &[
    Function::new("generate_series", &[Int4, Int4], Int4, series::through::<i32>)
        .returning(series::list_type)
        .rows()
        .doc("The numbers from the first through the second, in steps of the third or of 1. With one argument, they start at 0."),
    Function::new("generate_series", &[Int4, Int4, Int4], Int4, series::through::<i32>)
        .returning(series::list_type)
        .rows(),
    Function::new("generate_series", &[Int8], Int8, series::through::<i64>)
        .returning(series::list_type)
        .rows(),
    Function::new("generate_series", &[Int8, Int8], Int8, series::through::<i64>)
        .returning(series::list_type)
        .rows(),
    Function::new("generate_series", &[Int8, Int8, Int8], Int8, series::through::<i64>)
        .returning(series::list_type)
        .rows(),
    Function::new("generate_series", &[Decimal, Decimal], Decimal, series::of_decimals)
        .returning(series::decimal_list_type)
        .rows(),
    Function::new("generate_series", &[Decimal, Decimal, Decimal], Decimal, series::of_decimals)
        .returning(series::decimal_list_type)
        .rows(),
    Function::new("range", &[Int8], Array, series::before).returning(series::list_type).doc(
        "An array of the numbers from the first to just before the second, in steps of the third or of 1. With one argument, they start at 0.",
    ),
    Function::new("range", &[Int8, Int8], Array, series::before).returning(series::list_type),
    Function::new("range", &[Int8, Int8, Int8], Array, series::before).returning(series::list_type),
];

fn unchanged(call: &Arguments) -> Result<ArrayRef> {
    call.array(0)
}

fn any_values(given: &[Given]) -> Option<Typing> {
    let takes = given.iter().map(|value| types::canonical(&value.data_type)).collect();
    (!given.is_empty()).then_some(Typing { takes, returns: DataType::Int32 })
}

/// Counts the arguments that are NULL, or those that are not.
fn count(call: &Arguments, nulls: bool) -> Result<ArrayRef> {
    call.each(|row| {
        let mut count = 0_i32;
        for values in call.values {
            let at = if values.len() == 1 { 0 } else { row };
            count += i32::from(values.is_null(at) == nulls);
        }
        Ok(Some(count))
    })
}
