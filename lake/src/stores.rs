//! A connection's object stores, and the places in them that URIs stand for.

use std::collections::HashMap;
use std::path::Path as FilePath;
use std::sync::Arc;
use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use parking_lot::Mutex;
use viewmill_change::{Code, OptionList, Result, Secrets};

use crate::place::{Bucket, Place};

/// The type of a connection to an Iceberg catalog. It also holds the options of the tables' store.
const CATALOG: &str = "iceberg_rest";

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
    /// The kinds of store that its options are for. Those of a catalog may suit several.
    clouds: Vec<Cloud>,
    settings: Vec<(String, String)>,
    is_ambient: bool,
    #[cfg(feature = "iceberg")]
    pub(crate) catalog: Option<crate::iceberg::RestCatalog>,
    pub(crate) secrets: Secrets,
    buckets: Mutex<HashMap<String, Arc<dyn Bucket>>>,
}

impl Stores {
    /// Whether a connection with these options is to an object store, or to a catalog of tables in one.
    pub fn is_meant(options: &OptionList) -> bool {
        let mut types = CLOUDS.iter().map(|cloud| cloud.1).chain([CATALOG]);
        options.get("type").is_some_and(|word| types.any(|name| name.eq_ignore_ascii_case(word)))
    }

    /// Checks the options, and asks nothing of the store.
    pub fn new(options: OptionList) -> Result<Self> {
        let (mut options, secrets) = options.resolved()?;
        let mut stores = Self { secrets, ..Self::default() };
        let mut types = Vec::from_iter(CLOUDS.map(|cloud| (cloud.1, Some(cloud.0))));
        types.push((CATALOG, None));
        let cloud = options.choice("type", &types)?.ok_or_else(|| options.missing("type"))?;
        if cloud.is_none() {
            #[cfg(not(feature = "iceberg"))]
            return Err(Code::Unsupported.error("this build has no ICEBERG"));
            #[cfg(feature = "iceberg")]
            let _ = stores.catalog.insert(crate::iceberg::RestCatalog::new(&mut options)?);
        }
        stores.is_ambient = options.choice("credentials", &[("ambient", ())])?.is_some();
        stores.settings = options.prefixed("");
        stores.clouds = match cloud {
            Some(cloud) => stores.build(cloud, Some("bucket")).map(|_| vec![cloud]),
            None => stores.suitable_clouds(),
        }
        .map_err(|error| stores.secrets.hide(error))?;
        Ok(stores)
    }

    /// Those that know all its options, of which there must be one.
    fn suitable_clouds(&self) -> Result<Vec<Cloud>> {
        let all = CLOUDS.iter().map(|cloud| cloud.0);
        let suitable = Vec::from_iter(all.filter(|cloud| self.build(*cloud, None).is_ok()));
        if suitable.is_empty() {
            self.build(Cloud::S3, None)?;
        }
        Ok(suitable)
    }

    /// Without keys, the library would look for the machine's own.
    fn check_credentials(&self, cloud: Cloud) -> Result<()> {
        let (_, name, _, keys) = CLOUDS[cloud as usize];
        let has = |key: &str| {
            self.settings.iter().any(|(name, value)| {
                let is_flag = ["skip_signature", "use_emulator"].contains(&key);
                name.ends_with(key)
                    && !value.is_empty()
                    && (!is_flag || value.eq_ignore_ascii_case("true"))
            })
        };
        let is_application =
            cloud == Cloud::Azure && has("client_secret") && has("client_id") && has("tenant_id");
        if self.is_ambient
            || is_application
            || has("skip_signature")
            || keys.iter().any(|key| has(key))
        {
            return Ok(());
        }
        let hint = format!(
            "give {}, or set credentials = 'ambient' for this machine's own, or skip_signature = true for a public bucket",
            keys[0]
        );
        Err(Code::BadOption
            .error(format!("the {name} connection has no credentials"))
            .with_hint(hint))
    }

    /// With no `bucket`, only the options' names are looked at.
    fn build(&self, cloud: Cloud, bucket: Option<&str>) -> Result<Option<Arc<dyn Bucket>>> {
        const USUAL: [&str; 10] = [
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
                        Code::BadOption
                            .error(format!("unknown option \"{name}\""))
                            .suggesting(name, USUAL.into_iter().filter(|other| other != name))
                    };
                    builder = builder.with_config(name.parse::<$key>().map_err(unknown)?, value);
                }
                let Some(bucket) = bucket else { return Ok(None) };
                self.check_credentials(cloud)?;
                let store = builder.$with_bucket(bucket).with_retry(retry).build();
                store.map(|store| Arc::new(store) as Arc<dyn Bucket>)
            }};
        }
        let store = match cloud {
            Cloud::S3 => store!(AmazonS3Builder, AmazonS3ConfigKey, with_bucket_name),
            Cloud::Gcs => store!(GoogleCloudStorageBuilder, GoogleConfigKey, with_bucket_name),
            Cloud::Azure => store!(MicrosoftAzureBuilder, AzureConfigKey, with_container_name),
        };
        store.map(Some).map_err(|cause| Code::BadOption.error(cause.to_string()))
    }

    /// Fails if an Azure URL's `host` names another account than the connection reaches.
    fn check_account(&self, host: &str) -> Result<()> {
        let Some((_, server)) = host.split_once('@') else { return Ok(()) };
        let named = server.split('.').next().unwrap_or_default();
        let given = self.settings.iter().find(|(name, _)| name.ends_with("account_name"));
        let ambient =
            || std::env::var("AZURE_STORAGE_ACCOUNT_NAME").ok().filter(|_| self.is_ambient);
        match given.map(|(_, account)| account.clone()).or_else(ambient) {
            Some(own) if !own.eq_ignore_ascii_case(named) => Err(Code::BadOption
                .error(format!("the URL names the account {named}, and the connection is to {own}"))
                .with_hint("use a connection with that account_name")),
            _ => Ok(()),
        }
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
            return Place::local(&path);
        };
        let (cloud, name, schemes, _) =
            CLOUDS.into_iter().find(|cloud| cloud.2.contains(&scheme)).ok_or_else(|| {
                invalid(&"this kind of URL is not supported")
                    .with_hint("use a local path, s3://, gs:// or az://")
            })?;
        if !self.clouds.contains(&cloud) {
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
        if cloud == Cloud::Azure {
            self.check_account(host)?;
        }
        let root = format!("{}://{bucket}/", schemes[0]);
        let mut buckets = self.buckets.lock();
        if !buckets.contains_key(&root) {
            buckets.extend(self.build(cloud, Some(bucket))?.map(|store| (root.clone(), store)));
        }
        let path = Path::parse(key).map_err(|cause| invalid(&cause))?;
        Ok(Place { bucket: buckets.get(&root).cloned(), root: root.into(), path })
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
