//! The web configuration file, in the format of Prometheus's exporter-toolkit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::bail;
use serde::Deserialize;

use crate::web::pem::Pem;

/// The file, and the certificates and key that it names.
#[derive(PartialEq)]
pub struct Sources {
    pub file: File,
    pub pems: Pems,
    pub paths: Vec<PathBuf>,
}

#[derive(PartialEq)]
pub struct Pems {
    pub cert: Option<Pem>,
    pub key: Option<Pem>,
    pub client_ca: Option<Pem>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys such as `tls_server_config` and `basic_auth_users`")]
pub struct File {
    pub tls_server_config: TlsServer,
    pub http_server_config: HttpServer,
    pub basic_auth_users: BTreeMap<String, String>,
    pub rate_limit: RateLimit,
}

/// As in the toolkit, an empty value is the same as none.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys such as `cert_file` and `key_file`")]
pub struct TlsServer {
    cert: String,
    cert_file: String,
    key: String,
    key_file: String,
    client_ca: String,
    client_ca_file: String,
    pub client_auth_type: String,
    pub client_allowed_sans: Vec<String>,
    pub min_version: String,
    pub max_version: String,
    pub cipher_suites: Vec<String>,
    pub prefer_server_cipher_suites: Option<bool>,
    pub curve_preferences: Vec<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "the keys `http2` and `headers`")]
pub struct HttpServer {
    pub http2: bool,
    pub headers: BTreeMap<String, String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "the keys `interval` and `burst`")]
pub struct RateLimit {
    pub interval: String,
    pub burst: u32,
}

impl Sources {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let file: File = crate::config::file::read(path, |file| file.deserialize())?.unwrap_or_default();
        let mut paths = vec![path.to_owned()];
        let mut pem = |key: &str, inline: &str, name: &str| match (inline, name) {
            ("", "") => Ok(None),
            (_, "") => Ok(Some(Pem::new(format!("`{key}`"), inline))),
            ("", _) if name.contains("-----") => bail!("`{key}_file` takes a path; PEM text goes under `{key}`"),
            ("", _) => Pem::read(paths.push_mut(path.with_file_name(name))).map(Some),
            _ => bail!("give `{key}` or `{key}_file`, not both"),
        };
        let tls = &file.tls_server_config;
        let pems = Pems {
            cert: pem("cert", &tls.cert, &tls.cert_file)?,
            key: pem("key", &tls.key, &tls.key_file)?,
            client_ca: pem("client_ca", &tls.client_ca, &tls.client_ca_file)?,
        };
        Ok(Self { file, pems, paths })
    }
}
