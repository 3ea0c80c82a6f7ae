//! `IMPORT FOREIGN SCHEMA`.

use viewmill_change::Result;

use super::statements::Reader;
use crate::statement::ImportSchema;

/// Reads what follows those three words.
pub(super) fn schema(reader: &mut Reader) -> Result<ImportSchema> {
    let remote = reader.name()?;
    let only = if reader.takes("LIMIT TO") { Some(reader.names()?) } else { None };
    let except =
        if only.is_none() && reader.takes("EXCEPT") { reader.names()? } else { Vec::new() };
    reader.expect("FROM SERVER")?;
    let connection = reader.path()?;
    reader.expect("INTO")?;
    let into = reader.path()?;
    reader.end().map_err(|_| reader.refusal("IMPORT FOREIGN SCHEMA ..."))?;
    Ok(ImportSchema { remote, only, except, connection, into })
}
