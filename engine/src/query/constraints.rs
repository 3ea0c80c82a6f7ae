//! `CHECK` and `UNIQUE`. Each is a query over the rows that are being written. `UNIQUE` is asked
//! again at a commit, when no other writer can add the same value.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use viewmill_catalog::access::UserId;
use viewmill_catalog::{Catalog, Edit as CatalogEdit, Entry, Search};
use viewmill_change::text::{Printer, shortened};
use viewmill_change::{ChangeBatch, Code, Column, Error, RelationId, Result};
use viewmill_sql::{Bindings, DIFF, Definition, Edit, Rows, repeated_values};

use super::{Reader, Running};
use crate::snapshot::check_timely;

/// The unique indexes of a table. One that another transaction is making binds all writers at once,
/// and one that `edits` drop binds none of theirs.
pub(crate) fn unique_indexes<'a>(
    catalog: &'a Catalog,
    table: RelationId,
    edits: &[CatalogEdit],
) -> Vec<&'a Entry> {
    let is_dropped = |id: &RelationId| {
        edits.iter().any(|edit| matches!(edit, CatalogEdit::Unname(other) | CatalogEdit::Cascade(other) if other == id))
    };
    let indexes =
        catalog.indexes.iter().filter(|id| !is_dropped(id)).map(|id| &*catalog.entries[id]);
    indexes
        .filter(|entry| entry.index().is_some_and(|it| it.is_unique && it.relation == table))
        .collect()
}

/// An edit as changes, with what it removes first.
pub(crate) fn changes_of(edit: &Edit) -> impl Iterator<Item = ChangeBatch> {
    edit.removed.iter().map(ChangeBatch::negated).chain(edit.added.iter().cloned())
}

/// The values of the first of `rows`, for a message.
fn first_row(rows: &Rows) -> Result<Option<String>> {
    let Some(batch) = rows.batches().iter().find(|batch| batch.num_rows() > 0) else {
        return Ok(None);
    };
    let value = |values: &ArrayRef| {
        let texts = Printer::new(&values.slice(0, 1))?.column()?;
        Ok(shortened(texts.iter().next().flatten().unwrap_or("NULL").into()))
    };
    Ok(Some(batch.columns().iter().map(value).collect::<Result<Vec<_>>>()?.join(", ")))
}

/// Runs `work` with admin's rights, since a constraint is about all rows, and with these as `excluded`.
fn over<T>(reader: &Reader, excluded: &Rows, work: impl FnOnce(&Reader) -> Result<T>) -> Result<T> {
    let mut running = Running::under(&reader.running.deadline);
    running.zone = reader.running.zone;
    let (user, excluded) = (UserId::ADMIN, Some(excluded));
    work(&Reader {
        user,
        caller: user,
        excluded,
        running: &running,
        written_alone: None,
        ..*reader
    })
}

/// Fails if one of the `added` rows fails a `CHECK` of `table`. Gives what the tests' names stand for.
pub(crate) fn check_rows(
    reader: &Reader,
    table: &Entry,
    added: &[ChangeBatch],
) -> Result<Bindings> {
    let (schema, checks) = (table.schema(), &table.stored_table()?.checks);
    let batches = added.iter().map(|batch| batch.rows(&schema)).collect::<Result<_>>()?;
    let shows_values = reader.user.is_admin();
    over(reader, &Rows::new(schema, batches), |reader| {
        let bind = |catalog: &dyn viewmill_sql::Catalog| {
            checks
                .iter()
                .map(|check| Definition::new(&check.failing_row(&table.name.name)?, catalog))
                .collect::<Result<Vec<_>>>()
        };
        let (tests, bindings) = match table.bindings.is_empty() {
            true => Bindings::record(reader, bind)?,
            false => (table.bindings.replay(&|_| None, bind)?, Bindings::default()),
        };
        for (check, test) in checks.iter().zip(tests) {
            let Some(row) =
                first_row(&reader.run(&test.once(reader, reader.now_micros())?, None)?)?
            else {
                continue;
            };
            let name = check.name.as_ref().map_or(String::new(), |name| format!("\"{name}\", "));
            let message = match shows_values {
                true => {
                    format!("the row ({row}) fails {name}CHECK ({})", shortened(check.test.clone()))
                }
                false => format!("a row fails {name}a CHECK"),
            };
            return Err(Code::CheckFailed.error(message).at(table.title()));
        }
        Ok(bindings)
    })
}

