//! `CREATE INDEX`, from the word after those.

use viewmill_change::Result;

use super::statements::Reader;
use crate::{CreateIndex, refuse};

pub(super) fn create(reader: &mut Reader, is_unique: bool) -> Result<CreateIndex> {
    // No build of an index holds up writes.
    reader.takes("CONCURRENTLY");
    let if_not_exists = reader.takes("IF NOT EXISTS");
    let name = (if_not_exists || !reader.sees("ON")).then(|| reader.name()).transpose()?;
    reader.expect("ON")?;
    let relation = reader.path()?;
    let _ = reader.takes("USING BTREE") || reader.takes("USING HASH");
    reader.expect("(").map_err(|_| reader.refusal("CREATE INDEX ..."))?;
    let columns = reader.list(column)?;
    reader.expect(")")?;
    reader.end().map_err(|_| reader.refusal("CREATE INDEX ..."))?;
    Ok(CreateIndex { name, if_not_exists, relation, columns, is_unique, is_constraint: false })
}

/// An index finds equal values, so the order that it is asked for makes no difference.
fn column(reader: &mut Reader) -> Result<String> {
    const COMPUTED: &str = "an index on an expression, or with a collation or an operator class,";
    refuse(&[(reader.sees("("), COMPUTED)])?;
    let name = reader.name()?;
    let _ = reader.takes("text_pattern_ops") || reader.takes("varchar_pattern_ops");
    let _ = reader.takes("ASC") || reader.takes("DESC");
    let _ = reader.takes("NULLS FIRST") || reader.takes("NULLS LAST");
    refuse(&[(!reader.sees(",") && !reader.sees(")"), COMPUTED)])?;
    Ok(name)
}
