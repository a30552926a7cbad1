//! The web configuration file, in the format of Prometheus's exporter-toolkit.
//!
//! As there, an empty value is none. But a key that turns a protection on is refused when it is empty: a template with
//! an unset variable leaves such keys, and the endpoint would be open.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use hyper::header::{HeaderMap, HeaderName};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::passwords::checked_hash;
use super::rate_limit::Rate;
use crate::duration::DAY;
use crate::pem::Pem;
use crate::yaml::{self, Block, Fault, Flag, Key, List, Text, optional};

const ALLOWED_HEADERS: [&str; 5] = [
    "content-security-policy",
    "strict-transport-security",
    "x-content-type-options",
    "x-frame-options",
    "x-xss-protection",
];

/// The file, with the certificates and key that it names.
#[derive(Default, PartialEq)]
pub struct File {
    pub tls: TlsServer,
    pub headers: HeaderMap,
    /// By user.
    pub hashes: BTreeMap<String, String>,
    pub rate: Option<Rate>,
    /// Every file that was read.
    pub paths: Vec<PathBuf>,
}

#[derive(Default, PartialEq)]
pub struct TlsServer {
    pub cert: Option<Pem>,
    pub key: Option<Pem>,
    pub client_ca: Option<Pem>,
    pub client_auth_type: Option<String>,
    pub client_allowed_sans: Vec<String>,
    pub min_version: Option<String>,
    pub max_version: Option<String>,
    pub cipher_suites: Vec<String>,
    pub prefer_server_cipher_suites: Option<bool>,
    pub curve_preferences: Vec<String>,
}

/// The file as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    tls_server_config: Key<Spanned<Block<TlsKeys>>>,
    http_server_config: Block<HttpKeys>,
    basic_auth_users: Key<Spanned<Block<BTreeMap<String, Text>>>>,
    rate_limit: Block<RateKeys>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TlsKeys {
    cert: Key<Text>,
    cert_file: Key<Text>,
    key: Key<Text>,
    key_file: Key<Text>,
    client_ca: Key<Text>,
    client_ca_file: Key<Text>,
    client_auth_type: Key<Text>,
    client_allowed_sans: Key<List>,
    #[serde(deserialize_with = "optional")]
    min_version: Option<String>,
    #[serde(deserialize_with = "optional")]
    max_version: Option<String>,
    cipher_suites: List,
    #[serde(deserialize_with = "optional")]
    prefer_server_cipher_suites: Option<Flag>,
    curve_preferences: List,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HttpKeys {
    /// It only permits HTTP/2. Clients negotiate the version, and get HTTP/1.1 either way.
    #[serde(rename = "http2", deserialize_with = "optional")]
    _http2: Option<Flag>,
    headers: Block<BTreeMap<String, Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RateKeys {
    interval: Key<Text>,
    burst: Key<Text>,
}

impl File {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        // An empty file is more likely a save that failed than a request to let everyone in.
        yaml::read(path, |keys| Self::resolve(keys, path))?.with_context(|| {
            format!(
                "{} is empty; write `{{}}` in it to serve without TLS or passwords",
                path.display()
            )
        })
    }

    fn resolve(keys: Keys, path: &Path) -> Result<Self, Fault> {
        let mut file = Self {
            paths: vec![path.to_owned()],
            headers: headers(keys.http_server_config.0.unwrap_or_default())?,
            rate: rate(&keys.rate_limit.0.unwrap_or_default())?,
            ..Self::default()
        };
        keys.tls_server_config.read(&mut file.tls, |block| {
            tls_server(block, path, &mut file.paths)
        })?;
        keys.basic_auth_users.read(&mut file.hashes, hashes)?;
        Ok(file)
    }
}

fn left_empty(key: &str, without: &str) -> String {
    format!("`{key}` is empty; fill it in, or remove it to serve without {without}")
}

fn tls_server(
    block: &Spanned<Block<TlsKeys>>,
    path: &Path,
    paths: &mut Vec<PathBuf>,
) -> Result<TlsServer, Fault> {
    let Some(keys) = &block.value.0 else {
        return Err(Fault::at(block, left_empty("tls_server_config", "TLS")));
    };
    let mut pem = |key, inline, file| pem(key, inline, file, path, paths);
    let mut tls = TlsServer {
        cert: pem("cert", &keys.cert, &keys.cert_file)?,
        key: pem("key", &keys.key, &keys.key_file)?,
        client_ca: pem("client_ca", &keys.client_ca, &keys.client_ca_file)?,
        client_auth_type: keys.client_auth_type.filled().map(Text::word).transpose()?,
        client_allowed_sans: Vec::new(),
        min_version: keys.min_version.clone(),
        max_version: keys.max_version.clone(),
        cipher_suites: keys.cipher_suites.words()?,
        prefer_server_cipher_suites: keys.prefer_server_cipher_suites.map(|flag| flag.0),
        curve_preferences: keys.curve_preferences.words()?,
    };
    keys.client_allowed_sans
        .read(&mut tls.client_allowed_sans, List::words)?;

    if tls == TlsServer::default() {
        return Err(Fault::at(block, left_empty("tls_server_config", "TLS")));
    }
    match (&keys.client_auth_type.0, &keys.client_allowed_sans.0) {
        (Some(kind), _) if kind.is_blank() => {
            Err(kind.fault(left_empty("client_auth_type", "client certificates")))
        }
        (_, Some(names)) if names.items.iter().all(Text::is_blank) => Err(names.fault(left_empty(
            "client_allowed_sans",
            "a check of clients' names",
        ))),
        _ => Ok(tls),
    }
}

/// The text under `key`, or that of the file under `key_file`, which lies beside `path`.
fn pem(
    key: &str,
    inline: &Key<Text>,
    file: &Key<Text>,
    path: &Path,
    paths: &mut Vec<PathBuf>,
) -> Result<Option<Pem>, Fault> {
    match (inline.filled(), file.filled()) {
        (Some(_), Some(name)) => Err(name.fault(format!("give `{key}` or `{key}_file`, not both"))),
        (Some(text), None) => Ok(Some(Pem::new(format!("`{key}`"), text.text()?))),
        (None, Some(name)) if name.text()?.contains("-----") => {
            Err(name.fault(format!("this takes a path; PEM text goes under `{key}`")))
        }
        (None, Some(name)) => Pem::read(paths.push_mut(path.with_file_name(name.text()?)))
            .map(Some)
            .map_err(|error| name.fault(error)),
        (None, None) => {
            let without = match key {
                "client_ca" => "client certificates",
                _ => "TLS",
            };
            match (&inline.0, &file.0) {
                (_, Some(blank)) => Err(blank.fault(left_empty(&format!("{key}_file"), without))),
                (Some(blank), None) => Err(blank.fault(left_empty(key, without))),
                (None, None) => Ok(None),
            }
        }
    }
}

fn headers(keys: HttpKeys) -> Result<HeaderMap, Fault> {
    let mut headers = HeaderMap::new();
    for (given, value) in keys.headers.0.unwrap_or_default() {
        let Some(name) = ALLOWED_HEADERS
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(&given))
        else {
            let allowed = ALLOWED_HEADERS.join(", ");
            return Err(value.fault(format!(
                "the header `{given}` cannot be set; these can: {allowed}"
            )));
        };
        if !value.is_blank() {
            let value = value.parse(|text| {
                text.parse()
                    .map_err(|_| "a header's value is one line of ASCII")
            })?;
            headers.insert(HeaderName::from_static(name), value);
        }
    }
    Ok(headers)
}

