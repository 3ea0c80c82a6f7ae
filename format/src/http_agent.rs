//! What the HTTP clients of schema registries, Iceberg catalogs and webhooks have in common.

use std::time::Duration;

use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::typestate::AgentScope;
use viewmill_change::{OptionList, Result};

/// The settings of a client that gives its caller every answer, whatever its status. It follows no
/// redirect, which would take the headers, and their secrets, to another address.
pub fn agent_config(timeout: Duration, authorities: RootCerts) -> ConfigBuilder<AgentScope> {
    ureq::Agent::config_builder()
        .timeout_global(Some(timeout))
        .http_status_as_error(false)
        .max_redirects(0)
        .tls_config(TlsConfig::builder().root_certs(authorities).build())
}

/// The authorities in the file that `option` names, or else the system's, which are read only for HTTPS.
pub fn take_authorities(
    options: &mut OptionList,
    option: &'static str,
    is_https: bool,
) -> Result<RootCerts> {
    match options.text(option) {
        Some(path) => authorities_in(option, &path),
        None if is_https => Ok(system_authorities()),
        None => Ok(RootCerts::WebPki),
    }
}

/// Every certificate in the PEM file that an `option` names.
fn authorities_in(option: &str, path: &str) -> Result<RootCerts> {
    let invalid = || OptionList::invalid(option, path, "the path of certificates in PEM form");
    let pem = std::fs::read(path).map_err(|error| invalid().followed_by(format!(": {error}")))?;
    let mut certificates = Vec::new();
    for item in parse_pem(&pem) {
        if let PemItem::Certificate(certificate) = item.map_err(|_| invalid())? {
            certificates.push(certificate);
        }
    }
    if certificates.is_empty() {
        return Err(invalid());
    }
    Ok(RootCerts::new_with_certs(&certificates))
}

/// A system that has none, such as a bare container, gets the public ones that are built in.
pub fn system_authorities() -> RootCerts {
    let found = rustls_native_certs::load_native_certs().certs;
    if found.is_empty() {
        return RootCerts::WebPki;
    }
    RootCerts::from(found.iter().map(|der| Certificate::from_der(der).to_owned()))
}
