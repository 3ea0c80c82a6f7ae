//! Sums with no rounding, so that a retraction undoes an insertion to the last bit.
//!
//! A sum is an integer times a power of two. The integer is an `i128` until that would lose a bit,
//! and returns to one once it fits again.

use num_bigint::{BigInt, Sign};
use num_traits::{ToPrimitive, Zero};
use serde::{Deserialize, Serialize};

/// The number `mantissa * 2^exponent`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "(Vec<u8>, i32)", into = "(Vec<u8>, i32)")]
pub(super) struct Exact {
    /// Zero while `wide` is in use.
    narrow: i128,
    wide: Option<Box<BigInt>>,
    exponent: i32,
}

/// A finite float as an odd integer, or zero, and a power of two.
pub(super) fn split(value: f64) -> (i64, i32) {
    let (mantissa, exponent, sign) = num_traits::Float::integer_decode(value);
    if mantissa == 0 {
        return (0, 0);
    }
    let zeros = mantissa.trailing_zeros();
    ((mantissa >> zeros) as i64 * i64::from(sign), i32::from(exponent) + zeros as i32)
}

fn shifted(value: i128, bits: i32) -> Option<i128> {
    ((bits as u32) < value.unsigned_abs().leading_zeros()).then(|| value << bits)
}

impl Exact {
    /// Adds `a * b * 2^exponent`.
    #[inline(always)]
    pub fn add_product(&mut self, a: i128, b: i64, exponent: i32) {
        match self.narrow.checked_add(a) {
            Some(sum) if b == 1 && exponent == self.exponent && self.wide.is_none() => {
                self.narrow = sum
            }
            _ => self.add_any_product(a, b, exponent),
        }
    }

    fn add_any_product(&mut self, a: i128, b: i64, exponent: i32) {
        let product = match i64::try_from(a) {
            Ok(a) => Some(i128::from(a) * i128::from(b)),
            Err(_) => a.checked_mul(b.into()),
        };
        if product.and_then(|product| self.add_narrow(product, exponent)).is_none() {
            self.add_wide(BigInt::from(a) * b, exponent);
        }
    }

    #[inline]
    fn add_narrow(&mut self, value: i128, exponent: i32) -> Option<()> {
        if value == 0 {
            return Some(());
        }
        if self.wide.is_some() {
            return None;
        }
        (self.narrow, self.exponent) = match exponent - self.exponent {
            0 => (self.narrow.checked_add(value)?, exponent),
            _ if self.narrow == 0 => (value, exponent),
            bits @ 1.. => (self.narrow.checked_add(shifted(value, bits)?)?, self.exponent),
            bits => (shifted(self.narrow, -bits)?.checked_add(value)?, exponent),
        };
        Some(())
    }

    /// Adds `value * 2^exponent`.
    pub fn add_wide(&mut self, value: BigInt, exponent: i32) {
        const NARROW_BITS: u64 = 100;
        let mut sum = self.wide.take().unwrap_or_else(|| Box::new(self.narrow.into()));
        if exponent < self.exponent {
            *sum <<= self.exponent - exponent;
            self.exponent = exponent;
        }
        *sum += value << (exponent - self.exponent);
        let zeros = sum.trailing_zeros().unwrap_or(0);
        if sum.bits() - zeros <= NARROW_BITS {
            self.narrow = (*sum >> zeros).to_i128().expect("it has few enough bits");
            self.exponent += zeros as i32;
        } else {
            (self.narrow, self.wide) = (0, Some(sum));
        }
    }

    pub fn merge(&mut self, other: Exact) {
        match other.wide {
            Some(wide) => self.add_wide(*wide, other.exponent),
            None => self.add_product(other.narrow, 1, other.exponent),
        }
    }

    pub fn is_zero(&self) -> bool {
        self.narrow == 0 && self.wide.is_none()
    }

    pub fn value(&self) -> Dyadic {
        Dyadic(self.wide.as_deref().cloned().unwrap_or_else(|| self.narrow.into()), self.exponent)
    }

    /// A sum of integers, if it fits.
    pub fn to_i128(&self) -> Option<i128> {
        match &self.wide {
            None if self.narrow == 0 => Some(0),
            None => shifted(self.narrow, self.exponent),
            Some(wide) => (wide.as_ref() << self.exponent).to_i128(),
        }
    }

    /// The float nearest to this sum over `count`, which is positive.
    pub fn over(&self, count: i64) -> f64 {
        match &self.wide {
            None => narrow_ratio(self.narrow, count, self.exponent),
            Some(wide) => wide_ratio(wide, &count.into(), self.exponent),
        }
    }
}

/// An integer times a power of two, for the arithmetic that turns sums into a result.
pub(super) struct Dyadic(pub BigInt, pub i32);

impl Dyadic {
    pub fn whole(value: impl Into<BigInt>) -> Self {
        Self(value.into(), 0)
    }

    pub fn times(&self, other: &Self) -> Self {
        Self(&self.0 * &other.0, self.1 + other.1)
    }

