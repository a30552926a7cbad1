//! The `otlp` block of the configuration file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use hyper::Uri;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

/// The `otlp` block. What it leaves out comes from the `OTEL_*` variables.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys such as `endpoint` and `protocol`")]
pub struct Config {
    pub(super) endpoint: Option<Endpoint>,
    pub(super) protocol: Option<Protocol>,
    pub(super) interval: Option<Period>,
    pub(super) timeout: Option<Period>,
    pub(super) compression: Option<Compression>,
    pub(super) headers: Headers,
    pub(super) insecure: Option<bool>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) cert_file: Option<PathBuf>,
    pub(super) key_file: Option<PathBuf>,
    pub(super) resource_attributes: BTreeMap<String, String>,
}

/// Deserializes as `FromStr` parses, so that the file and the variables accept the same words.
macro_rules! deserialize_from_str {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Parsed(std::marker::PhantomData))
            }
        }
    )*};
}
deserialize_from_str!(Endpoint, Protocol, Period, Compression);

/// An error raised inside a visitor carries the value's own line.
struct Parsed<T>(std::marker::PhantomData<T>);

impl<T: FromStr<Err = anyhow::Error>> serde::de::Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("text")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.trim().parse().map_err(|error| E::custom(format!("{error:#}")))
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
        let uri: Uri = text.parse().map_err(|error| anyhow!("{error}: {EXAMPLE}"))?;
        let authority =
            uri.authority().filter(|a| !a.host().is_empty()).with_context(|| format!("no host: {EXAMPLE}"))?;
        ensure!(!authority.as_str().contains('@'), "give credentials in an `authorization` header, not in the URL");
        ensure!(authority.port().is_some() || authority.as_str() == authority.host(), "invalid port: {EXAMPLE}");
        ensure!(matches!(uri.scheme_str(), None | Some("http" | "https")), "unknown scheme: {EXAMPLE}");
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

/// An interval or a timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Period(pub Duration);

impl Period {
    const SHORTEST: Duration = Duration::from_millis(100);
    pub const LONGEST: Duration = Duration::from_hours(24);

    pub fn new(length: Duration) -> anyhow::Result<Self> {
        let shown = humantime::format_duration(length);
        ensure!((Self::SHORTEST..=Self::LONGEST).contains(&length), "{shown} is not between 100ms and 24h");
        Ok(Self(length))
    }
}

impl FromStr for Period {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Self::new(humantime::parse_duration(text).with_context(|| format!("{text:?} is not a duration like `30s`"))?)
    }
}

/// Request headers. Their values are secrets: neither `Debug` nor an error shows them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "yaml_serde::Value")]
pub(super) struct Headers(pub HeaderMap);

impl Headers {
    pub fn insert(&mut self, name: &str, value: &[u8]) -> anyhow::Result<()> {
        // What stands in a name's place may be a misplaced secret.
        let name: HeaderName = name.trim().parse().context("a header's name may hold no space or separator")?;
        let mut value = HeaderValue::from_bytes(value.trim_ascii())
            .with_context(|| format!("the value of the header `{name}` holds a control character"))?;
        value.set_sensitive(true);
        self.0.insert(name, value);
        Ok(())
    }
}

impl TryFrom<yaml_serde::Value> for Headers {
    type Error = anyhow::Error;

    fn try_from(yaml: yaml_serde::Value) -> anyhow::Result<Self> {
        const FORM: &str = "write `headers` as a map of `name: \"value\"`";
        let mut headers = Self::default();
        if !yaml.is_null() {
            for (name, value) in yaml.as_mapping().context(FORM)? {
                let number = value.as_u64().map(|number| number.to_string());
                let value = value.as_str().or(number.as_deref()).context(FORM)?;
                headers.insert(name.as_str().context(FORM)?, value.as_bytes())?;
            }
        }
        Ok(headers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(yaml: &str) -> String {
        yaml_serde::from_str::<Config>(yaml).unwrap_err().to_string()
    }

    #[test]
    fn a_bad_value_is_refused_with_its_cause_and_line() {
        for (line, cause) in [
            ("protocol: http/json", "use `grpc` or `http/protobuf`"),
            ("interval: 30", "like `30s`"),
            ("interval: 1ms", "between 100ms and 24h"),
            ("compression: zstd", "use `gzip` or `none`"),
            ("endpoint: grpc://collector:4317", "unknown scheme"),
            ("endpoint: http://collector:99999", "invalid port"),
            ("endpoint: /v1/metrics", "no host"),
            ("endpont: x", "unknown field"),
        ] {
            let message = refusal(&format!("insecure: true\n{line}"));
            assert!(message.contains(cause) && message.contains("line 2"), "{message}");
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
            "endpoint: https://me:s3cret@collector",
        ] {
            assert!(!refusal(yaml).contains("s3cret"), "{yaml}");
        }
        let config: Config = yaml_serde::from_str("headers: {Authorization: s3cret, tenant: 7}").unwrap();
        assert_eq!(config.headers.0["tenant"], "7");
        assert!(!format!("{config:?}").contains("s3cret"));
    }
}
