//! JSON's numbers, which keep all their digits.

use super::tag;
use crate::{Code, Result};

/// The most digits on either side of the point, once an exponent is written out.
const MAX_PLACES: i64 = 2000;
/// What is added to an exponent, so that it has no sign.
const BIAS: i64 = 1 << 15;

/// A number is `0.DIGITS` times a power of ten. After its tag come two bytes of that exponent, the
/// digits with no zeros at either end, and a zero; all of these are inverted if it is negative. Zero
/// has none of them. The last two bytes count the zeros that end its fraction, as in `1.50`.
#[derive(Clone, Copy)]
pub struct Number<'a>(pub(super) &'a [u8]);

impl<'a> Number<'a> {
    /// All its bytes but for the count of the last zeros.
    pub(super) fn significant_bytes(self) -> &'a [u8] {
        &self.0[..self.0.len() - 2]
    }

    /// Appends its digits, with no exponent.
    pub fn write(self, out: &mut String) {
        let (bytes, zeros) = self.0.split_last_chunk().expect("a number has its count of zeros");
        let zeros = usize::from(u16::from_be_bytes(*zeros));
        let push_zeros =
            |count: usize, out: &mut String| out.extend(std::iter::repeat_n('0', count));
        let (exponent, digits, mask) = match bytes {
            [sign, high, low, digits @ .., _] => {
                let mask = if *sign == tag::NEGATIVE { u8::MAX } else { 0 };
                (i64::from(u16::from_be_bytes([high ^ mask, low ^ mask])) - BIAS, digits, mask)
            }
            _ => (0, &[][..], 0),
        };
        let (whole, fraction) = digits.split_at(digits.len().min(exponent.max(0) as usize));
        let letter = |digit: &u8| char::from(digit ^ mask);
        if mask != 0 {
            out.push('-');
        }
        out.extend(whole.iter().map(letter));
        push_zeros(exponent.max(1) as usize - whole.len(), out);
        if fraction.len() + zeros > 0 {
            out.push('.');
            push_zeros(exponent.min(0).unsigned_abs() as usize, out);
            out.extend(fraction.iter().map(letter));
            push_zeros(zeros, out);
        }
    }

    pub fn text(self) -> String {
        let mut text = String::new();
        self.write(&mut text);
        text
    }
}

/// A number as it is written.
pub(super) struct Written<'a> {
    pub is_negative: bool,
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent: i64,
}

impl Written<'_> {
    /// Appends its binary form.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        let is_significant = |digit: &u8| *digit != b'0';
        let scale = (self.fraction.len() as i64 - self.exponent).max(0);
        let mut exponent = self.whole.len() as i64 + self.exponent;
        let (mut whole, mut fraction) = (self.whole, self.fraction);
        let leading = whole.iter().chain(fraction).position(is_significant);
        if let Some(leading) = leading {
            exponent -= leading as i64;
            fraction = &fraction[leading.saturating_sub(whole.len())..];
            whole = &whole[leading.min(whole.len())..];
        }
        if scale > MAX_PLACES || leading.is_some() && exponent > MAX_PLACES {
            let message = format!(
                "a number in JSON may have at most {MAX_PLACES} digits on either side of its point"
            );
            return Err(Code::Overflow.error(message));
        }
        if leading.is_none() {
            out.push(tag::ZERO);
            out.extend((scale as u16).to_be_bytes());
            return Ok(());
        }
        match fraction.iter().rposition(is_significant) {
            Some(last) => fraction = &fraction[..=last],
            None => {
                fraction = &[];
                whole = &whole[..whole.iter().rposition(is_significant).map_or(0, |last| last + 1)];
            }
        }
        out.push(if self.is_negative { tag::NEGATIVE } else { tag::POSITIVE });
        let start = out.len();
        out.extend(((exponent + BIAS) as u16).to_be_bytes());
        out.extend_from_slice(whole);
        out.extend_from_slice(fraction);
        out.push(0);
        if self.is_negative {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
        let needed = ((whole.len() + fraction.len()) as i64 - exponent).max(0);
        out.extend(((scale - needed) as u16).to_be_bytes());
        Ok(())
    }
}

/// Appends the binary form of the commonest kind of number: a few `digits`, of which the first is not zero.
#[inline]
pub(super) fn encode_natural(digits: &[u8], out: &mut Vec<u8>) {
    let [high, low] = ((digits.len() as i64 + BIAS) as u16).to_be_bytes();
    let zeros = digits.iter().rev().take_while(|digit| **digit == b'0').count();
    out.extend_from_slice(&[tag::POSITIVE, high, low]);
    out.extend_from_slice(&digits[..digits.len() - zeros]);
    // These are the end of its digits, and the count of the zeros that end its fraction.
    out.extend_from_slice(&[0; 3]);
}
