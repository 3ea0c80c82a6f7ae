//! TLS between two processes. The one that is called shows its certificate.
//!
//! The caller needs no authority to vouch for that certificate. Both ends put a value that only
//! their TLS session has into their proofs of the secret. Someone in the middle would hold two
//! sessions with two values, and so could pass on neither proof.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, ServerConfig,
    ServerConnection, SignatureScheme,
};

use super::link::Socket;

const BINDING_LABEL: &[u8] = b"EXPORTER-viewmill-cluster";

/// Starts TLS as the caller.
pub(super) fn connect(socket: &mut Socket) -> io::Result<Connection> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let verifier = AnyCertificate(provider.signature_verification_algorithms);
    let config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    let name = ServerName::try_from("viewmill").map_err(io::Error::other)?;
    let client = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
    shake_hands(Connection::Client(client), socket)
}

/// Starts TLS as the process that is called.
pub(super) fn accept(socket: &mut Socket, config: &Arc<ServerConfig>) -> io::Result<Connection> {
    let server = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
    shake_hands(Connection::Server(server), socket)
}

fn shake_hands(mut connection: Connection, socket: &mut Socket) -> io::Result<Connection> {
    connection.complete_io(socket)?;
    Ok(connection)
}

/// A value that both ends of this session have, and no other session has.
pub(super) fn binding(connection: &Connection) -> io::Result<[u8; 32]> {
    connection.export_keying_material([0u8; 32], BINDING_LABEL, None).map_err(io::Error::other)
}

/// Takes any certificate whose key the other end holds.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
