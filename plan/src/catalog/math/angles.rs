//! Trigonometry and the hyperbolic functions. Those in degrees are exact wherever the angle and the
//! ratio are both rational, as with `sind(30)`.

use std::f64::consts::{LN_2, PI};

use viewmill_change::{Code, Result};

use super::doubles::{in_range, positive_nan};

const RADIANS_PER_DEGREE: f64 = PI / 180.0;

/// From here on, a number's square is so great that adding or taking away 1 changes nothing.
const HUGE: f64 = (1 << 28) as f64;

pub(super) fn finite(angle: f64) -> Result<f64> {
    if angle.is_infinite() {
        return Err(Code::Overflow.error("an infinite angle is out of range"));
    }
    Ok(angle)
}

pub(super) fn within_one(x: f64) -> Result<f64> {
    if x.abs() > 1.0 {
        return Err(Code::Overflow.error("the argument is out of range: it must be from -1 to 1"));
    }
    Ok(x)
}

pub(super) fn as_degrees(angle: f64) -> f64 {
    angle / RADIANS_PER_DEGREE
}

pub(super) fn degrees(angle: f64) -> Result<f64> {
    if angle == 0.0 || !angle.is_finite() { Ok(angle) } else { in_range(as_degrees(angle)) }
}

pub(super) fn radians(angle: f64) -> Result<f64> {
    if angle == 0.0 || !angle.is_finite() {
        Ok(angle)
    } else {
        in_range(angle * RADIANS_PER_DEGREE)
    }
}

pub(super) fn atan2(y: f64, x: f64) -> Result<f64> {
    Ok(positive_nan(y.atan2(x)))
}

pub(super) fn atan2d(y: f64, x: f64) -> Result<f64> {
    Ok(positive_nan(as_degrees(y.atan2(x))))
}

/// The sine and cosine of an angle in degrees. It is first mirrored, which is exact, to at most 45.
fn sine_and_cosine(angle: f64) -> Result<(f64, f64)> {
    let turned = finite(angle)?.abs() % 360.0;
    let upper = if turned > 180.0 { 360.0 - turned } else { turned };
    let acute = if upper > 90.0 { 180.0 - upper } else { upper };
    let small = if acute > 45.0 { 90.0 - acute } else { acute };
    let (mut sine, mut cosine) = (small * RADIANS_PER_DEGREE).sin_cos();
    if small == 30.0 {
        sine = 0.5;
    }
    if small == 45.0 {
        sine = cosine;
    }
    if acute > 45.0 {
        std::mem::swap(&mut sine, &mut cosine);
    }
    if upper > 90.0 {
        cosine = -cosine;
    }
    if (turned > 180.0) != angle.is_sign_negative() {
        sine = -sine;
    }
    Ok((sine, cosine))
}

pub(super) fn sind(angle: f64) -> Result<f64> {
    Ok(sine_and_cosine(angle)?.0)
}

pub(super) fn cosd(angle: f64) -> Result<f64> {
    Ok(sine_and_cosine(angle)?.1)
}

pub(super) fn tand(angle: f64) -> Result<f64> {
    let (sine, cosine) = sine_and_cosine(angle)?;
    // Adding zero drops the sign of -0.
    Ok(sine / cosine + 0.0)
}

pub(super) fn cotd(angle: f64) -> Result<f64> {
    let (sine, cosine) = sine_and_cosine(angle)?;
    Ok(cosine / sine + 0.0)
}

pub(super) fn asind(x: f64) -> Result<f64> {
    if x.abs() == 0.5 {
        return Ok(60.0 * x);
    }
    Ok(as_degrees(within_one(x)?.asin()))
}

pub(super) fn acosd(x: f64) -> Result<f64> {
    if x.abs() == 0.5 {
        return Ok(90.0 - 60.0 * x);
    }
    Ok(as_degrees(within_one(x)?.acos()))
}

pub(super) fn asinh(x: f64) -> f64 {
    if x.abs() >= HUGE { (x.abs().ln() + LN_2).copysign(x) } else { x.asinh() }
}

pub(super) fn acosh(x: f64) -> Result<f64> {
    if x < 1.0 {
        return Err(Code::Overflow.error("the argument is out of range: it must be at least 1"));
    }
    if x >= HUGE {
        return Ok(x.ln() + LN_2);
    }
    // Working from the distance to 1 keeps the digits of a result near zero.
    let above = x - 1.0;
    Ok((above + (above * (x + 1.0)).sqrt()).ln_1p())
}

pub(super) fn atanh(x: f64) -> Result<f64> {
    Ok(within_one(x)?.abs().atanh().copysign(x))
}
