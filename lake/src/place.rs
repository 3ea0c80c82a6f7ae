//! An object or a folder, in a bucket or on the local disk, and the requests that are made of it.

use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures::FutureExt;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use tokio::runtime::Runtime;
use viewmill_change::{Code, Error, Result};
use viewmill_listing::{Selection, walk};

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).thread_name("lake").thread_stack_size(16 << 20);
    runtime.enable_all().build().expect("a runtime needs only threads")
});

/// Runs `work` to its end. A channel, as `block_on` panics where the caller is itself inside an executor.
pub(crate) fn wait<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (sender, result) = std::sync::mpsc::channel();
    RUNTIME.spawn(async move { sender.send(AssertUnwindSafe(work).catch_unwind().await).is_ok() });
    let outcome = result.recv().map_err(|_| Code::Internal.error("the store's thread was lost"))?;
    Error::catch(|| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

/// Unlike any other store, it can list the keys that start with only a part of a name.
pub(crate) trait Bucket: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> Bucket for T {}

#[derive(Clone)]
pub(crate) struct Place {
    /// A local file has none.
    pub bucket: Option<Arc<dyn Bucket>>,
    /// What comes before a key in a URI: the scheme and the bucket, or for local files only a slash.
    pub root: Arc<str>,
    pub path: Path,
}

/// What a listing says of an object.
#[derive(Clone)]
pub(crate) struct Listed {
    pub place: Place,
    pub size: u64,
    /// It changes when the object does. Views keep it, so its form is part of the stored format.
    pub tag: String,
    pub modified_micros: i64,
}

impl Listed {
    fn local(place: Place, metadata: &Metadata) -> Self {
        let size = metadata.len();
        let modified_micros =
            metadata.mtime().saturating_mul(1_000_000).saturating_add(metadata.mtime_nsec() / 1000);
        let tag = format!("{:x}-{modified_micros:x}-{size:x} {size}", metadata.ino());
        Self { place, size, tag, modified_micros }
    }

    /// Some stores quote the tag only in some answers.
    fn remote(bucket: &Place, meta: &ObjectMeta) -> Self {
        let tag = match &meta.e_tag {
            Some(tag) => tag.trim_matches('"').into(),
            None => meta.last_modified.timestamp().to_string(),
        };
        Self {
            place: bucket.at(meta.location.clone()),
            size: meta.size,
            tag: format!("{tag} {}", meta.size),
            modified_micros: meta.last_modified.timestamp_micros(),
        }
    }
}

impl Place {
    pub fn local(path: &std::path::Path) -> Result<Self> {
        let invalid = |cause| Code::BadOption.error(format!("{}: {cause}", path.display()));
        let path = Path::parse(path.to_string_lossy()).map_err(invalid)?;
        Ok(Self { bucket: None, root: "/".into(), path })
    }

    pub fn uri(&self) -> String {
        format!("{}{}", self.root, self.path)
    }

    pub fn is_local(&self) -> bool {
        self.bucket.is_none()
    }

    /// Another place in the same store.
    pub fn at(&self, path: Path) -> Self {
        Self { path, ..self.clone() }
    }

    fn failure(&self, cause: object_store::Error) -> Error {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        let code = match cause {
            NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. } => Code::Io,
            _ => Code::Unreachable,
        };
        let mut text = cause.to_string();
        let mut source = std::error::Error::source(&cause);
        while let Some(inner) = source {
            if !text.contains(&inner.to_string()) {
                text = format!("{text}: {inner}");
            }
            source = inner.source();
        }
        code.error(text.split_whitespace().collect::<Vec<_>>().join(" ")).at(self.uri())
    }

    /// What is in the folder, or an error: never a part. A bucket gives all whose paths from here
    /// begin with `start`, and a local folder what is selected. None if a local folder is missing.
    pub fn list(&self, start: &str, selection: &Selection) -> Result<Option<Vec<Listed>>> {
        let Some(bucket) = self.bucket.clone() else {
            let folder = std::path::PathBuf::from(self.uri());
            if !folder.is_dir() {
                return Ok(None);
            }
            let listed = |(path, metadata): (std::path::PathBuf, Metadata)| {
                Ok(Listed::local(Self::local(&path)?, &metadata))
            };
            return walk(&folder, selection)?
                .into_iter()
                .map(listed)
                .collect::<Result<_>>()
                .map(Some);
        };
        let place = self.clone();
        let prefix = format!("{}/{start}", self.path).trim_start_matches('/').to_string();
        wait(async move {
            let mut listed = Vec::new();
            let mut page_token = None;
            loop {
                let options = PaginatedListOptions { page_token, ..Default::default() };
                let page = bucket
                    .list_paginated(Some(&*prefix).filter(|it| !it.is_empty()), options)
                    .await;
                let page = page.map_err(|cause| place.failure(cause))?;
                listed.extend(page.result.objects.iter().map(|meta| Listed::remote(&place, meta)));
                page_token = page.page_token.filter(|token| !token.is_empty());
                if page_token.is_none() {
                    return Ok(Some(listed));
                }
            }
        })
    }

    /// What is in its folder called `name`, which is nothing if there is no such folder.
    #[cfg(any(feature = "delta", feature = "iceberg"))]
    pub fn list_folder(&self, name: &str) -> Result<Vec<Listed>> {
        Ok(self.at(self.path.clone().join(name)).list("", &Selection::all())?.unwrap_or_default())
    }

    /// None if there is no such object.
    pub fn head(&self) -> Result<Option<Listed>> {
        let Some(bucket) = self.bucket.clone() else {
            return match fs::metadata(self.uri()) {
                Ok(metadata) => {
                    Ok(metadata.is_file().then(|| Listed::local(self.clone(), &metadata)))
                }
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                Err(error) => Err(Error::from(error).at(self.uri())),
            };
        };
        let place = self.clone();
        wait(async move {
            let options = GetOptions { head: true, ..GetOptions::default() };
            match bucket.get_opts(&place.path, options).await {
                Ok(found) => Ok(Some(Listed::remote(&place, &found.meta))),
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                Err(cause) => Err(place.failure(cause)),
            }
        })
    }

    /// The bytes in each of `ranges`, or with None all, and the tag of the object that they are of.
    /// A range that goes past the end gives fewer.
    pub fn get(&self, ranges: Vec<Option<Range<u64>>>) -> Result<Vec<(Bytes, String)>> {
        let Some(bucket) = self.bucket.clone() else {
            return self.get_local(ranges).map_err(|error| Error::from(error).at(self.uri()));
        };
        let place = self.clone();
        wait(async move {
            let get = async |range: Option<Range<u64>>| {
                let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
                let found = bucket.get_opts(&place.path, options).await?;
                let tag = Listed::remote(&place, &found.meta).tag;
                Ok((found.bytes().await?, tag))
            };
            let parts = futures::future::try_join_all(ranges.into_iter().map(get)).await;
            parts.map_err(|cause| place.failure(cause))
        })
    }

    fn get_local(&self, ranges: Vec<Option<Range<u64>>>) -> std::io::Result<Vec<(Bytes, String)>> {
        let mut file = File::open(self.uri())?;
        let Listed { size, tag, .. } = Listed::local(self.clone(), &file.metadata()?);
        let mut parts = Vec::new();
        for range in ranges {
            let mut bytes = Vec::new();
            if let Some(range) = range {
                bytes = vec![0; range.end.min(size).saturating_sub(range.start) as usize];
                file.read_exact_at(&mut bytes, range.start)?;
            } else {
                file.read_to_end(&mut bytes)?;
            }
            parts.push((bytes.into(), tag.clone()));
        }
        Ok(parts)
    }
}
