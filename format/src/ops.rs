//! The words with which the `upsert` envelope's records say what they do.

use viewmill_change::{Code, Result, text};

use crate::debezium::DELETED_FIELD;

const PUTS: [&str; 14] = [
    "u",
    "c",
    "r",
    "i",
    "+i",
    "+u",
    "insert",
    "update",
    "upsert",
    "create",
    "read",
    "replace",
    "update_postimage",
    "update_after",
];
const DELETES: [&str; 3] = ["d", "-d", "delete"];
/// These carry a row as it was before an update, which the record with its new form replaces.
const OLD_ROWS: [&str; 3] = ["-u", "update_preimage", "update_before"];

/// Whether `op` puts its row (1), deletes it (-1) or is passed over (0), if it is a known one.
pub(crate) fn known_sign(op: &str) -> Option<i64> {
    let is_among = |words: &[&str]| words.iter().any(|word| op.eq_ignore_ascii_case(word));
    [(&PUTS[..], 1), (&DELETES, -1), (&OLD_ROWS, 0)]
        .into_iter()
        .find_map(|(words, sign)| is_among(words).then_some(sign))
}

/// As [`known_sign`], for a value of the field `name`. A record with no op puts its row.
pub(crate) fn sign(op: Option<&str>, name: &str) -> Result<i64> {
    let op = op.unwrap_or_default().trim();
    match op {
        "" => Ok(1),
        _ if name == DELETED_FIELD && op.eq_ignore_ascii_case("true") => Ok(-1),
        _ if name == DELETED_FIELD && op.eq_ignore_ascii_case("false") => Ok(1),
        _ => known_sign(op).ok_or_else(|| {
            let op = text::shortened(format!("{op:?}"));
            Code::BadData.error(format!("column \"{name}\": {op} is not a known op")).with_hint(
                "write insert, update or delete; or read the records under envelope = 'append', \
                 and apply their ops in a view",
            )
        }),
    }
}
