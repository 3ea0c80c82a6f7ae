//! Arithmetic on JSON's numbers, with the digits that PostgreSQL's `numeric` gives.

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive, Zero};
use viewmill_change::json::{Json, Writer};
use viewmill_change::{Code, Result};

/// `digits` with a point before the last `scale` of them.
pub(super) struct Exact {
    digits: BigInt,
    scale: u32,
}

fn ten_to(power: u32) -> BigInt {
    BigInt::from(10).pow(power)
}

impl Exact {
    pub fn of(value: Json) -> Option<Self> {
        let text = value.as_number()?.text();
        let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len() as u32);
        Some(Self { digits: text.replace('.', "").parse().ok()?, scale })
    }

    /// Its binary form.
    pub fn json(&self) -> Result<Vec<u8>> {
        Writer::single(|out| out.parse(&format!("{}e-{}", self.digits, self.scale)))
    }

    /// Its whole part, if an index can be that.
    pub fn index(&self) -> Option<i64> {
        (&self.digits / ten_to(self.scale)).to_i32().map(i64::from)
    }

    pub fn negated(self) -> Self {
        Self { digits: -self.digits, ..self }
    }

    pub fn abs(self) -> Self {
        Self { digits: self.digits.abs(), ..self }
    }

    pub fn floor(self) -> Self {
        let one = ten_to(self.scale);
        let is_above = (&self.digits % &one).is_negative();
        Self { digits: self.digits / one - i32::from(is_above), scale: 0 }
    }

    fn at_scale(&self, scale: u32) -> BigInt {
        &self.digits * ten_to(scale - self.scale)
    }

    pub fn apply(&self, symbol: char, other: &Self) -> Result<Self> {
        if matches!(symbol, '/' | '%') && other.digits.is_zero() {
            return Err(Code::BadJsonItem.error("division by zero"));
        }
        let scale = self.scale.max(other.scale);
        let digits = match symbol {
            '+' => self.at_scale(scale) + other.at_scale(scale),
            '-' => self.at_scale(scale) - other.at_scale(scale),
            '%' => self.at_scale(scale) % other.at_scale(scale),
            '*' => {
                return Ok(Self {
                    digits: &self.digits * &other.digits,
                    scale: self.scale + other.scale,
                });
            }
            _ => return Ok(self.quotient(other)),
        };
        Ok(Self { digits, scale })
    }

    /// In base 10,000, the power of its first digit and that digit.
    fn leading(&self) -> (i64, BigInt) {
        if self.digits.is_zero() {
            return (0, BigInt::ZERO);
        }
        let scale = self.scale.next_multiple_of(4);
        let digits = self.at_scale(scale).abs();
        let later = (digits.to_string().len() as u32 - 1) / 4;
        (i64::from(later) - i64::from(scale / 4), digits / ten_to(4 * later))
    }

    /// It has about 16 significant digits, and no fewer places than either operand.
    fn quotient(&self, divisor: &Self) -> Self {
        let (own_power, own_first) = self.leading();
        let (power, first) = divisor.leading();
        let power = own_power - power - i64::from(own_first <= first);
        let scale = (16 - 4 * power).max(self.scale.max(divisor.scale).into()).min(1000) as u32;
        let doubled = 2 * &self.digits * ten_to(scale + divisor.scale)
            / (&divisor.digits * ten_to(self.scale));
        let doubled: BigInt = doubled;
        Self { digits: (&doubled + doubled.signum()) / 2, scale }
    }
}
