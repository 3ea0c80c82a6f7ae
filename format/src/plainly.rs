//! Tells at a glance that most fields of CSV have their columns' types. A column that nothing reads
//! is only looked over so, and just the fields that this cannot vouch for are decoded.

use arrow::datatypes::DataType;

use crate::TextOptions;

/// The usual spelling of a type's values.
#[derive(Clone, Copy)]
pub(crate) enum Plainly {
    /// At most so many digits before the point, with no leading zero, and so many after it.
    Number {
        whole: usize,
        places: usize,
    },
    Boolean,
    Date,
    Timestamp,
}

impl Plainly {
    /// None if the type has no such spelling, or an option may give it another meaning.
    pub fn of(data_type: &DataType, options: &TextOptions) -> Option<Self> {
        let has_pattern = options.date_format.is_some() || options.timestamp_format.is_some();
        Some(match *data_type {
            DataType::Int16 => Self::Number { whole: 4, places: 0 },
            DataType::Int32 => Self::Number { whole: 9, places: 0 },
            DataType::Int64 => Self::Number { whole: 18, places: 0 },
            DataType::Float64 if !options.decimal_comma => Self::Number { whole: 9, places: 6 },
            DataType::Decimal128(digits, scale @ 0..) if !options.decimal_comma => {
                let places = scale as usize;
                Self::Number { whole: usize::from(digits).checked_sub(places)?, places }
            }
            DataType::Boolean => Self::Boolean,
            DataType::Date32 if !has_pattern => Self::Date,
            DataType::Timestamp(_, None) if !has_pattern => Self::Timestamp,
            _ => return None,
        })
    }

    #[inline]
    pub fn fits(self, field: &[u8]) -> bool {
        match self {
            Self::Number { whole, places } => {
                let field = field.strip_prefix(b"-").unwrap_or(field);
                let count = field.iter().take_while(|byte| byte.is_ascii_digit()).count();
                (1..=whole).contains(&count)
                    && (count == 1 || field[0] != b'0')
                    && is_fraction(&field[count..], places)
            }
            Self::Boolean => matches!(field, b"true" | b"false"),
            Self::Date => field.try_into().is_ok_and(is_date),
            Self::Timestamp => {
                field.split_first_chunk().is_some_and(|(date, rest)| is_date(date) && is_time(rest))
            }
        }
    }
}

/// Whether `rest` is nothing, or a point and up to so many digits.
#[inline]
fn is_fraction(rest: &[u8], places: usize) -> bool {
    match rest {
        [] => true,
        [b'.', digits @ ..] => {
            (1..=places).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit)
        }
        _ => false,
    }
}

/// The number that two digits spell, or one above 99.
#[inline]
fn pair(tens: u8, ones: u8) -> u8 {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    if tens < 10 && ones < 10 { tens * 10 + ones } else { u8::MAX }
}

/// A leap day is left to the decoder.
#[inline]
fn is_date(&[a, b, c, d, dash, e, f, other_dash, g, h]: &[u8; 10]) -> bool {
    const DAYS: [u8; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let days = DAYS.get(usize::from(pair(e, f))).copied().unwrap_or(0);
    (10..100).contains(&pair(a, b))
        & (pair(c, d) < 100)
        & (dash == b'-')
        & (other_dash == b'-')
        & (1..=days).contains(&pair(g, h))
}

#[inline]
fn is_time(rest: &[u8]) -> bool {
    let [b' ' | b'T', a, b, b':', c, d, b':', e, f, fraction @ ..] = rest else { return false };
    (pair(*a, *b) < 24) & (pair(*c, *d) < 60) & (pair(*e, *f) < 60) && is_fraction(fraction, 6)
}
