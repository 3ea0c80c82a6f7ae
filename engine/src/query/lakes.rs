//! A statement's reads of lake tables.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use viewmill_catalog::access::UserId;
use viewmill_catalog::{Entry, definitions};
use viewmill_change::{Code, Column, Error, RelationId, Result};
use viewmill_lake::{FILE_NAME, Judge, Lake, Listing, Scan as LakeScan};
use viewmill_sql::{ColumnDefinition, Opener, Query, Scan};

use super::fetch::check_filter;
use super::{Reader, concealed};
use crate::commands::{Alteration, stale};
use crate::ddl::{follow_widening, widened_entry};
use crate::lake_state::{check_names, known_fields, with_names_of};
use crate::sources::{sync_lake, watched};

/// Names the table in an error of its files, of which only admin hears the cause.
fn blaming(title: String, user: UserId) -> impl Fn(Error) -> Error + Clone {
    move |error| if user.is_admin() { error.at(&title) } else { concealed(error) }
}

impl Reader<'_> {
    /// The table's title, files and columns, if it is a lake table.
    fn lake_table(&self, id: RelationId) -> Option<(String, Arc<Lake>, Vec<Column>)> {
        let (entry, lake) = match self.temporary.get(&id) {
            Some((entry, lake)) => (entry, lake),
            None => (self.catalog().get(id).ok()?, &self.snapshot.lakes.get(&id)?.lake),
        };
        Some((entry.title(), lake.clone(), entry.plain_columns()))
    }

    fn listing(&self, id: RelationId, lake: &Arc<Lake>) -> Result<Arc<Listing>> {
        let listings = &mut self.running.lakes.listings.borrow_mut();
        let (known, lake) = (listings.get(&id).cloned().or_else(|| lake.cached()), lake.clone());
        let listing = known
            .map_or_else(|| watched(&|| self.running.check(), move || lake.list(false)), Ok)?;
        Ok(listings.entry(id).or_insert(listing).clone())
    }

    /// Gives a table with inferred columns those that its writer has added. This snapshot is then stale.
    /// Otherwise it returns those that a query sees: a view may keep some that the writer no longer has.
    pub fn follow_schema(&self, id: RelationId) -> Result<SchemaRef> {
        self.running.lakes.is_named.set(true);
        let schema = self.catalog().get(id)?.schema();
        let Some((title, lake, _)) = self.lake_table(id) else { return Ok(schema) };
        let is_changed = |found: &[Column]| {
            Ok::<_, Error>(!found.is_empty() && self.add_lake_columns(id, found)?)
        };
        // An older release has stored no fields.
        let knows_none = known_fields(self.catalog().get(id)?).is_empty() && !self.user.is_admin();
        if lake.follows_schema() || lake.has_versions() && knows_none {
            let listing = self.listing(id, &lake).map_err(|error| error.at(&title))?;
            if let Some(entry) = with_names_of(self.catalog(), id, &listing, false)? {
                self.put_lake(id, entry)?;
                return Err(stale());
            }
        }
        if !lake.follows_schema() {
            return if is_changed(&lake.late_columns())? { Err(stale()) } else { Ok(schema) };
        }
        let listing = self.listing(id, &lake).map_err(|error| error.at(&title))?;
        if widened_entry(self.snapshot, id, &listing)?.is_some() {
            let watch = || self.running.check();
            let _turn = self.snapshot.lake(id)?.follower.take_turn(&watch)?;
            // If a view cannot follow, the query fails only for a value that is too wide.
            if follow_widening(self.shared, id, &listing, &watch).is_ok() {
                self.shared.published.save()?;
                return Err(stale());
            }
        }
        let mut found = listing.columns().to_vec();
        let place = |column: &Column| schema.index_of(&column.name).ok();
        // A column that seems new may be a masked one under another name.
        if self.catalog().access.masked_columns(id).next().is_some() {
            let new = found.extract_if(.., |column| place(column).is_none());
            for Column { name, .. } in new.filter(|_| self.user.is_admin()) {
                self.running.warn(format!(
                    "{title} has masks, so it gains the column \"{name}\" only by a REFRESH"
                ));
            }
        }
        if is_changed(&found)? {
            return Err(stale());
        }
        Ok(schema.project(&Vec::from_iter(found.iter().filter_map(place)))?.into())
    }

    /// Fails if the user's masks may be off, as the writer has dropped or renamed a masked column.
    fn check_masks(&self, id: RelationId, title: &str, listing: &Listing) -> Result<()> {
        let access = &self.catalog().access;
        let is_gone = |name: String| listing.columns().iter().all(|column| column.name != name);
        if access.binding(self.user, id).1.is_empty() || !access.masked_columns(id).any(is_gone) {
            return Ok(());
        }
        let message =
            format!("{title} cannot be read, as its writer has dropped or renamed a masked column");
        Err(Code::WrongState.error(message).with_hint("admin must move or drop the masking policy"))
    }

    /// Takes in what the query's scans of lake tables have read and noticed. The latter names
    /// files and their values, so only admin hears it.
    pub fn finish_lake_scans(&self) {
        let running = self.running;
        running.lakes.expected_bytes.set(0);
        for scan in running.lakes.scans.take() {
            running.read_bytes.set(running.read_bytes.get() + scan.read_bytes());
            for warning in scan.warnings() {
                let hidden = || "a lake table's files gave a warning, which admin can see".into();
                running.warn(if self.user.is_admin() { warning } else { hidden() });
            }
        }
    }

    fn lake_scan(&self, scan: &Scan) -> Result<Option<(String, Arc<LakeScan>)>> {
        let Some((title, lake, columns)) = self.lake_table(scan.relation) else { return Ok(None) };
        if lake.has_versions() && !self.temporary.contains_key(&scan.relation) {
            let listing =
                self.listing(scan.relation, &lake).map_err(blaming(title.clone(), self.user))?;
            match check_names(self.catalog(), scan.relation, &listing, scan.columns.iter()) {
                Err(error) if self.user.is_admin() => self.running.warn(format!(
                    "{title} is closed to other users until a REFRESH, as {}",
                    error.message()
                )),
                outcome => outcome.map_err(|error| error.at(&title))?,
            }
            if lake.follows_schema() {
                self.check_masks(scan.relation, &title, &listing)?;
            }
        }
        let plan = || {
            let listing = self.listing(scan.relation, &lake)?;
            if let Some(partitions) = lake.required_filter(&listing) {
                check_filter(scan.sieve.as_ref(), &partitions, "require_hive_partition_filter")?;
            }
            let column = |name: &String| match columns.iter().find(|column| column.name == *name) {
                None if name == FILE_NAME => Ok(Column::new(FILE_NAME, DataType::Utf8)),
                found => found.cloned().ok_or_else(|| {
                    Code::UndefinedColumn.error(format!("it has no column \"{name}\""))
                }),
            };
            // What is skipped shows in the bytes read, which would tell of the values in hidden rows.
            let is_guarded = self.guard(scan.relation)?.is_some();
            let judge = scan.sieve.clone().filter(|_| !is_guarded).map(|sieve| {
                Box::new(move |zones: &[_], groups| sieve.may_pass(zones, groups)) as Judge
            });
            let wanted = scan.columns.iter().map(column).collect::<Result<Vec<_>>>()?;
            LakeScan::new(lake.clone(), &listing, &columns, &wanted, &[], judge)
        };
        let scan = plan().map_err(|error| {
            if self.user.is_admin() || error.is(Code::BadStatement) {
                error.at(&title)
            } else {
                concealed(error)
            }
        })?;
        Ok(Some((title, Arc::new(scan))))
    }

    /// The bytes that a scan would read, if it is of a lake table.
    pub fn estimate_lake(&self, scan: &Scan) -> Result<Option<u64>> {
        self.lake_scan(scan)?
            .map(|(title, scan)| scan.estimate().map_err(blaming(title, self.user)))
            .transpose()
    }

    pub fn open_lake(&self, scan: &Scan) -> Result<Option<Opener>> {
        if !self.temporary.contains_key(&scan.relation)
            && !self.snapshot.lakes.contains_key(&scan.relation)
        {
            return Ok(None);
        }
        let guard = self.guard(scan.relation)?;
        let wide = guard.as_ref().map_or_else(|| Ok(scan.clone()), |guard| guard.widen(scan))?;
        let Some((title, files)) =
            self.lake_scan(&Scan { sieve: scan.sieve.clone(), ..wide.clone() })?
        else {
            return Ok(None);
        };
        let (reads, blame) = (&self.running.lakes, blaming(title, self.user));
        if self.running.max_bytes.get().is_some() {
            reads
                .expected_bytes
                .set(reads.expected_bytes.get() + files.clone().estimate().map_err(&blame)?);
            self.running.check_bytes(reads.expected_bytes.get())?;
        }
        reads.scans.borrow_mut().push(files.clone());
        let open =
            move || files.clone().stream().map_ok(|(_, rows)| rows).map_err(blame.clone()).boxed();
        let Some(guard) = guard else { return Ok(Some(Arc::new(open))) };
        // A policy may run a query of its own, so the rows that pass are gathered here first.
        let (mut shown, warnings) = (Vec::new(), self.running.warnings.borrow().len());
        for rows in futures::executor::block_on_stream(open()) {
            self.running.check().and_then(|()| self.shared.check_memory())?;
            shown.extend(self.screen(&guard, scan, &wide, vec![rows?])?);
        }
        shown.retain(|_| self.running.warnings.borrow().len() == warnings);
        Ok(Some(Arc::new(move || futures::stream::iter(shown.clone()).map(Ok).boxed())))
    }

    /// Brings the views that rewrite has chosen up to the listings that the query would have read.
    /// Returns each lake table under them, with the digest that it must then have.
    pub fn sync_chosen(&self, query: &Query) -> Result<Vec<(RelationId, u64)>> {
        if query.choices.used.is_empty() {
            return Ok(Vec::new());
        }
        let lakes = self.catalog().lakes_under(query.choices.used.iter().copied());
        let sync = |(id, (_, lake, _)): (RelationId, (String, Arc<Lake>, _))| {
            let listing = self.listing(id, &lake)?;
            sync_lake(self.shared, id, Some(listing.clone()), None, &|| self.running.check())
                .map(|()| (id, listing.digest))
        };
        lakes.into_iter().filter_map(|id| Some((id, self.lake_table(id)?))).map(sync).collect()
    }

    /// Gives a lake table those of `found` that it lacks, after its others, and says whether there were
    /// any. One that follows its own schema takes just those, unless a view finds its columns by position.
    /// The columns that no view reads then still take their new types.
    pub fn add_lake_columns(&self, id: RelationId, found: &[Column]) -> Result<bool> {
        let catalog = self.catalog();
        let table = self.snapshot.lake(id)?;
        let old = catalog.get(id)?;
        let mut entry = old.clone();
        let is_free = table.kept.cover.is_none()
            && catalog.entries.values().all(|other| !other.reads.contains_key(&id));
        if is_free && table.lake.follows_schema() {
            entry.columns.clear();
        } else if table.lake.follows_schema() {
            let read = Vec::from_iter(
                catalog.entries.values().filter_map(|other| other.reads.get(&id)).flatten(),
            );
            for (at, ColumnDefinition { column, .. }) in entry.columns.iter_mut().enumerate() {
                // In a lake table's changes, the first place is the file's.
                let is_used = read.contains(&&column.name) || table.kept.covers(&[at + 1]);
                if let Some(now) = found.iter().find(|now| now.name == column.name && !is_used) {
                    column.data_type = now.data_type.clone();
                }
            }
        }
        let names = entry.column_names();
        let added =
            found.iter().filter(|column| !names.contains(&column.name) && column.name != FILE_NAME);
        entry.columns.extend(definitions(added.cloned()));
        if entry.columns.is_empty() || entry.plain_columns() == old.plain_columns() {
            return Ok(false);
        }
        self.put_lake(id, entry).map(|()| true)
    }

    /// Gives a lake table a new entry at once, whatever becomes of the statement.
    pub fn put_lake(&self, id: RelationId, entry: Entry) -> Result<()> {
        let altered = self
            .shared
            .alter(Alteration::on(&self.snapshot.catalog).put(id, entry), &|| self.running.check());
        self.shared.published.save()?;
        altered.map(drop)
    }
}
