//! Names in the SQL that is sent to the database. Each is quoted, so none can be read as anything else.

use std::fmt;

use serde::Deserialize;
use viewmill_change::{OptionList, Result};

/// PostgreSQL cuts a longer name short.
pub const MAX_NAME_BYTES: usize = 63;

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    /// Reads the option `table` as SQL would: `orders`, `shop.orders` or `"Shop"."Orders"`.
    pub fn take(options: &mut OptionList) -> Result<Self> {
        let text = options.required("table")?;
        let parts = parts(&text).unwrap_or_default();
        let fits = |part: &String| (1..=MAX_NAME_BYTES).contains(&part.len());
        match &parts[..] {
            [name] if fits(name) => Ok(Self { schema: "public".into(), name: name.clone() }),
            [schema, name] if fits(schema) && fits(name) => {
                Ok(Self { schema: schema.clone(), name: name.clone() })
            }
            _ => Err(OptionList::invalid(
                "table",
                &text,
                "a name such as 'public.orders' or 'shop.\"Order Lines\"', with parts of at most 63 bytes",
            )),
        }
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(&self.name))
    }
}

fn parts(text: &str) -> Option<Vec<String>> {
    let mut parts = vec![String::new()];
    let mut is_quoted = false;
    let mut letters = text.trim().chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '\0' => return None,
            '"' if is_quoted && letters.next_if_eq(&'"').is_some() => parts.last_mut()?.push('"'),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => parts.last_mut()?.push(letter),
            '.' => parts.push(String::new()),
            _ if letter.is_alphanumeric() || "_$".contains(letter) => {
                parts.last_mut()?.push(letter.to_ascii_lowercase())
            }
            _ => return None,
        }
    }
    (!is_quoted).then_some(parts)
}

/// The name for a message, which can be pasted into a statement.
pub(crate) fn shown(name: &str) -> String {
    let is_plain = !name.starts_with(|letter: char| letter.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if is_plain { name.into() } else { quoted(name) }
}

impl fmt::Display for TableName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", shown(&self.schema), shown(&self.name))
    }
}
