//! A connection's object stores, and the places in them.

use std::collections::HashMap;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::AssertUnwindSafe;
use std::path::Path as FilePath;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{GetOptions, GetResultPayload, ObjectMeta, ObjectStore, RetryConfig};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use viewmill_change::{Code, Error, OptionList, Result, Secrets};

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

#[derive(Clone, Copy, PartialEq)]
enum Cloud {
    S3,
    Gcs,
    Azure,
}

/// Each cloud's type, the schemes of its URLs, and the options of which one must say who is asking.
const CLOUDS: [(Cloud, &str, &[&str], &[&str]); 3] = [
    (Cloud::S3, "s3", &["s3", "s3a", "s3n"], &["secret_access_key"]),
    (
        Cloud::Gcs,
        "gcs",
        &["gs"],
        &[
            "service_account_key",
            "service_account",
            "service_account_path",
            "application_credentials",
        ],
    ),
    (
        Cloud::Azure,
        "azure",
        &["az", "abfs", "abfss", "wasb", "wasbs"],
        &[
            "access_key",
            "account_key",
            "master_key",
            "sas_key",
            "sas_token",
            "bearer_token",
            "use_emulator",
        ],
    ),
];

/// The stores that one connection reaches. With none, only local files can be read.
#[derive(Default)]
pub struct Stores {
    cloud: Option<Cloud>,
    settings: Vec<(String, String)>,
    is_ambient: bool,
    pub(crate) secrets: Secrets,
    buckets: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
}

/// An object or a folder.
#[derive(Clone)]
pub(crate) struct Place {
    pub store: Arc<dyn ObjectStore>,
    /// What comes before a key in a URI: the scheme and the bucket, or for local files only a slash.
    root: Arc<str>,
    pub path: Path,
}

impl Stores {
    /// Whether a connection with these options is to an object store.
    pub fn is_meant(options: &OptionList) -> bool {
        options
            .get("type")
            .is_some_and(|word| CLOUDS.iter().any(|cloud| cloud.1.eq_ignore_ascii_case(word)))
    }

    /// Checks the options, and asks nothing of the store.
    pub fn new(options: OptionList) -> Result<Self> {
        let (mut options, secrets) = options.resolved()?;
        let cloud = options.choice("type", &CLOUDS.map(|cloud| (cloud.1, cloud)))?;
        let (cloud, name, _, keys) = cloud.ok_or_else(|| options.missing("type"))?;
        let is_ambient = options.choice("credentials", &[("ambient", ())])?.is_some();
        let settings = options.prefixed("");
        let stores =
            Self { cloud: Some(cloud), settings, is_ambient, secrets, buckets: Mutex::default() };
        let has = |key: &str| {
            stores.settings.iter().any(|(name, value)| {
                let is_flag = ["skip_signature", "use_emulator"].contains(&key);
                name.ends_with(key)
                    && !value.is_empty()
                    && (!is_flag || value.eq_ignore_ascii_case("true"))
            })
        };
        let is_application =
            cloud == Cloud::Azure && has("client_secret") && has("client_id") && has("tenant_id");
        let is_known = is_ambient
            || is_application
            || has("skip_signature")
            || keys.iter().any(|key| has(key));
        // Building one checks the names and values. Without keys it would look for the machine's own.
        stores.build("bucket", is_known).map_err(|error| stores.secrets.hide(error))?;
        if !is_known {
            let hint = format!(
                "give {}, or set credentials = 'ambient' for this machine's own, or skip_signature = true for a public bucket",
                keys[0]
            );
            return Err(Code::BadOption
                .error(format!("the {name} connection has no credentials"))
                .with_hint(hint));
        }
        Ok(stores)
    }

