//! The `otlp` block of the configuration file.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use hyper::Uri;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use crate::duration::{self, DAY};
use crate::yaml::{Block, Flag, Literal, optional};

/// For intervals and timeouts.
pub(super) const PERIODS: RangeInclusive<Duration> = Duration::from_millis(100)..=DAY;

/// The `otlp` block. What it leaves out comes from the `OTEL_*` variables.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "optional")]
    pub(super) endpoint: Option<Endpoint>,
    #[serde(deserialize_with = "optional")]
    pub(super) protocol: Option<Protocol>,
    #[serde(deserialize_with = "optional")]
    pub(super) interval: Option<Period>,
    #[serde(deserialize_with = "optional")]
    pub(super) timeout: Option<Period>,
    #[serde(deserialize_with = "optional")]
    pub(super) compression: Option<Compression>,
    pub(super) headers: Headers,
    #[serde(deserialize_with = "optional")]
    pub(super) insecure: Option<Flag>,
    #[serde(deserialize_with = "optional")]
    pub(super) ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "optional")]
    pub(super) cert_file: Option<PathBuf>,
    #[serde(deserialize_with = "optional")]
    pub(super) key_file: Option<PathBuf>,
    pub(super) resource_attributes: Block<BTreeMap<String, Literal>>,
}

/// An interval or a timeout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        duration::parse(text, PERIODS).map(Self)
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
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Block<HashMap<Name, Secret>>")]
pub(super) struct Headers(pub HeaderMap);

#[derive(PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
struct Name(HeaderName);

#[derive(Deserialize)]
#[serde(try_from = "Literal")]
struct Secret(HeaderValue);

impl Headers {
    pub fn insert(&mut self, name: &str, value: &[u8]) -> anyhow::Result<()> {
        let Name(name) = name.to_owned().try_into()?;
        self.0.insert(name, Secret::new(value)?.0);
        Ok(())
    }
}

impl From<Block<HashMap<Name, Secret>>> for Headers {
    fn from(block: Block<HashMap<Name, Secret>>) -> Self {
        let pairs = block.0.into_iter().flatten();
        Self(pairs.map(|(name, value)| (name.0, value.0)).collect())
    }
}

impl TryFrom<String> for Name {
    type Error = anyhow::Error;

    // What stands in a name's place may be a misplaced secret, so the message does not repeat it.
    fn try_from(name: String) -> anyhow::Result<Self> {
        let name = name.trim().parse();
        name.map(Self)
            .context("a header's name may hold no space or separator")
    }
}

impl Secret {
    fn new(value: &[u8]) -> anyhow::Result<Self> {
        let mut value = HeaderValue::from_bytes(value.trim_ascii())
            .context("a header's value holds a control character")?;
        value.set_sensitive(true);
        Ok(Self(value))
    }
}

impl TryFrom<Literal> for Secret {
    type Error = anyhow::Error;

    fn try_from(value: Literal) -> anyhow::Result<Self> {
        Self::new(value.0.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(yaml: &str) -> String {
        crate::yaml::parse(yaml.as_bytes(), Ok::<Config, _>)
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
            Ok::<Config, _>,
        )
        .unwrap()
        .unwrap();
        assert_eq!(config.headers.0["tenant"], "0x7");
        assert!(!format!("{config:?}").contains("s3cret"));
    }
}
