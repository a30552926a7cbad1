//! The `otlp` block of the configuration file.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use hyper::Uri;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};

use crate::duration::DAY;
use crate::yaml::{Fault, Node};

const KEYS: [&str; 11] = [
    "endpoint",
    "protocol",
    "interval",
    "timeout",
    "compression",
    "headers",
    "insecure",
    "ca_file",
    "cert_file",
    "key_file",
    "resource_attributes",
];
/// For intervals and timeouts.
pub(super) const PERIODS: RangeInclusive<Duration> = Duration::from_millis(100)..=DAY;

/// The `otlp` block. What it leaves out comes from the `OTEL_*` variables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub(super) endpoint: Option<Endpoint>,
    pub(super) protocol: Option<Protocol>,
    pub(super) interval: Option<Duration>,
    pub(super) timeout: Option<Duration>,
    pub(super) compression: Option<Compression>,
    pub(super) headers: Headers,
    pub(super) insecure: Option<bool>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) cert_file: Option<PathBuf>,
    pub(super) key_file: Option<PathBuf>,
    pub(super) resource_attributes: BTreeMap<String, String>,
}

impl Config {
    pub fn read(block: &Node) -> Result<Self, Fault> {
        let fields = block.fields(&KEYS)?;
        let period = |key| fields.optional(key, |time| time.duration(PERIODS));
        let file = |key| fields.optional(key, |path| path.text().map(PathBuf::from));
        Ok(Self {
            endpoint: fields.optional("endpoint", |url| url.parse(str::parse))?,
            protocol: fields.optional("protocol", |name| name.parse(str::parse))?,
            interval: period("interval")?,
            timeout: period("timeout")?,
            compression: fields.optional("compression", |name| name.parse(str::parse))?,
            headers: fields
                .optional("headers", Headers::read)?
                .unwrap_or_default(),
            insecure: fields.optional("insecure", Node::flag)?,
            ca_file: file("ca_file")?,
            cert_file: file("cert_file")?,
            key_file: file("key_file")?,
            resource_attributes: fields
                .optional("resource_attributes", Node::pairs)?
                .unwrap_or_default(),
        })
    }
}

/// A receiver's URL, or `host:port`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Endpoint(pub Uri);

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    // The text may hold a password, so no message repeats it.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        const EXAMPLE: &str = "write the endpoint like http://collector:4318";
        let uri: Uri = text
            .parse()
            .map_err(|error| anyhow!("{error}: {EXAMPLE}"))?;
        let authority = uri
            .authority()
            .filter(|a| !a.host().is_empty())
            .with_context(|| format!("no host: {EXAMPLE}"))?;
        ensure!(
            !authority.as_str().contains('@'),
            "give credentials in an `authorization` header, not in the URL"
        );
        ensure!(
            authority.port().is_some() || authority.as_str() == authority.host(),
            "invalid port: {EXAMPLE}"
        );
        ensure!(
            matches!(uri.scheme_str(), None | Some("http" | "https")),
            "unknown scheme: {EXAMPLE}"
        );
        Ok(Self(uri))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Grpc,
    Http,
}

impl FromStr for Protocol {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "grpc" => Ok(Self::Grpc),
            "http/protobuf" | "http" => Ok(Self::Http),
            _ => bail!("the protocol {text:?} is not supported: use `grpc` or `http/protobuf`"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Compression {
    Gzip,
    None,
}

impl FromStr for Compression {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "gzip" => Ok(Self::Gzip),
            "none" => Ok(Self::None),
            _ => bail!("the compression {text:?} is not supported: use `gzip` or `none`"),
        }
    }
}

/// Request headers. Their values are secrets: neither `Debug` nor an error shows them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Headers(pub HeaderMap);

impl Headers {
    pub fn insert(&mut self, name: &str, value: &[u8]) -> anyhow::Result<()> {
        // What stands in a name's place may be a misplaced secret.
        let name: HeaderName = name
            .trim()
            .parse()
            .context("a header's name may hold no space or separator")?;
        let mut value = HeaderValue::from_bytes(value.trim_ascii()).with_context(|| {
            format!("the value of the header `{name}` holds a control character")
        })?;
        value.set_sensitive(true);
        self.0.insert(name, value);
        Ok(())
    }

    fn read(map: &Node) -> Result<Self, Fault> {
        let mut headers = Self::default();
        for entry in map.entries()? {
            // The message about a value would begin with its key.
            let value = entry
                .value
                .text()
                .map_err(|_| entry.fault("write each header as `name: \"value\"`"))?;
            headers
                .insert(&entry.key, value.as_bytes())
                .map_err(|error| entry.fault(error))?;
        }
        Ok(headers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(yaml: &str) -> String {
        crate::yaml::parse(yaml.as_bytes(), Config::read)
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn a_bad_value_is_refused_with_its_cause_and_line() {
        for (line, cause) in [
            ("protocol: http/json", "use `grpc` or `http/protobuf`"),
            ("interval: 30", "with a unit"),
            ("interval: 1ms", "between 100ms and 24h"),
            ("compression: zstd", "use `gzip` or `none`"),
            ("endpoint: grpc://collector:4317", "unknown scheme"),
            ("endpoint: http://collector:99999", "invalid port"),
            ("endpoint: /v1/metrics", "no host"),
            ("endpont: x", "did you mean `endpoint`?"),
        ] {
            let message = refusal(&format!("insecure: true\n{line}"));
            assert!(
                message.contains(cause) && message.contains("line 2"),
                "{message}"
            );
        }
    }

    #[test]
    fn secrets_are_never_shown() {
        for yaml in [
            "headers: 'authorization: s3cret'",
            "headers: [s3cret]",
            "headers: {a: [s3cret]}",
            "headers: {a: \"s3cret\\0x\"}",
            "headers: {Bearer s3cret: a}",
            "headers: {authorization:s3cret}",
            "endpoint: https://me:s3cret@collector",
        ] {
            assert!(!refusal(yaml).contains("s3cret"), "{yaml}");
        }
        let config = crate::yaml::parse(
            b"headers: {Authorization: s3cret, tenant: 0x7}",
            Config::read,
        )
        .unwrap()
        .unwrap();
        assert_eq!(config.headers.0["tenant"], "0x7");
        assert!(!format!("{config:?}").contains("s3cret"));
    }
}
