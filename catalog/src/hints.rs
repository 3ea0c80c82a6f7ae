//! Sources and sinks do not know what they are called, so their hints have three dots for the name.

use viewmill_sql::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Name, Path};

/// `text` with `name` in each `ALTER TABLE ...` and `ALTER SINK ...`, so that these can be run.
pub fn with_name(text: String, name: &Name) -> String {
    if !text.contains(" ... ") {
        return text;
    }
    let name = spelt(name);
    text.replace("ALTER TABLE ... ", &format!("ALTER TABLE {name} "))
        .replace("ALTER SINK ... ", &format!("ALTER SINK {name} "))
}

/// The name as a statement would give it, with quotes only if it needs them.
fn spelt(name: &Name) -> String {
    let first = match (name.catalog.as_str(), name.schema.as_str()) {
        (DEFAULT_CATALOG, DEFAULT_SCHEMA) => 2,
        (DEFAULT_CATALOG, _) => 1,
        _ => 0,
    };
    let parts = [name.catalog.clone(), name.schema.clone(), name.name.clone()];
    let path = Path(parts[first..].to_vec());
    let is_plain = |part: &String| {
        !part.starts_with(|letter: char| letter.is_ascii_digit())
            && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    };
    if path.0.iter().all(is_plain) { path.to_string() } else { path.quoted() }
}
