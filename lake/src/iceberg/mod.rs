//! An Iceberg table's files, from its metadata and manifests. The data files are read as any other
//! Parquet, by their fields' numbers.

mod catalog;
mod current;
mod files;
mod manifests;
mod metadata;
mod records;
mod types;

use std::io::Read;
use std::time::Instant;

use arrow::datatypes::Schema;
use serde_json::Value;
use viewmill_change::{Code, Error, Result};

pub(crate) use catalog::RestCatalog;
pub(crate) use current::Current;
pub(crate) use manifests::Manifests;

use crate::listing::Snapshot;
use crate::place::Place;
use crate::{Listing, Stores};

fn unreadable(place: &Place, cause: impl std::fmt::Display) -> Error {
    crate::unreadable("Iceberg's metadata", cause).at(place.uri())
}

fn refused(what: impl std::fmt::Display) -> Error {
    Code::Unsupported.error(format!("Iceberg's {what} not supported"))
}

fn whole(place: &Place) -> Result<bytes::Bytes> {
    Ok(place.get(vec![None])?.remove(0).0)
}

/// The number that a metadata file's name starts with, which rises with each commit.
fn commit(uri: &str) -> i64 {
    let number =
        || uri.rsplit('/').next()?.trim_start_matches('v').split(['-', '.']).next()?.parse().ok();
    number().unwrap_or(-1)
}

/// One commit of a table, which is one metadata file and may hold several snapshots.
pub(crate) struct Version {
    file: Place,
    metadata: metadata::Table,
    /// No catalog says where the table is, so it may have been copied or moved since it was written.
    may_have_moved: bool,
}

impl Version {
    pub fn read(file: Place, may_have_moved: bool) -> Result<Self> {
        let mut bytes = whole(&file)?;
        if [".gz", ".gz.metadata.json"].iter().any(|end| file.path.as_ref().ends_with(end)) {
            let mut text = Vec::new();
            let unpacked = flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut text);
            unpacked.map_err(|cause| unreadable(&file, cause))?;
            bytes = text.into();
        }
        let json = serde_json::from_slice(&bytes).map_err(|cause| unreadable(&file, cause))?;
        Self::new(file, &json, may_have_moved)
    }

    fn new(file: Place, json: &Value, may_have_moved: bool) -> Result<Self> {
        let metadata = metadata::Table::new(json).map_err(|cause| unreadable(&file, cause))?;
        Ok(Self { file, metadata, may_have_moved })
    }

    /// Where a file is that the metadata names by where the table was made.
    fn place(&self, stores: &Stores, uri: &str) -> Result<Place> {
        let own = self.file.uri();
        let location = self.metadata.location.trim_start_matches("./").trim_end_matches('/');
        match (own.rsplit_once("/metadata/"), uri.trim_start_matches("./").strip_prefix(location)) {
            (Some((folder, _)), Some(rest)) if self.may_have_moved && rest.starts_with('/') => {
                stores.place_within(&self.file, &format!("{folder}{rest}"))
            }
            _ if !uri.starts_with('/') && !uri.contains(':') => {
                let cause = format!(
                    "it names the relative path {uri}, which is not in the table's location"
                );
                Err(unreadable(&self.file, cause))
            }
            _ => stores.place_within(&self.file, uri),
        }
    }

    pub fn listing(&self, stores: &Stores, manifests: &Manifests) -> Result<Listing> {
        let taken = Instant::now();
        let table = &self.metadata;
        let mapping = table.properties.get("schema.name-mapping.default");
        let mapping = mapping.map(|text| serde_json::from_str::<Vec<types::Mapped>>(text));
        let mapping = mapping.transpose().map_err(|cause| unreadable(&self.file, cause))?;
        let mut fields = Vec::new();
        let mut ids = Vec::new();
        for own in &table.schema().fields {
            let (field, id) = types::field(own, mapping.as_deref())?;
            fields.push(field);
            ids.push(id);
        }
        let parts = table.partitioning.iter().filter_map(|part| part.source_id);
        let sources = parts.filter_map(|part| ids.iter().find(|id| id.number == Some(part)));
        let partition_columns = sources.map(|id| id.name.clone()).collect();
        let earlier = table.earlier_files.iter().filter_map(|file| self.place(stores, file).ok());
        let metadata_files = Vec::from_iter(earlier.chain([self.file.clone()]));
        let entries = manifests.entries(self, stores)?;
        let objects = files::with_deletes(&entries, table, mapping.as_deref())?;
        let snapshot = Snapshot {
            versions: metadata_files.iter().map(|file| commit(file.path.as_ref())).collect(),
            metadata_files,
            columns: viewmill_format::columns_of(&Schema::new(fields))
                .map_err(Error::without_hint)?,
            ids,
            partition_columns,
            notice: None,
        };
        Ok(Listing::new(objects, Some(snapshot), taken))
    }
}
