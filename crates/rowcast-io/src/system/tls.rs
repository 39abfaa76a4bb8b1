//! The certificates of a TLS client.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::model::{Error, Result};

/// Whom a client trusts, and how it proves itself. All are PEM files.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// In place of the system's authorities.
    pub authority: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// It encrypts, and takes any certificate, as PostgreSQL's `sslmode=require` does.
    pub takes_any: bool,
}

fn read<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>> {
    let text = std::fs::read(path).map_err(|error| Error::io("read", path, error))?;
    let items: Option<Vec<_>> = T::pem_slice_iter(&text).map(std::result::Result::ok).collect();
    items.filter(|items| !items.is_empty()).ok_or_else(|| {
        let help = "give a PEM file, which has a line that starts with -----BEGIN; a key must \
                    not be encrypted";
        Error::new(format!("{} holds no {what}", path.display()), help)
    })
}

impl Trust {
    pub(crate) fn config(&self) -> Result<ClientConfig> {
        let unusable = |error: rustls::Error| {
            Error::new(
                format!("cannot set up TLS: {error}"),
                "check that the certificate and its key belong together",
            )
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authority {
            Some(path) => read::<CertificateDer>(path, "certificate")?,
            None if self.takes_any => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        #[allow(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let any = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = match builder.map_err(unusable)? {
            builder if self.takes_any => builder.dangerous().with_custom_certificate_verifier(any),
            builder => builder.with_root_certificates(roots),
        };
        let Some((certificate, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = read::<PrivateKeyDer>(key, "private key")?.remove(0);
        builder.with_client_auth_cert(read(certificate, "certificate")?, key).map_err(unusable)
    }
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