    pub fn minus(&self, other: &Self) -> Self {
        let exponent = self.1.min(other.1);
        Self((&self.0 << (self.1 - exponent)) - (&other.0 << (other.1 - exponent)), exponent)
    }

    pub fn is_negative(&self) -> bool {
        self.0.sign() == Sign::Minus
    }

    /// The float nearest to the quotient by a number that is not negative, unless that is zero.
    pub fn over(&self, other: &Self) -> Option<f64> {
        (!other.0.is_zero()).then(|| wide_ratio(&self.0, &other.0, self.1 - other.1))
    }
}

/// The float nearest to `numerator / denominator * 2^exponent`.
pub(super) fn narrow_ratio(numerator: i128, denominator: i64, exponent: i32) -> f64 {
    let size = numerator.unsigned_abs();
    if size == 0 {
        return 0.0;
    }
    let (spare, denominator) = (size.leading_zeros(), denominator as u128);
    let (quotient, rest) = match denominator {
        1 => (size << spare, 0),
        _ => ((size << spare) / denominator, (size << spare) % denominator),
    };
    rounded(numerator < 0, quotient | u128::from(rest != 0), exponent - spare as i32)
}

/// As [`narrow_ratio`], for integers of any size.
fn wide_ratio(numerator: &BigInt, denominator: &BigInt, exponent: i32) -> f64 {
    if numerator.is_zero() {
        return 0.0;
    }
    let bits = 70 + denominator.bits() as i32 - numerator.bits() as i32;
    let top = numerator.magnitude() << bits.max(0);
    let bottom = denominator.magnitude() << (-bits).max(0);
    let quotient = (&top / &bottom).to_u128().expect("it was scaled to about 70 bits");
    let inexact = u128::from(!(top % bottom).is_zero());
    rounded(numerator.sign() == Sign::Minus, quotient | inexact, exponent - bits)
}

/// Rounds `size * 2^exponent` half to even. `size` has over 54 bits, the last of which is set if
/// anything was cut off below it.
fn rounded(negative: bool, size: u128, exponent: i32) -> f64 {
    const LEAST_EXPONENT: i32 = -1074;
    let cut = (75 - size.leading_zeros() as i32).max(LEAST_EXPONENT - exponent);
    let kept = size.checked_shr(cut as u32).unwrap_or(0) as u64;
    let half = size.checked_shr(cut as u32 - 1).unwrap_or(0) & 1 == 1;
    let above_half = (size.trailing_zeros() as i32) < cut - 1;
    let kept = kept + u64::from(half && (above_half || kept % 2 == 1));
    // Adding the mantissa to the exponent's field carries its leading bit, and any round-up.
    let field = (exponent + cut - LEAST_EXPONENT).min(2047) as u64;
    let float = f64::from_bits(((field << 52) + kept).min(f64::INFINITY.to_bits()));
    if negative { -float } else { float }
}

impl From<Exact> for (Vec<u8>, i32) {
    fn from(sum: Exact) -> Self {
        let Dyadic(mantissa, exponent) = sum.value();
        (mantissa.to_signed_bytes_le(), exponent)
    }
}

impl From<(Vec<u8>, i32)> for Exact {
    fn from((mantissa, exponent): (Vec<u8>, i32)) -> Self {
        let mut sum = Exact::default();
        sum.add_wide(BigInt::from_signed_bytes_le(&mantissa), exponent);
        sum
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn sum(values: &[(f64, i64)]) -> Exact {
        let mut sum = Exact::default();
        for &(value, diff) in values {
            let (mantissa, exponent) = split(value);
            sum.add_product(mantissa.into(), diff, exponent);
        }
        sum
    }

    /// The processor's own `+` and `/` are each exact and rounded once.
    #[test]
    fn rounds_as_the_hardware_does() {
        let mut random = StdRng::seed_from_u64(1);
        for round in 0..20_000 {
            let keep = if round % 4 == 0 { !(0x7f8 << 52) } else { u64::MAX };
            let a = f64::from_bits(random.random::<u64>() & keep);
            let b = a * random.random_range(-2.0..2.0) * 2f64.powi(random.random_range(-90..5));
            let noise = f64::from_bits(random.random());
            let count = random.random_range(1..1000);
            if !(a + b + noise).is_nan() && b.is_finite() && noise.is_finite() {
                assert_eq!(sum(&[(a, 1), (noise, 3), (b, 1), (noise, -3)]).over(1), a + b);
                assert_eq!(sum(&[(a, 1)]).over(count), a / count as f64, "{a:e} / {count}");
                let Dyadic(mantissa, exponent) = sum(&[(a, 1)]).value();
                assert_eq!(wide_ratio(&mantissa, &count.into(), exponent), a / count as f64);
            }
        }
        assert_eq!(sum(&[(f64::MAX, 2)]).over(1), f64::INFINITY);
        assert_eq!(sum(&[(f64::MAX, 2)]).over(2), f64::MAX);
    }
}
