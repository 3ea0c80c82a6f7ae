//! An external table's `OPTIONS`.

use std::time::Duration;

use viewmill_change::partition::Span;
use viewmill_change::zone::Zone;
use viewmill_change::{Code, OptionList, Result, duration};
use viewmill_format::{Format, TextOptions, take_external_options};

const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// The options that say when and how the table is looked at, and not what its rows are.
const TIMING: [&str; 4] =
    ["poll_interval", "max_staleness", "metadata_cache_mode", "require_hive_partition_filter"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Files that are read a record at a time.
    Records(Format),
    Parquet,
    #[cfg(feature = "orc")]
    Orc,
    #[cfg(feature = "delta")]
    Delta,
    #[cfg(feature = "iceberg")]
    Iceberg,
}

/// Each format's name, and its kind or else the cargo feature that this build lacks.
const KINDS: [(&str, Result<Kind, &str>); 9] = {
    macro_rules! optional {
        ($feature:literal, $kind:ident) => {{
            #[cfg(feature = $feature)]
            let kind = Ok(Kind::$kind);
            #[cfg(not(feature = $feature))]
            let kind = Err($feature);
            kind
        }};
    }
    [
        ("PARQUET", Ok(Kind::Parquet)),
        ("CSV", Ok(Kind::Records(Format::Csv))),
        ("JSON", Ok(Kind::Records(Format::Json))),
        ("NEWLINE_DELIMITED_JSON", Ok(Kind::Records(Format::Json))),
        ("AVRO", Ok(Kind::Records(Format::Avro))),
        ("ORC", optional!("orc", Orc)),
        ("DELTA_LAKE", optional!("delta", Delta)),
        ("DELTA", optional!("delta", Delta)),
        ("ICEBERG", optional!("iceberg", Iceberg)),
    ]
};

pub(crate) struct Settings {
    pub kind: Kind,
    /// Its files are named by a log or by manifests.
    pub has_versions: bool,
    /// A table has these, or else its name in an Iceberg catalog.
    pub uris: Vec<String>,
    pub catalog_name: Option<String>,
    pub text: TextOptions,
    pub max_bad_records: usize,
    pub hive_prefix: Option<String>,
    /// That of a Delta table's partition values which name none.
    pub zone: Option<Zone>,
    pub needs_filter: bool,
    /// How long a listing may be used again. Zero is never.
    pub max_staleness: Duration,
    pub is_manual: bool,
    pub poll_interval: Duration,
    /// Differs if the same files could give other rows.
    pub signature: String,
}

fn time(options: &mut OptionList, name: &'static str) -> Result<Option<Duration>> {
    let (mut time, span) = (None, |text: &str| {
        Some(Duration::from_micros(Span::parse(text).ok()?.shift(0, 1) as u64))
    });
    options.update(name, &mut time, "a time such as INTERVAL 1 HOUR or '30s'", |text| {
        duration(text).or(span(text)).map(Some)
    })?;
    Ok(time)
}

impl Settings {
    pub fn new(mut options: OptionList, has_columns: bool) -> Result<Self> {
        let fault = |message: &str| Err(Code::BadOption.error(message));
        let shaping = std::collections::BTreeMap::from_iter(
            options.iter().filter(|(name, _)| !TIMING.contains(&name.as_str())).cloned(),
        );
        let (name, kind) = options
            .choice("format", &KINDS.map(|kind| (kind.0, kind)))?
            .ok_or_else(|| options.missing("format"))?;
        let kind = kind.map_err(|feature| {
            Code::Unsupported
                .error(format!("this build has no {name}"))
                .with_hint(format!("build with the cargo feature {feature}"))
        })?;
        let catalog_name = if name == "ICEBERG" { options.text("table") } else { None };
        let uris = match (options.list("uris").filter(|uris| !uris.is_empty()), &catalog_name) {
            (Some(uris), None) => uris,
            (None, Some(name)) if name.contains('.') => Vec::new(),
            (None, Some(name)) => {
                return Err(OptionList::invalid("table", name, "'namespace.name'"));
            }
            (Some(_), Some(_)) => return fault("ICEBERG takes uris or table, and not both"),
            (None, None) => return Err(options.missing("uris")),
        };
        let (text, max_bad_records) = match kind {
            Kind::Records(format) => (
                take_external_options(&mut options, format, has_columns)?,
                options.count("max_bad_records")?,
            ),
            _ => Default::default(),
        };
        let mode =
            options.choice("metadata_cache_mode", &[("AUTOMATIC", false), ("MANUAL", true)])?;
        let mut zone = None;
        if name.starts_with("DELTA") {
            let named = |name: &str| Zone::of_java_name(name).ok().map(Some);
            options.update("timezone", &mut zone, "a zone such as 'Europe/Oslo'", named)?;
        }
        let settings = Self {
            zone,
            kind,
            has_versions: name.starts_with("DELTA") || name == "ICEBERG",
            uris,
            catalog_name,
            text,
            max_bad_records: max_bad_records.unwrap_or(0),
            hive_prefix: options.text("hive_partition_uri_prefix"),
            needs_filter: options.flag("require_hive_partition_filter")?.unwrap_or(false),
            max_staleness: time(&mut options, "max_staleness")?.unwrap_or_default(),
            is_manual: mode.unwrap_or(false),
            poll_interval: time(&mut options, "poll_interval")?.unwrap_or(POLL_INTERVAL),
            signature: serde_json::json!(shaping).to_string(),
        };
        options.text("description");
        options.finish()?;
        match settings {
            Self { has_versions: true, ref uris, .. }
                if uris.len() > 1 || uris.iter().any(|uri| uri.contains('*')) =>
            {
                fault(&format!("{name} takes one URI, with no *"))
            }
            Self { has_versions: true, hive_prefix: Some(_), .. } => fault(&format!(
                "{name} keeps its own partitions, and takes no hive_partition_uri_prefix"
            )),
            _ if mode.is_none() && !settings.max_staleness.is_zero() => {
                fault("max_staleness needs metadata_cache_mode = 'AUTOMATIC' or 'MANUAL'")
            }
            _ if settings.poll_interval < Duration::from_millis(10) => {
                fault("poll_interval must be at least 10ms")
            }
            _ => Ok(settings),
        }
    }
}
