//! Floats as PostgreSQL writes them. Arrow finds the shortest digits that read back as the same
//! float, and this file mends the two things that differ: when there is an exponent, and that digits
//! exactly halfway to the next float do not count, so that 1e23 is `9.999999999999999e+22`.

use std::fmt::Write;

/// Rewrites `text`, which is what the `Printer` gives for `value`.
pub(super) fn respell_real(value: f32, text: &mut String) {
    let size = value.abs();
    if size == 0.0 || !size.is_finite() || (1e-4..1e6).contains(&size) {
        return drop_empty_fraction(text);
    }
    let bits = size.to_bits();
    let mantissa = u64::from((bits & ((1 << 23) - 1)) | (1 << 23));
    let float = Float { size: size.into(), mantissa, exponent: (bits >> 23) as i32 - 150 };
    float.with_exponent(text, |text| text.parse::<f32>() == Ok(size));
}

/// Rewrites `text`, which is what the `Printer` gives for `value`.
pub(super) fn respell_double(value: f64, text: &mut String) {
    let size = value.abs();
    if size == 0.0 || !size.is_finite() || (1e-4..1e15).contains(&size) {
        return drop_empty_fraction(text);
    }
    let bits = size.to_bits();
    let mantissa = (bits & ((1 << 52) - 1)) | (1 << 52);
    let float = Float { size, mantissa, exponent: (bits >> 52) as i32 - 1075 };
    float.with_exponent(text, |text| text.parse::<f64>() == Ok(size));
}

fn drop_empty_fraction(text: &mut String) {
    if text.ends_with(".0") {
        text.truncate(text.len() - 2);
    }
}

/// A positive float, which is `mantissa * 2^exponent` unless it is subnormal.
struct Float {
    size: f64,
    mantissa: u64,
    exponent: i32,
}

impl Float {
    /// Rewrites `text` in the form `1.5e+07`.
    fn with_exponent(&self, text: &mut String, reads_back: impl Fn(&str) -> bool) {
        let sign = usize::from(text.starts_with('-'));
        let (mut digits, mut power) = digits_and_power(&text[sign..]);
        if self.is_halfway(digits, power) {
            for places in digits.ilog10() as usize + 1..=16 {
                let longer = format!("{:.places$e}", self.size);
                (digits, power) = digits_and_power(&longer);
                if reads_back(&longer) && !self.is_halfway(digits, power) {
                    break;
                }
            }
        }
        text.truncate(sign);
        let places = digits.ilog10() as i32;
        write!(text, "{digits}e{:+03}", power + places).expect("a string takes any text");
        if places > 0 {
            text.insert(sign + 1, '.');
        }
    }

    /// Whether `digits * 10^power` lies exactly between this float and a neighbour. Only a whole
    /// number can both do that and be shorter than the float's own digits.
    fn is_halfway(&self, digits: u64, power: i32) -> bool {
        let twos = digits.trailing_zeros();
        if !(0..=23).contains(&power) || twos as i32 + power != self.exponent - 1 {
            return false;
        }
        let odd = u128::from(digits >> twos) * 5u128.pow(power as u32);
        odd.abs_diff(u128::from(self.mantissa) * 2) == 1
    }
}

/// A positive number of at most 17 digits, as a whole number that does not end in zero and a power
/// of ten.
fn digits_and_power(text: &str) -> (u64, i32) {
    let (number, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut power = exponent.parse::<i32>().unwrap_or_default() - fraction.len() as i32;
    let mut digits = 0u64;
    for digit in whole.bytes().chain(fraction.bytes()) {
        digits = digits * 10 + u64::from(digit - b'0');
    }
    while digits >= 10 && digits.is_multiple_of(10) {
        digits /= 10;
        power += 1;
    }
    (digits, power)
}
