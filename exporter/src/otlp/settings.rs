//! The `otlp` block and the standard `OTEL_*` variables, merged and checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hyper::{HeaderMap, Uri};
use percent_encoding::percent_decode_str;

use super::config::{Compression, Config, Endpoint, Headers, PERIODS, Protocol};
use crate::duration;

const HTTP_PATH: &str = "/v1/metrics";
pub(super) const GRPC_PATH: &str =
    "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";
/// The specification's defaults.
const INTERVAL: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(10);
const PUSH_TIMEOUT: Duration = Duration::from_secs(30);

/// Where and how to push.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(super) url: Uri,
    pub(super) protocol: Protocol,
    pub(super) compression: Compression,
    pub(super) headers: HeaderMap,
    pub(super) interval: Duration,
    /// For one request.
    pub(super) timeout: Duration,
    /// For all requests of a push, with their retries.
    pub(super) push_timeout: Duration,
    pub(super) ca_file: Option<PathBuf>,
    /// The certificate's file and the key's.
    pub(super) client_files: Option<(PathBuf, PathBuf)>,
    pub(super) resource_attributes: BTreeMap<String, String>,
}

impl Settings {
    /// `None` if neither the block nor the environment asks for OTLP.
    pub fn resolve(block: Option<&Config>) -> anyhow::Result<Option<Self>> {
        let lookup =
            |name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        Self::merge(block, &Environment(&lookup)).context("cannot set up OTLP")
    }

    fn merge(block: Option<&Config>, env: &Environment) -> anyhow::Result<Option<Self>> {
        let is_otlp = |list: String| {
            list.split(',')
                .any(|name| name.trim().eq_ignore_ascii_case("otlp"))
        };
        let wanted = env.get("OTEL_METRICS_EXPORTER").map(is_otlp);
        if env
            .get("OTEL_SDK_DISABLED")
            .is_some_and(|value| is_true(&value))
            || wanted == Some(false)
        {
            block.inspect(|_| {
                tracing::warn!(
                    "OTEL_SDK_DISABLED or OTEL_METRICS_EXPORTER turns the `otlp` block off"
                )
            });
            return Ok(None);
        }
        if block.is_none() && wanted.is_none() && env.get(&env.exporter("ENDPOINT")).is_none() {
            return Ok(None);
        }
        if env
            .get("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE")
            .is_some_and(|v| !v.eq_ignore_ascii_case("cumulative"))
        {
            tracing::warn!(
                "sums are always cumulative, whatever OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE says"
            );
        }

        let block = block.cloned().unwrap_or_default();
        let protocol = env
            .fill(block.protocol, &env.exporter("PROTOCOL"), str::parse)?
            .unwrap_or(Protocol::Http);
        let url = url(&block, protocol, env)?;
        let file = |given: Option<PathBuf>, option| {
            given.or_else(|| env.get(&env.exporter(option)).map(PathBuf::from))
        };
        let ca_file = file(block.ca_file, "CERTIFICATE");
        let client_files = match (
            file(block.cert_file, "CLIENT_CERTIFICATE"),
            file(block.key_file, "CLIENT_KEY"),
        ) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => bail!("a client certificate and its key must be given together"),
        };
        ensure!(
            url.scheme_str() == Some("https") || (ca_file.is_none() && client_files.is_none()),
            "certificates are given, but the endpoint is not encrypted: start it with https://"
        );

        let mut headers = env
            .fill(None, &env.exporter("HEADERS"), headers)?
            .unwrap_or_default()
            .0;
        headers.extend(block.headers.0);
        let mut resource_attributes = env
            .fill(None, "OTEL_RESOURCE_ATTRIBUTES", attributes)?
            .unwrap_or_default();
        resource_attributes.extend(
            env.get("OTEL_SERVICE_NAME")
                .map(|name| ("service.name".to_owned(), name)),
        );
        let configured = block.resource_attributes.0.into_iter().flatten();
        resource_attributes.extend(configured.map(|(name, value)| (name, value.0)));

        let timeout = env
            .fill(
                block.timeout.map(|period| period.0),
                &env.exporter("TIMEOUT"),
                time_limit,
            )?
            .unwrap_or(TIMEOUT);
        let push_timeout = env.fill(None, "OTEL_METRIC_EXPORT_TIMEOUT", time_limit)?;
        let compression = env.fill(block.compression, &env.exporter("COMPRESSION"), str::parse)?;
        Ok(Some(Self {
            url,
            protocol,
            compression: compression.unwrap_or(Compression::Gzip),
            headers,
            interval: env
                .fill(
                    block.interval.map(|period| period.0),
                    "OTEL_METRIC_EXPORT_INTERVAL",
                    milliseconds,
                )?
                .unwrap_or(INTERVAL),
            timeout,
            push_timeout: push_timeout.unwrap_or(timeout.max(PUSH_TIMEOUT)),
            ca_file,
            client_files,
            resource_attributes,
        }))
    }

    /// How long series must outlive their process for a push to carry their last counts, even if one push is late or lost.
    pub fn least_keep_exited(&self) -> Duration {
        2 * self.interval
    }

    /// The files that each push reads.
    pub fn files(&self) -> Vec<PathBuf> {
        self.client_files
            .clone()
            .into_iter()
            .flat_map(<[_; 2]>::from)
            .chain(self.ca_file.clone())
            .collect()
    }

    /// The receiver, for the log. A path or query may hold a token.
    pub fn receiver(&self) -> String {
        format!(
            "{}://{}",
            self.url.scheme_str().unwrap_or_default(),
            self.url.authority().map_or("", |a| a.as_str())
        )
    }
}

