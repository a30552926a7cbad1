//! Certificates and keys, for the server and for the OTLP client.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

const MAX_FILE_BYTES: u64 = 4 << 20;

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but aws-lc adds a large C build to every install"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// PEM text, and what to call it in an error. No error quotes the text.
#[derive(PartialEq)]
pub struct Pem {
    origin: String,
    text: String,
}

impl Pem {
    pub fn new(origin: String, text: &str) -> Self {
        Self {
            origin,
            text: text.trim_start_matches('\u{feff}').to_owned(),
        }
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let (origin, mut text) = (path.display().to_string(), String::new());
        let read = File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        let size = read.with_context(|| format!("cannot read {origin} as PEM text"))?;
        ensure!(
            size as u64 <= MAX_FILE_BYTES,
            "{origin} is larger than {} MiB",
            MAX_FILE_BYTES >> 20
        );
        Ok(Self::new(origin, &text))
    }

    pub fn roots(&self) -> anyhow::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots
                .add(certificate)
                .with_context(|| format!("{} holds an invalid certificate", self.origin))?;
        }
        Ok(roots)
    }

    /// This certificate chain, with its key.
    pub fn identity(&self, key: &Pem) -> anyhow::Result<SingleCertAndKey> {
        let private = PrivateKeyDer::from_pem_slice(key.text.as_bytes()).map_err(|_| {
            anyhow!(
                "{} holds no unencrypted private key in PEM form",
                key.origin
            )
        })?;
        let signer = provider().key_provider.load_private_key(private).map_err(|_| {
            anyhow!(
                "cannot use the key {}: make an RSA key of 2048 to 4096 bits, or a P-256, P-384 or Ed25519 one. \
                 P-521 is not supported",
                key.origin
            )
        })?;
        let identity = CertifiedKey::new(self.certificates()?, signer);
        // `CertifiedKey::keys_match` parses the certificate, and so refuses X.509 v1, which peers accept. The key's
        // DER form stands unchanged in a certificate of any version.
        let is_for_key = identity.key.public_key().is_none_or(|public| {
            let mut parts = identity.cert[0].windows(public.len());
            parts.any(|part| part == &*public)
        });
        ensure!(
            is_for_key,
            "cannot use the certificate {} with the key {}: it was issued for another key",
            self.origin,
            key.origin
        );
        Ok(identity.into())
    }

    fn certificates(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let found: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(self.text.as_bytes()).collect();
        let found = found.map_err(|_| anyhow!("the PEM text of {} is damaged", self.origin))?;
        ensure!(
            !found.is_empty(),
            "{} holds no certificate in PEM form",
            self.origin
        );
        Ok(found)
    }
}
