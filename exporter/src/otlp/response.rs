//! What a receiver's answer means, by the OTLP specification.

use std::io::Read;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use hyper::header::{CONTENT_TYPE, RETRY_AFTER};
use hyper::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceResponse;
use percent_encoding::percent_decode_str;
use prost::Message;

pub const MAX_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// Taken, but for `rejected` points. The message may be a mere warning.
    Delivered { rejected: u64, message: String },
    /// Turned down for good.
    Refused(String),
    /// Worth another try, and no sooner than `wait` if the receiver says so.
    Retry {
        message: String,
        wait: Option<Duration>,
    },
}

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

/// `google.protobuf.Any`.
#[derive(Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

/// `google.rpc.RetryInfo`.
#[derive(Message)]
struct RetryInfo {
    #[prost(message, required, tag = "1")]
    delay: Delay,
}

/// `google.protobuf.Duration`.
#[derive(Message)]
struct Delay {
    #[prost(uint64, tag = "1")]
    seconds: u64,
    #[prost(uint32, tag = "2")]
    nanos: u32,
}

pub fn http(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Outcome {
    if status.is_success() {
        return match text(headers, CONTENT_TYPE.as_str()) {
            Some(kind) if kind.starts_with("text/html") => {
                Outcome::Refused("a web page answered, not OTLP".into())
            }
            _ => delivered(body),
        };
    }
    let detail = Status::decode(body).map_or_else(
        |_| String::from_utf8_lossy(body).into_owned(),
        |s| s.message,
    );
    let message = format!("HTTP {status} {}", detail.trim());
    match status.as_u16() {
        429 | 502 | 503 | 504 => Outcome::Retry {
            message,
            wait: retry_after(headers),
        },
        _ => Outcome::Refused(message),
    }
}

/// `headers` include the trailers.
pub fn grpc(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Outcome {
    let Some(code) = text(headers, "grpc-status") else {
        let message = "the answer has no gRPC status".to_owned();
        return if status.is_success() {
            Outcome::Refused(message)
        } else {
            http(status, headers, body)
        };
    };
    let wait = retry_info(headers);
    let (name, retry) = match code {
        "0" => return delivered(&grpc_message(body).unwrap_or_default()),
        "1" => ("CANCELLED", true),
        "3" => ("INVALID_ARGUMENT", false),
        "4" => ("DEADLINE_EXCEEDED", true),
        "7" => ("PERMISSION_DENIED", false),
        "8" => ("RESOURCE_EXHAUSTED", wait.is_some()),
        "10" => ("ABORTED", true),
        "11" => ("OUT_OF_RANGE", true),
        "12" => ("UNIMPLEMENTED", false),
        "13" => ("INTERNAL", false),
        "14" => ("UNAVAILABLE", true),
        "15" => ("DATA_LOSS", true),
        "16" => ("UNAUTHENTICATED", false),
        other => (other, false),
    };
    let detail =
        percent_decode_str(text(headers, "grpc-message").unwrap_or_default()).decode_utf8_lossy();
    let message = format!("gRPC status {name} {detail}");
    if retry {
        Outcome::Retry { message, wait }
    } else {
        Outcome::Refused(message)
    }
}

fn delivered(body: &[u8]) -> Outcome {
    let partial = ExportMetricsServiceResponse::decode(body)
        .unwrap_or_default()
        .partial_success
        .unwrap_or_default();
    Outcome::Delivered {
        rejected: partial.rejected_data_points.try_into().unwrap_or(0),
        message: partial.error_message,
    }
}

fn grpc_message(body: &[u8]) -> Option<Vec<u8>> {
    let (&[compressed, _, _, _, _], message) = body.split_first_chunk()?;
    if compressed == 0 {
        return Some(message.to_vec());
    }
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(message)
        .take(MAX_BYTES as u64)
        .read_to_end(&mut plain)
        .ok()?;
    Some(plain)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = text(headers, RETRY_AFTER.as_str())?;
    let until_date = || {
        httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    value
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
}

fn retry_info(headers: &HeaderMap) -> Option<Duration> {
    let status = BASE64_STANDARD_NO_PAD
        .decode(text(headers, "grpc-status-details-bin")?.trim_end_matches('='))
        .ok()?;
    let details = Status::decode(&*status).ok()?.details;
    let info = details
        .iter()
        .find(|any| any.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let Delay { seconds, nanos } = RetryInfo::decode(&*info.value).ok()?.delay;
    Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanos.into()))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect()
    }

    fn wait(outcome: Outcome) -> Option<Option<Duration>> {
        if let Outcome::Retry { wait, .. } = outcome {
            Some(wait)
        } else {
            None
        }
    }

    #[test]
    fn only_the_specified_statuses_are_retried() {
        let none = HeaderMap::new();
        let retried =
            |code: &u16| wait(http(StatusCode::from_u16(*code).unwrap(), &none, b"")).is_some();
        assert_eq!(
            (200..600).filter(retried).collect::<Vec<_>>(),
            [429, 502, 503, 504]
        );
        let retried = |code: &u8| {
            wait(grpc(
                StatusCode::OK,
                &headers(&[("grpc-status", &code.to_string())]),
                b"",
            ))
            .is_some()
        };
        assert_eq!(
            (0..20).filter(retried).collect::<Vec<_>>(),
            [1, 4, 10, 11, 14, 15]
        );
        assert_eq!(wait(grpc(StatusCode::BAD_GATEWAY, &none, b"")), Some(None));
    }

    #[test]
    fn the_receiver_may_set_the_wait() {
        let after = |value: &str| {
            wait(http(
                StatusCode::TOO_MANY_REQUESTS,
                &headers(&[("retry-after", value)]),
                b"",
            ))
        };
        assert_eq!(after("7"), Some(Some(Duration::from_secs(7))));
        assert_eq!(after("soon"), Some(None));
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(1));
        assert!(after(&date).flatten().unwrap() > Duration::from_mins(50));

        let status =
            b"\x08\x08\x1a\x34\x0a\x28type.googleapis.com/google.rpc.RetryInfo\x12\x08\x0a\x06\x08\x03\x10\xc0\x84\x3d";
        let details = BASE64_STANDARD_NO_PAD.encode(status);
        let exhausted = headers(&[("grpc-status", "8"), ("grpc-status-details-bin", &details)]);
        assert_eq!(
            wait(grpc(StatusCode::OK, &exhausted, b"")),
            Some(Some(Duration::from_millis(3001)))
        );
    }

    #[test]
    fn a_login_page_is_no_delivery() {
        let outcome = http(
            StatusCode::OK,
            &headers(&[("content-type", "text/html; charset=utf-8")]),
            b"<html>",
        );
        assert!(matches!(outcome, Outcome::Refused(_)));
    }

    #[test]
    fn no_answer_causes_a_panic() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let body: Vec<u8> = (0..random.usize(..24)).map(|_| random.u8(..28)).collect();
            let details = BASE64_STANDARD_NO_PAD.encode(&body);
            let ok = headers(&[("grpc-status", "0"), ("grpc-status-details-bin", &details)]);
            assert!(matches!(
                grpc(StatusCode::OK, &ok, &body),
                Outcome::Delivered { .. }
            ));
            assert!(matches!(
                http(StatusCode::BAD_REQUEST, &ok, &body),
                Outcome::Refused(_)
            ));
        }
    }
}
