//! A scratch certificate authority, made with `openssl`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tempfile::TempDir;

use crate::support::{Run, installed, stdout_of};

/// A folder with `ca.crt`, and `NAME.crt` and `NAME.key` for each certificate issued.
pub struct Authority(TempDir);

impl Authority {
    /// With a certificate `server` for 127.0.0.1. Without `openssl`, it announces a skip.
    pub fn new() -> Option<Self> {
        let authority = installed("openssl").then(|| Self(tempfile::tempdir().unwrap()))?;
        authority.create("ca", "");
        authority.issue("server", "IP:127.0.0.1");
        Some(authority)
    }

    pub fn issue(&self, name: &str, alternative_names: &str) {
        let extensions =
            format!("-addext basicConstraints=CA:FALSE -addext subjectAltName={alternative_names}");
        self.create(name, &format!("-CA ca.crt -CAkey ca.key {extensions}"));
    }

    /// With no extensions, and 127.0.0.1 as its common name. OpenSSL 3.2 and later make it version 3 all the same.
    pub fn issue_version_1(&self, name: &str) {
        self.openssl(&format!(
            "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
             -subj /CN=127.0.0.1 -keyout {name}.key -out {name}.csr"
        ));
        self.openssl(&format!(
            "x509 -req -in {name}.csr -CA ca.crt -CAkey ca.key -days 1 -out {name}.crt"
        ));
    }

    fn create(&self, name: &str, more: &str) {
        self.openssl(&format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1 \
             -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
        ));
    }

    pub fn openssl(&self, words: &str) {
        stdout_of(
            Command::new("openssl")
                .current_dir(&self.0)
                .args(words.split_whitespace())
                .run(),
        );
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.chain("ca"));
        Arc::new(roots)
    }

    pub fn chain(&self, name: &str) -> Vec<CertificateDer<'static>> {
        vec![CertificateDer::from_pem_file(self.path(&format!("{name}.crt"))).unwrap()]
    }

    pub fn key(&self, name: &str) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_file(self.path(&format!("{name}.key"))).unwrap()
    }
}