    /// Unless it `is_whole`, only the options' names are looked at.
    fn build(&self, bucket: &str, is_whole: bool) -> Result<Arc<dyn ObjectStore>> {
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(20),
            ..RetryConfig::default()
        };
        macro_rules! store {
            ($builder:ident, $key:ident, $with_bucket:ident) => {{
                let mut builder =
                    if self.is_ambient { $builder::from_env() } else { $builder::new() };
                for (name, value) in &self.settings {
                    let unknown = |_| {
                        let usual = [
                            "endpoint",
                            "region",
                            "access_key_id",
                            "secret_access_key",
                            "allow_http",
                            "account_name",
                            "access_key",
                            "service_account_key",
                            "skip_signature",
                            "credentials",
                        ];
                        Code::BadOption
                            .error(format!("unknown option \"{name}\""))
                            .suggesting(name, usual.into_iter().filter(|other| other != name))
                    };
                    builder = builder.with_config(name.parse::<$key>().map_err(unknown)?, value);
                }
                let build = || builder.$with_bucket(bucket).with_retry(retry).build();
                is_whole.then(|| build().map(|store| Arc::new(store) as Arc<dyn ObjectStore>))
            }};
        }
        let store = match self.cloud {
            Some(Cloud::S3) => store!(AmazonS3Builder, AmazonS3ConfigKey, with_bucket_name),
            Some(Cloud::Gcs) => {
                store!(GoogleCloudStorageBuilder, GoogleConfigKey, with_bucket_name)
            }
            Some(Cloud::Azure) => {
                store!(MicrosoftAzureBuilder, AzureConfigKey, with_container_name)
            }
            None => None,
        };
        store
            .unwrap_or(Ok(Arc::new(LocalFileSystem::new())))
            .map_err(|cause| Code::BadOption.error(cause.to_string()))
    }

    /// What a URL or a local path stands for. A relative one starts from `base`.
    pub(crate) fn place(&self, uri: &str, base: &FilePath) -> Result<Place> {
        let invalid =
            |cause: &dyn std::fmt::Display| Code::BadOption.error(format!("{uri}: {cause}"));
        let Some((scheme, rest)) = uri.split_once("://").filter(|(scheme, _)| *scheme != "file")
        else {
            let written = uri.strip_prefix("file://").or(uri.strip_prefix("file:")).unwrap_or(uri);
            let mut path = std::path::PathBuf::new();
            for part in
                std::path::absolute(FilePath::new(".").join(base).join(written))?.components()
            {
                if part == std::path::Component::ParentDir {
                    _ = path.pop()
                } else {
                    path.push(part)
                }
            }
            let path = Path::parse(path.to_string_lossy()).map_err(|cause| invalid(&cause))?;
            return Ok(Place { store: Arc::new(LocalFileSystem::new()), root: "/".into(), path });
        };
        let (cloud, name, schemes, _) =
            CLOUDS.into_iter().find(|cloud| cloud.2.contains(&scheme)).ok_or_else(|| {
                invalid(&"this kind of URL is not supported")
                    .with_hint("use a local path, s3://, gs:// or az://")
            })?;
        if self.cloud != Some(cloud) {
            let hint = format!(
                "CREATE CONNECTION c WITH (type = '{name}', ...), and add WITH CONNECTION c"
            );
            return Err(
                invalid(&format_args!("it needs a connection of type '{name}'")).with_hint(hint)
            );
        }
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        // Azure's own URLs name the account after the container.
        let bucket = host.split('@').next().filter(|bucket| {
            !bucket.is_empty()
                && bucket
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter))
        });
        let bucket = bucket.ok_or_else(|| {
            Code::BadOption.error(format!(
                "a URL that starts with {scheme}:// must name a bucket, with no * and no password"
            ))
        })?;
        let mut buckets = self.buckets.lock();
        if !buckets.contains_key(bucket) {
            buckets.insert(bucket.into(), self.build(bucket, true)?);
        }
        let (root, path) = (
            format!("{}://{bucket}/", schemes[0]).into(),
            Path::parse(key).map_err(|cause| invalid(&cause))?,
        );
        Ok(Place { store: buckets[bucket].clone(), root, path })
    }

    /// A place that a table's own metadata names, which must be in the same kind of store.
    #[cfg(any(feature = "delta", feature = "iceberg"))]
    pub(crate) fn place_within(&self, table: &Place, uri: &str) -> Result<Place> {
        let is_absolute = uri.starts_with('/') || uri.starts_with("file:") || uri.contains("://");
        let place = self.place(
            &if is_absolute { uri.into() } else { format!("{}/{uri}", table.uri()) },
            FilePath::new(""),
        )?;
        match place.is_local() == table.is_local() {
            true => Ok(place),
            false => {
                Err(Code::BadData
                    .error(format!("it names {uri}, which is in another kind of store")))
            }
        }
    }
}

