//! The certificate and key that both ports, and a cluster's processes, answer with.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use viewmill_change::{Code, Result};

/// Both are PEM files. The first holds the server's certificate and then those that vouch for it.
pub fn load_tls(certificates: &Path, key: &Path) -> Result<Arc<ServerConfig>> {
    let fault = |flag: &str, path: &Path, cause: &dyn std::fmt::Display| {
        Code::BadOption.error(format!("{flag} {}: {cause}", path.display()))
    };
    let chain = CertificateDer::pem_file_iter(certificates)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|cause| fault("--tls-cert", certificates, &cause))?;
    if chain.is_empty() {
        return Err(fault("--tls-cert", certificates, &"it holds no certificate in PEM form"));
    }
    // The library's own message could quote a line of the key.
    let text = std::fs::read(key).map_err(|cause| fault("--tls-key", key, &cause))?;
    let secret = PrivateKeyDer::from_pem_slice(&text)
        .map_err(|_| fault("--tls-key", key, &"it holds no unencrypted private key in PEM form"))?;
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret));
    config.map(Arc::new).map_err(|cause| {
        fault("--tls-key", key, &format_args!("it cannot be used with the certificate: {cause}"))
    })
}