fn url(block: &Config, protocol: Protocol, env: &Environment) -> anyhow::Result<Uri> {
    let variable = env.exporter("ENDPOINT");
    // There is no default: process names go only where somebody sent them.
    let Endpoint(given) = env
        .fill(block.endpoint.clone(), &variable, str::parse)?
        .context("no endpoint is given: set `otlp.endpoint` or OTEL_EXPORTER_OTLP_ENDPOINT")?;
    let insecure = block.insecure.map(|flag| flag.0).or_else(|| {
        env.get(&env.exporter("INSECURE"))
            .map(|value| is_true(&value))
    });
    let scheme = given.scheme_str().unwrap_or(if insecure == Some(true) {
        "http"
    } else {
        "https"
    });
    let base = given.path().trim_end_matches('/');
    let mut path = match protocol {
        Protocol::Grpc if base.is_empty() && given.query().is_none() => GRPC_PATH.to_owned(),
        Protocol::Grpc => {
            bail!("a gRPC endpoint has no path: remove it, or use the protocol `http/protobuf`")
        }
        Protocol::Http if block.endpoint.is_none() && variable.contains("METRICS") => {
            format!("/{}", given.path().trim_start_matches('/'))
        }
        Protocol::Http => format!(
            "{}{HTTP_PATH}",
            base.strip_suffix(HTTP_PATH).unwrap_or(base)
        ),
    };
    path.extend(given.query().into_iter().flat_map(|query| ["?", query]));
    let authority = given.authority().map_or("", |authority| authority.as_str());
    Ok(Uri::builder()
        .scheme(scheme)
        .authority(authority)
        .path_and_query(path)
        .build()?)
}

struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Environment<'_> {
    /// An empty variable counts as unset.
    fn get(&self, name: &str) -> Option<String> {
        self.0(name)
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty())
    }

    /// The variable for an option of the exporter: the one for metrics if it is set, else the one for all signals.
    fn exporter(&self, option: &str) -> String {
        let specific = format!("OTEL_EXPORTER_OTLP_METRICS_{option}");
        if self.get(&specific).is_some() {
            specific
        } else {
            format!("OTEL_EXPORTER_OTLP_{option}")
        }
    }

    /// What the block gave, or else the variable.
    fn fill<T>(
        &self,
        given: Option<T>,
        name: &str,
        parse: fn(&str) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        given
            .map(Ok)
            .or_else(|| {
                self.get(name)
                    .map(|value| parse(&value).context(name.to_owned()))
            })
            .transpose()
    }
}

fn is_true(text: &str) -> bool {
    text.eq_ignore_ascii_case("true")
}

fn milliseconds(text: &str) -> anyhow::Result<Duration> {
    let count = text
        .parse()
        .ok()
        .with_context(|| format!("{text:?} is not a whole number of milliseconds"))?;
    duration::within(Duration::from_millis(count), PERIODS).map_err(anyhow::Error::msg)
}

/// Zero stands for no limit.
fn time_limit(text: &str) -> anyhow::Result<Duration> {
    if text == "0" {
        Ok(*PERIODS.end())
    } else {
        milliseconds(text)
    }
}

fn headers(list: &str) -> anyhow::Result<Headers> {
    let mut headers = Headers::default();
    pairs(list)?
        .iter()
        .try_for_each(|(name, value)| headers.insert(name, value))?;
    Ok(headers)
}

fn attributes(list: &str) -> anyhow::Result<BTreeMap<String, String>> {
    pairs(list)?
        .into_iter()
        .map(|(name, value)| Ok((name, String::from_utf8(value)?)))
        .collect()
}