/// The version of an object as its listing has it. Some stores quote the tag only in some answers.
pub(crate) fn version(meta: &ObjectMeta) -> String {
    let tag = meta.e_tag.as_ref().map_or_else(
        || meta.last_modified.timestamp().to_string(),
        |tag| tag.trim_matches('"').into(),
    );
    format!("{tag} {}", meta.size)
}

impl Place {
    pub fn uri(&self) -> String {
        format!("{}{}", self.root, self.path)
    }

    pub fn is_local(&self) -> bool {
        &*self.root == "/"
    }

    /// Another place in the same store.
    pub fn at(&self, path: Path) -> Self {
        Self { path, ..self.clone() }
    }

    pub fn failure(&self, cause: object_store::Error) -> Error {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        let code = match cause {
            NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. } => Code::Io,
            _ => Code::Unreachable,
        };
        let (mut text, mut source) = (cause.to_string(), std::error::Error::source(&cause));
        while let Some(inner) = source {
            text.extend(Some(format!(": {inner}")).filter(|more| !text.contains(&more[2..])));
            source = inner.source();
        }
        code.error(text.split_whitespace().collect::<Vec<_>>().join(" ")).at(self.uri())
    }

    /// Everything under it, or an error: never a part.
    pub fn list(&self) -> Result<Vec<ObjectMeta>> {
        // The library would take a folder that is gone, as when a disk is unmounted, for an empty one.
        if self.is_local() {
            std::fs::read_dir(self.uri()).map_err(|cause| Error::from(cause).at(self.uri()))?;
        }
        let place = self.clone();
        wait(async move {
            place
                .store
                .list(Some(&place.path))
                .try_collect()
                .await
                .map_err(|cause| place.failure(cause))
        })
    }

    /// None if there is no such object.
    pub fn head(&self) -> Result<Option<ObjectMeta>> {
        let place = self.clone();
        wait(async move {
            match place
                .store
                .get_opts(&place.path, GetOptions { head: true, ..GetOptions::default() })
                .await
            {
                Ok(found) => Ok(Some(found.meta)),
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                Err(cause) => Err(place.failure(cause)),
            }
        })
    }

    /// The bytes in each of `ranges`, or with None all, and the version that they are of.
    pub fn get(&self, ranges: Vec<Option<Range<u64>>>) -> Result<Vec<(Bytes, String)>> {
        let place = self.clone();
        wait(async move {
            let get = async |range: Option<Range<u64>>| {
                let found = place
                    .store
                    .get_opts(
                        &place.path,
                        GetOptions { range: range.map(Into::into), ..GetOptions::default() },
                    )
                    .await?;
                let version = version(&found.meta);
                // The library would fill its buffer a byte at a time, as it is built unoptimised.
                let GetResultPayload::File(file, _) = &found.payload else {
                    return Ok((found.bytes().await?, version));
                };
                let mut bytes = vec![0; (found.range.end - found.range.start) as usize];
                tokio::task::block_in_place(|| file.read_exact_at(&mut bytes, found.range.start))
                    .map_err(|cause| object_store::Error::Generic {
                    store: "LocalFileSystem",
                    source: cause.into(),
                })?;
                Ok((bytes.into(), version))
            };
            futures::future::try_join_all(ranges.into_iter().map(get))
                .await
                .map_err(|cause| place.failure(cause))
        })
    }
}
