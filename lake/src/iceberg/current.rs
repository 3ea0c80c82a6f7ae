//! Which metadata file is an Iceberg table's current one. Only its catalog, or for a table that has
//! none its version hint, can say. A bare folder is read only if its files form one line of commits.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use viewmill_change::{Code, Error, Result, text};
use viewmill_listing::is_iceberg_metadata;

use super::{Manifests, Version, commit, whole};
use crate::place::{Listed, Place};
use crate::{Listing, Stores};

const HINT: &str = "version-hint.text";

pub(crate) struct Current {
    /// It changes when the table may have.
    pub state: String,
    found: Found,
}

enum Found {
    /// The catalog has sent it.
    Sent(Box<Version>),
    Named(Place),
    /// The table's folder, and all the metadata files in it by their numbers.
    Bare(Place, Vec<Listed>),
}

fn name(file: &Listed) -> &str {
    file.place.path.filename().unwrap_or_default()
}

impl Current {
    pub fn in_catalog(stores: &Stores, table: &str) -> Result<Self> {
        let catalog =
            stores.catalog.as_ref().expect("a table with a name has been checked for one");
        let (state, metadata) = catalog.load(table)?;
        let file = stores.place(&state, "/".as_ref())?;
        Ok(Self { state, found: Found::Sent(Version::new(file, &metadata, false)?.into()) })
    }

    /// For the table's folder, or one of its metadata files.
    pub fn at(table: &Place) -> Result<Self> {
        let none = || Code::BadData.error("no Iceberg metadata file was found").at(table.uri());
        if table.path.as_ref().trim_end_matches(".gz").ends_with(".json") {
            return Ok(Self::named(&table.head()?.ok_or_else(none)?));
        }
        let mut files = table.list_folder("metadata")?;
        if let Some(hint) = files.iter().find(|file| name(file) == HINT) {
            return hinted(&hint.place, &files).map(Self::named);
        }
        files.retain(|file| is_iceberg_metadata(name(file)));
        if files.is_empty() {
            return Err(none());
        }
        files.sort_by_key(|file| (commit(name(file)), file.modified_micros));
        let mut digest = DefaultHasher::new();
        files.iter().for_each(|file| (name(file), &file.tag).hash(&mut digest));
        Ok(Self { state: digest.finish().to_string(), found: Found::Bare(table.clone(), files) })
    }

    fn named(file: &Listed) -> Self {
        Self {
            state: format!("{} {}", file.place.uri(), file.tag),
            found: Found::Named(file.place.clone()),
        }
    }

    pub fn listing(self, stores: &Stores, manifests: &Manifests) -> Result<Listing> {
        let (table, mut files) = match self.found {
            Found::Sent(version) => return version.listing(stores, manifests),
            Found::Named(file) => return Version::read(file, true)?.listing(stores, manifests),
            Found::Bare(table, files) => (table, files),
        };
        let last = files.pop().expect("there is one");
        let newest = Version::read(last.place.clone(), true)?;
        if let Some(other) = outside_history(&newest, &files)? {
            return Err(in_doubt(name(other), name(&last)).at(table.uri()));
        }
        let mut listing = newest.listing(stores, manifests)?;
        // A table with no catalog commits by giving a file such a name as `v7.metadata.json`.
        if let Some(snapshot) = listing.snapshot.as_mut().filter(|_| !name(&last).starts_with('v'))
        {
            snapshot.notice = Some(format!(
                "{}: its newest metadata file is taken as committed, which only its catalog can say for sure",
                table.uri()
            ));
        }
        Ok(listing)
    }
}

/// The file that the hint names, or a later one: a writer commits first, and then writes the hint.
fn hinted<'a>(hint: &Place, files: &'a [Listed]) -> Result<&'a Listed> {
    let bytes = whole(hint)?;
    let given = String::from_utf8_lossy(bytes.trim_ascii());
    let file = |version: &str| {
        let is_named = |file: &&Listed| {
            let stem = name(file)
                .trim_end_matches(".gz")
                .trim_end_matches(".metadata.json")
                .trim_end_matches(".gz");
            is_iceberg_metadata(name(file))
                && [name(file), stem, stem.trim_start_matches('v')].contains(&version)
        };
        files.iter().find(is_named)
    };
    let mut current = file(&given).ok_or_else(|| {
        let message =
            format!("no metadata file has the version {:?}", text::shortened(given.to_string()));
        Code::BadData.error(message).at(hint.uri())
    })?;
    if let Ok(number) = given.parse::<u32>() {
        let later = (u64::from(number) + 1..).map_while(|number| file(&number.to_string()));
        current = later.last().unwrap_or(current);
    }
    Ok(current)
}

/// One of the `others` that may be no earlier commit of the `newest`. Its log lists only the last few.
fn outside_history<'a>(newest: &Version, others: &'a [Listed]) -> Result<Option<&'a Listed>> {
    let log = newest.metadata.earlier_files.iter();
    let logged = HashSet::<&str>::from_iter(log.filter_map(|file| file.rsplit('/').next()));
    let first_logged = logged.iter().map(|name| commit(name)).min();
    let unlogged = Vec::from_iter(others.iter().filter(|file| !logged.contains(name(file))));
    let mut numbers = HashSet::new();
    let is_rival = |file: &&&Listed| {
        let number = commit(name(file));
        number >= first_logged.unwrap_or(commit(newest.file.path.as_ref()))
            || !numbers.insert(number)
    };
    if let Some(rival) = unlogged.iter().find(is_rival) {
        return Ok(Some(rival));
    }
    // A table that has been made again in the same place counts from zero.
    let Some(oldest) = unlogged.first() else { return Ok(None) };
    let is_same_table =
        Version::read(oldest.place.clone(), true)?.metadata.uuid == newest.metadata.uuid;
    Ok((!is_same_table).then_some(oldest))
}

fn in_doubt(other: &str, newest: &str) -> Error {
    let message = format!(
        "its history is in doubt, as {other} is no earlier commit of {newest}, so its catalog or \
         its current metadata file must be named"
    );
    Code::BadData.error(message).with_hint(
        "a commit has failed, or the table has been made again; use a connection with \
         type = 'iceberg_rest', or give the metadata file as the URI",
    )
}
