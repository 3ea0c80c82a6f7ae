//! A bucket from which each object is fetched only once. The library goes through a table's log
//! twice, first for its schema and then for its files.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

#[derive(Debug)]
pub(super) struct LogCache {
    bucket: Arc<dyn ObjectStore>,
    fetched: InMemory,
    fetches: Mutex<HashMap<Path, Arc<OnceCell<()>>>>,
}

impl LogCache {
    pub fn new(bucket: Arc<dyn ObjectStore>) -> Self {
        Self { bucket, fetched: InMemory::new(), fetches: Mutex::default() }
    }
}

impl fmt::Display for LogCache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.bucket, f)
    }
}

#[async_trait]
impl ObjectStore for LogCache {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if options.head {
            return self.bucket.get_opts(path, options).await;
        }
        let fetch = self.fetches.lock().entry(path.clone()).or_default().clone();
        let copy = async || {
            let bytes = self.bucket.get(path).await?.bytes().await?;
            self.fetched.put(path, bytes.into()).await.map(drop)
        };
        fetch.get_or_try_init(copy).await?;
        self.fetched.get_opts(path, GetOptions { range: options.range, ..Default::default() }).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.bucket.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.bucket.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.bucket.list_with_delimiter(prefix).await
    }

    // Nothing writes to a lake table. If the library did, that would not reach the bucket.

    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.fetched.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.fetched.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.fetched.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.fetched.copy_opts(from, to, options).await
    }
}
