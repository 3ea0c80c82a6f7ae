//! One of an external table's URIs, and the objects that it stands for.

use std::path::Path as FilePath;

use viewmill_change::{Code, Error, Result};
use viewmill_listing::{Selection, refuse_listed_tables, refuse_local_tables};

use crate::place::{Listed, Place};
use crate::{Object, Stores};

pub(crate) struct Pattern {
    /// The file or the folder, or with a `*` the folder before it.
    pub place: Place,
    /// What comes between that folder and the `*`, if there is one.
    start: Option<String>,
    selection: Selection,
    is_folder: bool,
}

impl Pattern {
    pub fn new(uri: &str, base: &FilePath, stores: &Stores) -> Result<Self> {
        let Some((before, end)) = uri.split_once('*') else {
            let place = stores.place(uri, base)?;
            let is_folder = uri.ends_with('/') || place.path.as_ref().is_empty();
            return Ok(Self { place, start: None, selection: Selection::all(), is_folder });
        };
        if end.contains('*') {
            return Err(Code::BadOption.error("a URI may have only one *"));
        }
        let (folder, start) = before.split_at(before.rfind('/').map_or(0, |slash| slash + 1));
        Ok(Self {
            place: stores.place(folder, base)?,
            start: Some(start.into()),
            selection: Selection::star(start, end),
            is_folder: true,
        })
    }

    pub fn matches(&self, uri: &str) -> bool {
        let own = self.place.uri();
        match uri.strip_prefix(own.trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/')) {
            Some(path) => self.selection.selects(path),
            None => uri == own && !self.is_folder,
        }
    }

    pub fn missing(&self) -> Error {
        Code::BadData.error("no such file or folder was found").at(self.place.uri()).with_hint(
            "check the uris; one with a * may match nothing, if its folder or its bucket is there",
        )
    }

    /// None if there is no such file or folder. Files that `may_be_of_table` must not be a Delta or
    /// Iceberg table's. An object with no bytes is a folder's marker, or has no rows.
    pub fn list(&self, may_be_of_table: bool) -> Result<Option<Vec<Object>>> {
        let file = if self.is_folder { None } else { self.place.head()? };
        let all = match file {
            Some(file) if file.size > 0 => return Ok(Some(vec![Object::listed(file)])),
            _ => self.place.list(self.start.as_deref().unwrap_or_default(), &self.selection)?,
        };
        // A bucket has no folders, only keys that start alike.
        let is_there = |all: &Vec<Listed>| {
            !all.is_empty()
                || self.start.is_some()
                || self.place.is_local()
                || self.place.path.as_ref().is_empty()
        };
        let Some(all) = all.filter(is_there) else { return Ok(file.map(|_| Vec::new())) };
        let uris = Vec::from_iter(all.iter().map(|listed| listed.place.uri()));
        let objects = all.into_iter().filter(|listed| listed.size > 0).map(Object::listed);
        let objects = Vec::from_iter(objects.filter(|object| self.matches(&object.uri)));
        if may_be_of_table {
            self.refuse_tables(&uris, &objects)?;
        }
        Ok(Some(objects))
    }

    fn refuse_tables(&self, all: &[String], selected: &[Object]) -> Result<()> {
        let root = self.place.uri();
        let selected = selected.iter().map(|object| object.uri.as_str());
        if self.place.is_local() {
            return refuse_local_tables(root.as_ref(), selected.map(FilePath::new));
        }
        let root = format!("{}/", root.trim_end_matches('/'));
        let all = all.iter().filter_map(|uri| uri.strip_prefix(&root));
        refuse_listed_tables(&root, all, selected.filter_map(|uri| uri.strip_prefix(&root)))
    }
}