/// Splits `name=value,name=value`, in which both sides are percent-encoded.
fn pairs(list: &str) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let pair = |entry: &str| {
        let (name, value) = entry
            .split_once('=')
            .context("write it as `name=value,name=value`, with %2C for a comma")?;
        Ok((
            percent_decode_str(name.trim()).decode_utf8()?.into_owned(),
            percent_decode_str(value.trim()).collect(),
        ))
    };
    list.split(',')
        .filter(|entry| !entry.trim().is_empty())
        .map(pair)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `variables`, `~` stands for `OTEL_EXPORTER_OTLP_`.
    fn merge(block: Option<&str>, variables: &[&str]) -> anyhow::Result<Option<Settings>> {
        let block =
            block.and_then(|yaml| crate::yaml::parse(yaml.as_bytes(), Ok::<Config, _>).unwrap());
        let lookup = |name: &str| {
            let mut all = variables
                .iter()
                .map(|variable| variable.split_once('=').unwrap());
            all.find(|(known, _)| known.replace('~', "OTEL_EXPORTER_OTLP_") == name)
                .map(|(_, value)| value.to_owned())
        };
        Settings::merge(block.as_ref(), &Environment(&lookup))
    }

    #[test]
    fn it_is_off_unless_asked_for() {
        for variables in [
            &[][..],
            &["~ENDPOINT= "],
            &["~PROTOCOL=nonsense", "OTEL_SERVICE_NAME=x"],
            &["~ENDPOINT=http://c", "OTEL_SDK_DISABLED=TRUE"],
            &["~ENDPOINT=http://c", "OTEL_METRICS_EXPORTER=none"],
        ] {
            assert!(merge(None, variables).unwrap().is_none(), "{variables:?}");
        }
    }

    #[test]
    fn urls_follow_the_specification() {
        let grpc = |scheme| format!("{scheme}://c:4317{GRPC_PATH}");
        for (block, variables, url) in [
            (
                None,
                &["~ENDPOINT=http://c:4318"][..],
                "http://c:4318/v1/metrics",
            ),
            (
                None,
                &["~ENDPOINT=https://c/otlp/?t=1"],
                "https://c/otlp/v1/metrics?t=1",
            ),
            (
                None,
                &["~ENDPOINT=http://other", "~METRICS_ENDPOINT=http://c/in"],
                "http://c/in",
            ),
            (
                None,
                &["~METRICS_ENDPOINT=http://[::1]:1"],
                "http://[::1]:1/",
            ),
            (
                None,
                &["~ENDPOINT=c:4317", "~PROTOCOL=GRPC"],
                &grpc("https"),
            ),
            (
                None,
                &["~ENDPOINT=c:4317", "~PROTOCOL=grpc", "~INSECURE=true"],
                &grpc("http"),
            ),
            (
                None,
                &[
                    "~ENDPOINT=https://c:4317/",
                    "~METRICS_PROTOCOL=grpc",
                    "~INSECURE=true",
                ],
                &grpc("https"),
            ),
            (
                Some("endpoint: http://c"),
                &["~METRICS_ENDPOINT=http://other"],
                "http://c/v1/metrics",
            ),
            (
                Some("endpoint: http://c/v1/metrics"),
                &[],
                "http://c/v1/metrics",
            ),
        ] {
            assert_eq!(
                merge(block, variables).unwrap().unwrap().url.to_string(),
                url
            );
        }
    }

    #[test]
    fn the_block_wins_key_by_key() {
        let block = "{interval: 5s, headers: {b: block}, resource_attributes: {team: block}}";
        let variables = [
            "~ENDPOINT=http://c",
            "~HEADERS=Authorization = Basic%20YQ==, b=env,",
            "~TIMEOUT=2500",
            "OTEL_METRIC_EXPORT_INTERVAL=1000",
            "OTEL_RESOURCE_ATTRIBUTES=service.name=loses,team=env,place=a%2Cb",
            "OTEL_SERVICE_NAME=wins",
        ];
        let settings = merge(Some(block), &variables).unwrap().unwrap();
        assert_eq!(
            (settings.interval.as_millis(), settings.timeout.as_millis()),
            (5000, 2500)
        );
        assert_eq!(
            [&settings.headers["authorization"], &settings.headers["b"]],
            ["Basic YQ==", "block"]
        );
        assert_eq!(
            settings.resource_attributes.values().collect::<Vec<_>>(),
            ["a,b", "wins", "block"]
        );
    }

    #[test]
    fn mistakes_are_named_and_secrets_are_not() {
        for (variable, cause) in [
            (
                "~HEADERS=Bearer s3cret",
                "OTEL_EXPORTER_OTLP_HEADERS: write it as",
            ),
            ("~HEADERS=Authorization: Basic s3cret==", "a header's name"),
            ("~HEADERS=a=s3cret%0D%0Ab: c", "control character"),
            ("OTEL_METRIC_EXPORT_INTERVAL=30s", "milliseconds"),
            ("~CLIENT_KEY=key.pem", "together"),
            ("~CERTIFICATE=ca.pem", "not encrypted"),
            ("~PROTOCOL=grpc", "has no path"),
        ] {
            let message = format!(
                "{:#}",
                merge(None, &["~ENDPOINT=http://c/s3cret", variable]).unwrap_err()
            );
            assert!(
                message.contains(cause) && !message.contains("s3cret"),
                "{message}"
            );
        }
        assert!(
            merge(None, &["OTEL_METRICS_EXPORTER=otlp"])
                .unwrap_err()
                .to_string()
                .contains("no endpoint")
        );
    }
}
