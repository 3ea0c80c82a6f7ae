//! The elements of an array from text: PostgreSQL's `{1,"a b",NULL}`, or `[1, "a b", null]`.
//!
//! An element that is itself an array is kept as text, to be taken apart in its turn.

use std::borrow::Cow;

use super::scanner::{is_space, trimmed};
use super::{Fault, Reading};

/// The text of an element, or None for NULL.
type Element<'a> = Option<Cow<'a, str>>;

/// `holds_arrays` says whether the elements should be arrays.
pub(super) fn elements(text: &str, holds_arrays: bool) -> Reading<Vec<Element<'_>>> {
    let text = trimmed(text);
    if !text.starts_with('[') {
        return in_braces(text, holds_arrays);
    }
    if text.ends_with(']') {
        let elements = crate::parse::elements(text).ok_or(Fault::Syntax)?;
        return Ok(elements.into_iter().map(|element| element.map(Cow::Owned)).collect());
    }
    // What is left is `[1:2]={a,b}`, which gives the first and last index.
    let (bounds, braces) = text[1..].split_once("]=").ok_or(Fault::Syntax)?;
    let (first, last) = bounds.split_once(':').unwrap_or(("1", bounds));
    if first.parse::<i64>().map_err(|_| Fault::Syntax)? != 1 {
        return Err(Fault::Unsupported("an array's indexes start at 1"));
    }
    let elements = in_braces(trimmed(braces), holds_arrays)?;
    if last.parse::<usize>() == Ok(elements.len()) { Ok(elements) } else { Err(Fault::Syntax) }
}

fn in_braces(text: &str, holds_arrays: bool) -> Reading<Vec<Element<'_>>> {
    let inside = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    let mut rest = inside.ok_or(Fault::Syntax)?;
    let mut elements = Vec::new();
    if trimmed(rest).is_empty() {
        return Ok(elements);
    }
    loop {
        let end = end_of_element(rest)?;
        elements.push(element(&rest[..end], holds_arrays)?);
        if end == rest.len() {
            return Ok(elements);
        }
        rest = &rest[end + 1..];
    }
}

/// Where the first comma is that is not quoted or in braces, or else the end of the text.
fn end_of_element(text: &str) -> Reading<usize> {
    let mut depth = 0usize;
    let mut is_quoted = false;
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => {
                bytes.next().ok_or(Fault::Syntax)?;
            }
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'{' => depth += 1,
            b'}' => depth = depth.checked_sub(1).ok_or(Fault::Syntax)?,
            b',' if depth == 0 => return Ok(at),
            _ => {}
        }
    }
    if is_quoted || depth > 0 { Err(Fault::Syntax) } else { Ok(text.len()) }
}

fn element(text: &str, is_array: bool) -> Reading<Element<'_>> {
    let bare = trimmed(text);
    if bare.is_empty() {
        return Err(Fault::Syntax);
    }
    if bare.eq_ignore_ascii_case("null") {
        return Ok(None);
    }
    if (is_array && bare.starts_with('{')) || !bare.contains(['"', '\\', '{']) {
        return Ok(Some(Cow::Borrowed(bare)));
    }
    if let Some(quoted) = bare.strip_prefix('"') {
        let inside = quoted.strip_suffix('"').ok_or(Fault::Syntax)?;
        return Ok(Some(Cow::Owned(unescaped(inside, true)?)));
    }
    // The last space may be escaped, so it cannot be trimmed beforehand.
    let start = text.bytes().take_while(|byte| is_space(*byte)).count();
    Ok(Some(Cow::Owned(unescaped(&text[start..], false)?)))
}

/// The text without its backslashes, each of which takes the next character as it is.
fn unescaped(text: &str, is_quoted: bool) -> Reading<String> {
    let mut plain = String::with_capacity(text.len());
    let mut kept = 0;
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => plain.push(letters.next().ok_or(Fault::Syntax)?),
            '"' => return Err(Fault::Syntax),
            '{' if !is_quoted => return Err(Fault::Syntax),
            _ => plain.push(letter),
        }
        if is_quoted || !u8::try_from(letter).is_ok_and(is_space) {
            kept = plain.len();
        }
    }
    plain.truncate(kept);
    Ok(plain)
}
