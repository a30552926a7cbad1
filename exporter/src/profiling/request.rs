//! The query of a request for a profile.

use std::time::Duration;

use cpucache_text::{hint, same_word};

/// As in Go's own handler.
const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 300;

/// The name that asks for the timer.
pub const TIMER: &str = "load_store_time";

/// A client may not choose tracepoints, raw codes or the kernel, which would reveal more than profiles are meant to.
const EVENTS: [&str; 13] = [
    "llc_miss",
    "llc_access",
    "l2_miss",
    "l2_access",
    "l1_miss",
    "l1_access",
    "llc_fill",
    "memory_stall",
    "cycles",
    "instructions",
    "page_faults",
    "cpu_clock",
    TIMER,
];

#[derive(Debug, PartialEq)]
pub struct Request {
    pub duration: Duration,
    pub target: Option<String>,
    pub event: Option<&'static str>,
}

impl Request {
    pub fn parse(query: &str) -> Result<Self, String> {
        let mut request = Self {
            duration: Duration::from_secs(DEFAULT_SECONDS),
            target: None,
            event: None,
        };
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*key {
                "seconds" => request.duration = duration(&value)?,
                "event" => request.event = Some(event(&value)?),
                "target" => request.target = Some(value.into_owned()),
                _ => {
                    return Err(format!(
                        "{key:.40?} is not a parameter: there are seconds, target and event.{}",
                        hint(&key, ["seconds", "target", "event"])
                    ));
                }
            }
        }
        Ok(request)
    }
}

fn duration(seconds: &str) -> Result<Duration, String> {
    match seconds.parse() {
        Ok(seconds @ 1..=MAX_SECONDS) => Ok(Duration::from_secs(seconds)),
        _ => Err(format!(
            "seconds must be a whole number from 1 to {MAX_SECONDS}"
        )),
    }
}

fn event(name: &str) -> Result<&'static str, String> {
    let known = EVENTS.into_iter().find(|event| same_word(event, name));
    known.ok_or_else(|| format!("event must be one of {}", EVENTS.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_decoded_and_has_defaults() {
        let request = |seconds, target: Option<&str>, event| Request {
            duration: Duration::from_secs(seconds),
            target: target.map(String::from),
            event,
        };
        assert_eq!(Request::parse(""), Ok(request(30, None, None)));
        assert_eq!(
            Request::parse("seconds=300&target=shop%2Fweb+1&event=Page-Faults"),
            Ok(request(300, Some("shop/web 1"), Some("page_faults")))
        );
    }

    #[test]
    fn what_is_past_a_limit_or_misspelt_is_refused() {
        for (query, cause) in [
            ("seconds=0", "from 1 to 300"),
            ("seconds=301", "from 1 to 300"),
            ("seconds=1.5", "whole number"),
            ("event=cycles:k", "one of llc_miss"),
            ("event=syscalls:sys_enter_write", "one of llc_miss"),
            ("taget=web", "`target`"),
        ] {
            let message = Request::parse(query).unwrap_err();
            assert!(message.contains(cause), "{query}: {message}");
        }
    }
}
