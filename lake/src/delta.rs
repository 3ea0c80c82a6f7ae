//! A Delta Lake table's files, from its log.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use deltalake_core::DeltaTable;
use deltalake_core::logstore::{StorageConfig, default_logstore};
use object_store::prefix::PrefixStore;
use url::Url;
use viewmill_change::{Code, Error, Result};

use crate::listing::Snapshot;
use crate::stores::{Place, version, wait};
use crate::{Lake, Listing, Object, hive};

/// How far back the versions before the newest are offered.
const MAX_VERSIONS: i64 = 1000;

fn unreadable(cause: impl std::fmt::Display) -> Error {
    crate::unreadable("Delta Lake", cause)
}

fn url(table: &Place) -> Option<Url> {
    let uri = table.uri();
    let root =
        uri.strip_suffix(table.path.as_ref()).filter(|_| !table.is_local()).unwrap_or("file:///");
    let mut url = Url::parse(root).ok()?;
    url.path_segments_mut()
        .ok()?
        .pop_if_empty()
        .extend(table.path.as_ref().split('/').filter(|part| !part.is_empty()))
        .push("");
    Some(url)
}

impl Lake {
    /// Text that changes when the log does.
    pub(crate) fn delta_state(&self) -> Result<String> {
        let table = &self.patterns[0].place;
        let mut files = table.at(table.path.clone().join("_delta_log")).list()?;
        if files.is_empty() {
            return Err(Code::BadData
                .error("it has no _delta_log, so it is no Delta Lake table")
                .at(table.uri()));
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        let mut digest = DefaultHasher::new();
        files.iter().for_each(|file| (&file.location, version(file)).hash(&mut digest));
        Ok(digest.finish().to_string())
    }

    pub(crate) fn delta(&self, version: Option<i64>) -> Result<Listing> {
        let (place, taken) = (&self.patterns[0].place, Instant::now());
        let (url, own) = (
            url(place).ok_or_else(|| unreadable("its URL is not valid"))?,
            PrefixStore::new(place.store.clone(), place.path.clone()),
        );
        let mut table = DeltaTable::new(default_logstore(
            Arc::new(own),
            place.store.clone(),
            &url,
            &StorageConfig::default(),
        ));
        let table = wait(async move {
            table
                .update_incremental(version.map(|version| version as _))
                .await
                .map(|()| table)
                .map_err(unreadable)
        })?;
        let state = table.snapshot().map_err(unreadable)?;
        if state
            .metadata()
            .configuration()
            .get("delta.columnMapping.mode")
            .is_some_and(|mode| !mode.eq_ignore_ascii_case("none"))
        {
            return Err(Code::Unsupported.error("Delta Lake's column mapping is not supported"));
        }
        let columns = viewmill_format::columns_of(&state.snapshot().arrow_schema())?;
        let partition_columns = Vec::from_iter(
            state.metadata().partition_columns().iter().map(|name| name.to_lowercase()),
        );
        let mut objects = Vec::new();
        for file in state.snapshot().try_log_data().map_err(unreadable)?.iter() {
            let mut object =
                Object::new(self.stores.place_within(place, &file.path())?, file.size() as u64);
            if file.deletion_vector_descriptor().is_some() {
                let error =
                    Code::Unsupported.error("it has a deletion vector, which is not supported");
                return Err(object.blame(error).with_hint("have the table's writer rewrite its files, as with REORG TABLE ... APPLY (PURGE)"));
            }
            let texts = file.partition_values_map();
            for column in columns.iter().filter(|column| partition_columns.contains(&column.name)) {
                let text = texts
                    .iter()
                    .find(|(name, _)| name.to_lowercase() == column.name)
                    .and_then(|(_, text)| text.as_deref());
                let value = hive::typed(text.filter(|text| !text.is_empty()), column)
                    .map_err(|error| object.blame(error))?;
                object.values.push((column.name.clone(), value));
            }
            objects.push(Arc::new(object));
        }
        let last = state.version() as i64;
        let snapshot = Snapshot {
            versions: ((last - MAX_VERSIONS).max(0)..=last).collect(),
            columns,
            ids: Vec::new(),
            partition_columns,
        };
        Ok(Listing::new(objects, Some(snapshot), taken))
    }
}