/// Fails if `repeated` has values that a unique index would hold twice.
pub(crate) fn duplicate(index: &Entry, repeated: &Rows, shows_values: bool) -> Result<()> {
    let Some(values) = first_row(repeated)? else { return Ok(()) };
    let columns = index.index().map(|it| it.columns.join(", ")).unwrap_or_default();
    let key = if shows_values { format!(" ({columns}) = ({values})") } else { String::new() };
    Err(Code::DuplicateKey.error(format!("duplicate key{key} in unique {}", index.title())))
}

/// Fails if `changes` would leave the table `id` with values twice in one of `indexes`. With
/// `by_key`, each takes the place of the row that has its primary key.
pub(crate) fn check_unique(
    reader: &Reader,
    id: RelationId,
    indexes: &[&Entry],
    changes: &[ChangeBatch],
    by_key: bool,
) -> Result<()> {
    if indexes.is_empty() || !changes.iter().flat_map(ChangeBatch::diffs).any(|diff| *diff > 0) {
        return Ok(());
    }
    let table = reader.catalog().get(id)?;
    let names = table.column_names();
    let key = Vec::from_iter(
        table.key().filter(|_| by_key).into_iter().flatten().map(|at| names[at].clone()),
    );
    let hidden = DIFF.map(|name| Column::new(name, DataType::Int64));
    let schema = Column::schema(&[&table.plain_columns()[..], &hidden].concat());
    let (mut batches, mut count) = (Vec::new(), 0);
    for batch in changes {
        let places = Int64Array::from_iter_values(count..count + batch.len() as i64);
        count += batch.len() as i64;
        let more =
            [Int64Array::from(batch.diffs().to_vec()), places].map(|it| Arc::new(it) as ArrayRef);
        // A column may have been added since the transaction wrote these.
        if batch.columns().len() != names.len() {
            return Err(Code::Conflict
                .error("another transaction altered a table that this one has written"));
        }
        batches.push(
            ChangeBatch::new([batch.columns(), &more].concat(), vec![1; batch.len()])
                .rows(&schema)?,
        );
    }
    let (path, search) = (table.name.path(), Search::reaching(&table.name));
    let shows_values = reader.catalog().sees_whole(reader.user, id);
    let outcome =
        over(&Reader { search: &search, ..*reader }, &Rows::new(schema, batches), |reader| {
            indexes.iter().try_for_each(|index| {
                let columns = &index.index().expect("it is an index").columns;
                let query = reader.plan(&repeated_values(&path, columns, &key))?;
                duplicate(index, &reader.run(&query, None)?, shows_values)
            })
        });
    outcome.map_err(|error: Error| error.at(table.title()))
}

/// Fails if `changes`, which are yet to be applied to the table `id`, would break a constraint.
pub(crate) fn check(
    reader: &Reader,
    id: RelationId,
    edits: &[CatalogEdit],
    changes: impl Iterator<Item = ChangeBatch>,
    by_key: bool,
) -> Result<()> {
    let table = reader.catalog().get(id)?;
    let indexes = unique_indexes(reader.catalog(), id, edits);
    let has_checks = !table.stored_table()?.checks.is_empty();
    if !has_checks && indexes.is_empty() && table.event_time().is_none() {
        return Ok(());
    }
    let changes = Vec::from_iter(changes);
    check_timely(reader.snapshot, id, &changes, reader.now_micros())?;
    if has_checks {
        let added = |batch: &ChangeBatch| {
            let rows = batch.filter(&batch.diffs().iter().map(|diff| Some(*diff > 0)).collect());
            ChangeBatch::new(rows.columns().to_vec(), vec![1; rows.len()])
        };
        check_rows(reader, table, &Vec::from_iter(changes.iter().map(added)))?;
    }
    check_unique(reader, id, &indexes, &changes, by_key)
}
