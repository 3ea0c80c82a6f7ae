//! Changes the case of letters. As in PostgreSQL, a character always becomes one character, whatever
//! stands beside it: `ß` has no capital, and `Σ` is `σ` at the end of a word too.

use std::sync::LazyLock;

use regex::Regex;
use viewmill_change::Result;

use super::columns::{Writer, write1};
use crate::catalog::function::{Function, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("lower", &[Text], Text, |call| write1(call, lower))
        .never_fails()
        .doc("The text in small letters."),
    Function::new("upper", &[Text], Text, |call| write1(call, upper))
        .never_fails()
        .doc("The text in capitals."),
    Function::new("initcap", &[Text], Text, |call| write1(call, initcap))
        .never_fails()
        .doc("The text with a capital at the start of each word, and small letters elsewhere."),
];

pub(super) fn to_lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

pub(super) fn to_upper(c: char) -> char {
    let mut capitals = c.to_uppercase();
    if capitals.len() == 1 {
        return capitals.next().unwrap_or(c);
    }
    // Of the letters whose capital is several characters, only these Greek ones have a single too.
    let distance = match u32::from(c) {
        0x1F80..=0x1F87 | 0x1F90..=0x1F97 | 0x1FA0..=0x1FA7 => 8,
        0x1FB3 | 0x1FC3 | 0x1FF3 => 9,
        _ => 0,
    };
    char::from_u32(u32::from(c) + distance).unwrap_or(c)
}

fn lower(text: &str, out: &mut Writer) -> Result<()> {
    if !text.is_ascii() {
        return text.chars().try_for_each(|c| out.push_char(to_lower(c)));
    }
    out.push(text)?;
    out.current().make_ascii_lowercase();
    Ok(())
}

fn upper(text: &str, out: &mut Writer) -> Result<()> {
    if !text.is_ascii() {
        return text.chars().try_for_each(|c| out.push_char(to_upper(c)));
    }
    out.push(text)?;
    out.current().make_ascii_uppercase();
    Ok(())
}

fn initcap(text: &str, out: &mut Writer) -> Result<()> {
    let mut is_in_word = false;
    for c in text.chars() {
        out.push_char(if is_in_word { to_lower(c) } else { to_upper(c) })?;
        is_in_word = c.is_alphabetic() || is_digit(c);
    }
    Ok(())
}

/// Says whether it is a decimal digit of any script, which `²` and `½` are not.
fn is_digit(c: char) -> bool {
    static DIGIT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\p{Nd}").expect("the pattern is valid"));
    c.is_ascii_digit() || (c.is_numeric() && DIGIT.is_match(c.encode_utf8(&mut [0; 4])))
}
