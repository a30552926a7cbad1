//! The web configuration file, in the format of Prometheus's exporter-toolkit. As there, an empty value is none.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use hyper::header::{HeaderMap, HeaderName};

use super::passwords::checked_hash;
use super::rate_limit::Rate;
use crate::duration::DAY;
use crate::pem::Pem;
use crate::yaml::{self, Fault, Fields, Node};

const KEYS: [&str; 4] = [
    "tls_server_config",
    "http_server_config",
    "basic_auth_users",
    "rate_limit",
];
const TLS_KEYS: [&str; 13] = [
    "cert",
    "cert_file",
    "key",
    "key_file",
    "client_ca",
    "client_ca_file",
    "client_auth_type",
    "client_allowed_sans",
    "min_version",
    "max_version",
    "cipher_suites",
    "prefer_server_cipher_suites",
    "curve_preferences",
];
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

impl File {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        // More likely a save that failed than a wish to let everyone in.
        yaml::read(path, |root| Self::interpret(root, path))?.with_context(|| {
            format!(
                "{} is empty; write `{{}}` in it to serve without TLS or passwords",
                path.display()
            )
        })
    }

    fn interpret(root: &Node, path: &Path) -> Result<Self, Fault> {
        let fields = root.fields(&KEYS)?;
        let mut file = Self {
            paths: vec![path.to_owned()],
            ..Self::default()
        };
        fields.read("tls_server_config", &mut file.tls, |node| {
            tls_server(node, path, &mut file.paths)
        })?;
        fields.read("http_server_config", &mut file.headers, http_server)?;
        fields.read("basic_auth_users", &mut file.hashes, hashes)?;
        fields.read("rate_limit", &mut file.rate, rate)?;
        Ok(file)
    }
}

fn tls_server(node: &Node, path: &Path, paths: &mut Vec<PathBuf>) -> Result<TlsServer, Fault> {
    let fields = node.fields(&TLS_KEYS)?;
    let list = |key| {
        fields
            .get(key)
            .into_iter()
            .flat_map(Node::items)
            .map(Node::word)
            .collect::<Result<_, _>>()
    };
    Ok(TlsServer {
        cert: pem(&fields, "cert", path, paths)?,
        key: pem(&fields, "key", path, paths)?,
        client_ca: pem(&fields, "client_ca", path, paths)?,
        client_auth_type: fields.optional("client_auth_type", Node::word)?,
        client_allowed_sans: list("client_allowed_sans")?,
        min_version: fields.optional("min_version", Node::word)?,
        max_version: fields.optional("max_version", Node::word)?,
        cipher_suites: list("cipher_suites")?,
        prefer_server_cipher_suites: fields.optional("prefer_server_cipher_suites", Node::flag)?,
        curve_preferences: list("curve_preferences")?,
    })
}

/// The text under `key`, or that of the file under `key_file`, which lies beside `path`.
fn pem(
    fields: &Fields,
    key: &str,
    path: &Path,
    paths: &mut Vec<PathBuf>,
) -> Result<Option<Pem>, Fault> {
    let inline = fields.optional(key, |text| Ok(Pem::new(format!("`{key}`"), text.text()?)))?;
    let from_file = fields.optional(&format!("{key}_file"), |name| match name.text()? {
        _ if inline.is_some() => Err(name.fault(format!("give `{key}` or `{key}_file`, not both"))),
        text if text.contains("-----") => {
            Err(name.fault(format!("this takes a path; PEM text goes under `{key}`")))
        }
        text => {
            Pem::read(paths.push_mut(path.with_file_name(text))).map_err(|error| name.fault(error))
        }
    })?;
    Ok(inline.or(from_file))
}

fn http_server(node: &Node) -> Result<HeaderMap, Fault> {
    let fields = node.fields(&["http2", "headers"])?;
    if fields.optional("http2", Node::flag)? == Some(true) {
        return Err(node.fault(
            "`http2: true` is not supported: the server speaks HTTP/1.1, as every scraper does",
        ));
    }
    let mut headers = HeaderMap::new();
    for entry in fields
        .get("headers")
        .map(Node::entries)
        .transpose()?
        .unwrap_or_default()
    {
        let Some(name) = ALLOWED_HEADERS
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(&entry.key))
        else {
            let allowed = ALLOWED_HEADERS.join(", ");
            return Err(entry.fault(format!(
                "the header `{}` cannot be set; these can: {allowed}",
                entry.key
            )));
        };
        if !entry.value.is_blank() {
            let value = entry.value.parse(|text| {
                text.parse()
                    .map_err(|_| "a header's value is one line of ASCII")
            })?;
            headers.insert(HeaderName::from_static(name), value);
        }
    }
    Ok(headers)
}

fn hashes(users: &Node) -> Result<BTreeMap<String, String>, Fault> {
    let mut hashes = BTreeMap::new();
    for user in users.entries()? {
        if user.key.contains(':') {
            return Err(user.fault("a user's name cannot hold a colon: write each as `name: hash`"));
        }
        hashes.insert(user.key.clone(), user.value.parse(checked_hash)?);
    }
    Ok(hashes)
}

fn rate(node: &Node) -> Result<Option<Rate>, Fault> {
    let fields = node.fields(&["interval", "burst"])?;
    let interval = fields.optional("interval", |time| time.duration(Duration::ZERO..=DAY))?;
    let burst = fields.optional("burst", |count| count.whole_number(0..=u32::MAX as usize))?;
    match (interval, burst.unwrap_or(0) as u32) {
        (None, 0) | (Some(Duration::ZERO), _) => Ok(None),
        (None, _) => Err(node.fault("`interval` is missing")),
        (_, 0) => Err(node.fault("`burst` must be at least 1, or no request would be answered")),
        (Some(interval), burst) => Ok(Some(Rate { interval, burst })),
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
    fn values_are_read_as_in_the_main_configuration() {
        let yaml = "rate_limit: {<<: {interval: 2M}, burst: '10'}\ntls_server_config: {cipher_suites: a, key_file: ''}";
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
