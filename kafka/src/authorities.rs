//! The certificate authorities that the system trusts. The OpenSSL that is built into librdkafka
//! looks for them only where it was compiled.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};

/// They are in PEM form, and none are an empty text. `SSL_CERT_FILE` and `SSL_CERT_DIR` name others.
pub(crate) static SYSTEM_AUTHORITIES: LazyLock<String> = LazyLock::new(|| {
    /// This many bytes fill a line of 64 characters.
    const LINE_BYTES: usize = 48;
    let mut pem = String::new();
    for certificate in rustls_native_certs::load_native_certs().certs {
        pem.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(LINE_BYTES) {
            BASE64_STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem.push_str("-----END CERTIFICATE-----\n");
    }
    pem
});
