//! The options of a connection to PostgreSQL.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use pgwire_replication::{SslMode, TlsConfig};
use viewmill_change::{Code, OptionList, Result};

use crate::names::shown;

/// The option that `CREATE CONNECTION` adds. What is made in the database is named after it.
pub const IDENTITY_OPTION: &str = "identity";

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// These settings give a value one text, whatever the server, the database or the role has set.
pub(crate) const SPELLING: [(&str, &str); 7] = [
    ("array_nulls", "on"),
    ("DateStyle", "ISO,MDY"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
];

/// Lifts the time limits that are meant for applications. Not every version has them all.
pub(crate) const NO_TIME_LIMITS: &str = "
    SELECT pg_catalog.set_config(name, '0', false) FROM pg_catalog.pg_settings
    WHERE name IN ('idle_in_transaction_session_timeout', 'idle_session_timeout', 'lock_timeout',
                   'statement_timeout', 'transaction_timeout')";

const DEFAULT_WARNING_BYTES: usize = 1 << 30;

/// It tells this process's sessions from those of one that runs on a copy of the data folder.
static PROCESS: LazyLock<u32> = LazyLock::new(rand::random);

pub fn new_identity() -> String {
    format!("{:016x}", rand::random::<u64>())
}

#[derive(Clone)]
pub struct Settings {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) database: String,
    pub(crate) user: String,
    pub(crate) password: Option<String>,
    pub(crate) tls: TlsConfig,
    /// The slot and the publication that the user has made, if any.
    pub(crate) slot: Option<String>,
    pub(crate) publication: Option<String>,
    pub(crate) identity: String,
    /// A slot that holds back more of the log than this is worth a warning.
    pub warning_bytes: u64,
}

impl Settings {
    /// Whether a connection with these options is to PostgreSQL.
    pub fn is_meant(options: &OptionList) -> bool {
        options.get("type").is_some_and(|word| word.eq_ignore_ascii_case("postgres"))
    }

    /// Reads a connection's options, which have their values from the environment already.
    pub fn new(mut options: OptionList) -> Result<Self> {
        options.text("type");
        let host = options.required("host")?;
        if host.is_empty() || host.contains(['/', '@', ' ']) {
            return Err(Code::BadOption
                .error("option \"host\" must be a host's name or address")
                .with_hint("give the port, database, user and password as options of their own"));
        }
        let port = match options.text("port") {
            None => 5432,
            Some(text) => {
                text.parse().map_err(|_| OptionList::invalid("port", &text, "a port's number"))?
            }
        };
        let settings = Self {
            port,
            database: options.required("database")?,
            user: options.required("user")?,
            password: options.text("password"),
            tls: tls(&mut options, &host)?,
            host,
            slot: plain_name(&mut options, "slot")?,
            publication: options.text("publication"),
            warning_bytes: options.count("slot_warning_bytes")?.unwrap_or(DEFAULT_WARNING_BYTES)
                as u64,
            identity: options.unlisted(IDENTITY_OPTION).unwrap_or_default(),
        };
        options.finish()?;
        if settings.slot.is_some() && settings.publication.is_none() {
            return Err(Code::BadOption
                .error("option \"slot\" needs \"publication\" too")
                .with_hint("a slot cannot read a publication that is newer than itself"));
        }
        Ok(settings)
    }

    /// The name of the slot and of the publication that are made, unless the user has named some.
    pub(crate) fn own_name(&self, is_durable: bool) -> String {
        format!("viewmill_{}{}", if is_durable { "" } else { "temp_" }, self.identity)
    }

    /// What `pg_stat_activity` shows for its sessions.
    pub(crate) fn application_name(&self) -> String {
        format!("viewmill {} {:08x}", self.identity, *PROCESS)
    }

    /// The role's name, for a statement in a hint.
    pub fn role(&self) -> String {
        shown(&self.user)
    }
}

fn plain_name(options: &mut OptionList, option: &'static str) -> Result<Option<String>> {
    let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    match options.text(option) {
        Some(name) if name.is_empty() || !name.bytes().all(is_plain) => {
            Err(OptionList::invalid(option, &name, "lower-case letters, digits and underscores"))
        }
        name => Ok(name),
    }
}

fn tls(options: &mut OptionList, host: &str) -> Result<TlsConfig> {
    let modes = [
        ("disable", SslMode::Disable),
        ("prefer", SslMode::Prefer),
        ("require", SslMode::Require),
        ("verify-ca", SslMode::VerifyCa),
        ("verify-full", SslMode::VerifyFull),
    ];
    let mode = options.choice("sslmode", &modes)?;
    let mut path = |name: &'static str| options.text(name).map(PathBuf::from);
    let authorities = path("sslrootcert");
    let is_loopback = host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let mode = match mode {
        None if is_loopback && authorities.is_none() => SslMode::Prefer,
        None => SslMode::VerifyFull,
        // This is libpq's rule.
        Some(SslMode::Require) if authorities.is_some() => SslMode::VerifyCa,
        Some(mode) => mode,
    };
    let tls = TlsConfig {
        mode,
        ca_pem_path: authorities,
        // Without this, the library would not check a certificate against an address.
        sni_hostname: Some(host.into()),
        client_cert_pem_path: path("sslcert"),
        client_key_pem_path: path("sslkey"),
    };
    if tls.client_cert_pem_path.is_some() != tls.client_key_pem_path.is_some() {
        return Err(Code::BadOption.error("options \"sslcert\" and \"sslkey\" go together"));
    }
    Ok(tls)
}
