//! What a receiver's answer means, by the OTLP specification.

use std::time::{Duration, SystemTime};

use hyper::header::{CONTENT_TYPE, RETRY_AFTER};
use hyper::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceResponse;
use prost::Message;
use tonic::{Code, Status};
use tonic_types::StatusExt;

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

pub fn http(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Outcome {
    if status.is_success() {
        return match text(headers, CONTENT_TYPE.as_str()) {
            Some(kind) if kind.starts_with("text/html") => {
                Outcome::Refused("a web page answered, not OTLP".into())
            }
            _ => delivered(Message::decode(body).unwrap_or_default()),
        };
    }
    let detail = tonic_types::Status::decode(body).map_or_else(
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

/// `proxy_wait` is the answer's `Retry-After`.
pub fn grpc(status: &Status, proxy_wait: Option<Duration>) -> Outcome {
    let asked = status.get_details_retry_info();
    let wait = asked.and_then(|info| info.retry_delay).or(proxy_wait);
    let message = format!("gRPC status {:?} {}", status.code(), status.message());
    match status.code() {
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => Outcome::Retry { message, wait },
        Code::ResourceExhausted if wait.is_some() => Outcome::Retry { message, wait },
        _ => Outcome::Refused(message),
    }
}

pub fn delivered(answer: ExportMetricsServiceResponse) -> Outcome {
    let partial = answer.partial_success.unwrap_or_default();
    Outcome::Delivered {
        rejected: partial.rejected_data_points.try_into().unwrap_or(0),
        message: partial.error_message,
    }
}

pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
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
        let retried = |code: &i32| wait(grpc(&Status::new(Code::from(*code), ""), None)).is_some();
        assert_eq!(
            (0..20).filter(retried).collect::<Vec<_>>(),
            [1, 4, 10, 11, 14, 15]
        );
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
        let exhausted = Status::with_details(Code::ResourceExhausted, "", status[..].into());
        assert_eq!(
            wait(grpc(&exhausted, None)),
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
            let status = Status::with_details(Code::Unavailable, "", body.clone().into());
            assert!(matches!(grpc(&status, None), Outcome::Retry { .. }));
            assert!(matches!(
                http(StatusCode::BAD_REQUEST, &HeaderMap::new(), &body),
                Outcome::Refused(_)
            ));
        }
    }
}