fn hashes(
    users: &Spanned<Block<BTreeMap<String, Text>>>,
) -> Result<BTreeMap<String, String>, Fault> {
    let mut hashes = BTreeMap::new();
    for (user, hash) in users.value.0.iter().flatten() {
        if user.contains(':') {
            return Err(hash.fault("a user's name cannot hold a colon: write each as `name: hash`"));
        }
        hashes.insert(user.clone(), hash.parse(checked_hash)?);
    }
    if hashes.is_empty() {
        return Err(Fault::at(
            users,
            left_empty("basic_auth_users", "passwords"),
        ));
    }
    Ok(hashes)
}

fn rate(keys: &RateKeys) -> Result<Option<Rate>, Fault> {
    let burst = match keys.burst.filled() {
        Some(count) => count.whole_number(0..=u32::MAX as usize)? as u32,
        None => 0,
    };
    let Some(time) = keys.interval.filled() else {
        return match keys.burst.filled() {
            Some(count) if burst > 0 => Err(count.fault("`interval` is missing")),
            _ => Ok(None),
        };
    };
    match time.duration(Duration::ZERO..=DAY)? {
        Duration::ZERO => Ok(None),
        _ if burst == 0 => {
            Err(time.fault("`burst` must be at least 1, or no request would be answered"))
        }
        interval => Ok(Some(Rate { interval, burst })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> Result<File, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, yaml).unwrap();
        File::read(file.path()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn an_empty_file_does_not_let_everyone_in() {
        for yaml in ["", "# tls_server_config:\n", "---\n"] {
            assert!(read(yaml).err().unwrap().contains("is empty"));
        }
        assert!(read("{}").unwrap().tls == TlsServer::default());
    }

    #[test]
    fn an_unset_template_variable_does_not_let_everyone_in() {
        let tls = |more| format!("tls_server_config:\n  cert: a\n  key: b\n  {more}\n");
        for (yaml, key) in [
            ("basic_auth_users:\n".to_owned(), "basic_auth_users"),
            ("basic_auth_users: {}".to_owned(), "basic_auth_users"),
            ("basic_auth_users: ''".to_owned(), "basic_auth_users"),
            ("tls_server_config:\n".to_owned(), "tls_server_config"),
            ("tls_server_config: {}".to_owned(), "tls_server_config"),
            (
                "tls_server_config:\n  cert_file:\n  key_file:\n".to_owned(),
                "cert_file",
            ),
            ("tls_server_config: {cert: '', key: ''}".to_owned(), "cert"),
            (tls("client_ca_file: ''"), "client_ca_file"),
            (tls("client_auth_type:"), "client_auth_type"),
            (tls("client_allowed_sans: []"), "client_allowed_sans"),
        ] {
            let message = read(&yaml).err().unwrap();
            assert!(message.contains(&format!("`{key}` is empty")), "{message}");
        }
        assert!(read(&tls("cert_file: ''")).is_ok());
    }

    #[test]
    fn values_are_read_as_in_the_main_configuration() {
        let yaml = "rate_limit: {<<: {interval: 2M}, burst: '10'}\ntls_server_config: {cipher_suites: a, min_version: ''}";
        let file = read(yaml).unwrap();
        assert!(
            file.rate
                == Some(Rate {
                    interval: Duration::from_mins(2),
                    burst: 10
                })
        );
        assert_eq!(file.tls.cipher_suites, ["a"]);
        assert!(
            read("rate_limit: {interval: 0, burst: 5}")
                .unwrap()
                .rate
                .is_none()
        );
    }

    #[test]
    fn a_misplaced_secret_is_not_repeated() {
        for yaml in [
            "s3cret",
            "basic_auth_users:\n  ann:s3cret",
            "basic_auth_users: {'ann:s3cret': }",
        ] {
            let message = read(yaml).err().unwrap();
            assert!(
                message.contains(": line ") && !message.contains("s3cret"),
                "{message}"
            );
        }
    }
}
