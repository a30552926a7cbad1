//! Chooses a scrape's format and compression from what the client accepts.

use hyper::header::{ACCEPT, ACCEPT_ENCODING, HeaderMap, HeaderName};

use crate::metrics::{Encoding, Format};

pub fn encoding(headers: &HeaderMap) -> Encoding {
    let open_metrics = weight(headers, ACCEPT, &["application/openmetrics-text"], "1.0.0");
    let text = weight(headers, ACCEPT, &["text/plain", "text/*", "*/*"], "0.0.4");
    Encoding {
        format: if open_metrics > 0.0 && open_metrics >= text {
            Format::OpenMetrics
        } else {
            Format::Text
        },
        gzip: weight(headers, ACCEPT_ENCODING, &["gzip", "*"], "") > 0.0,
    }
}

/// The `q` of the first of `names` that the header lists, with this version or none; else 0.
fn weight(headers: &HeaderMap, header: HeaderName, names: &[&str], version: &str) -> f32 {
    let values = headers.get_all(header);
    let entries = || {
        values
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|list| list.split(','))
    };
    let weigh = |name: &&str| {
        entries()
            .filter(|entry| {
                entry
                    .split(';')
                    .next()
                    .is_some_and(|found| found.trim().eq_ignore_ascii_case(name))
            })
            .filter(|entry| parameter(entry, "version").is_none_or(|found| found == version))
            .map(|entry| {
                parameter(entry, "q")
                    .and_then(|q| q.parse().ok())
                    .unwrap_or(1.0)
            })
            .reduce(f32::max)
    };
    names.iter().find_map(weigh).unwrap_or(0.0)
}

fn parameter<'a>(entry: &'a str, name: &str) -> Option<&'a str> {
    let mut parameters = entry
        .split(';')
        .filter_map(|parameter| parameter.split_once('='));
    parameters
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim().trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(header: HeaderName, value: &str) -> Encoding {
        encoding(&HeaderMap::from_iter([(header, value.parse().unwrap())]))
    }

    #[test]
    fn the_supported_format_with_the_highest_weight_wins() {
        let prometheus_3 = "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.6,\
            application/openmetrics-text;version=0.0.1;q=0.5,text/plain;version=1.0.0;escaping=allow-utf-8;q=0.4,\
            text/plain;version=0.0.4;q=0.3,*/*;q=0.2";
        for (accept, format) in [
            (prometheus_3, Format::OpenMetrics),
            (
                "Application/OpenMetrics-Text; Version=\"1.0.0\"",
                Format::OpenMetrics,
            ),
            ("application/openmetrics-text, */*", Format::OpenMetrics),
            (
                "text/plain;version=1.0.0,application/openmetrics-text;q=0.1",
                Format::OpenMetrics,
            ),
            (
                "application/openmetrics-text;q=0.4, text/plain;q=0.5",
                Format::Text,
            ),
            ("application/openmetrics-text;version=2.0.0", Format::Text),
            ("application/openmetrics-text;q=0", Format::Text),
            ("application/json", Format::Text),
            ("*/*", Format::Text),
            (";;,=,", Format::Text),
        ] {
            assert_eq!(choose(ACCEPT, accept).format, format, "{accept}");
        }
        assert_eq!(
            encoding(&HeaderMap::new()),
            Encoding {
                format: Format::Text,
                gzip: false
            }
        );
    }

    #[test]
    fn gzip_is_used_only_when_accepted() {
        for (accepted, gzip) in [
            ("gzip", true),
            ("br, GZIP;q=0.1", true),
            ("*", true),
            ("gzip;q=0, *", false),
            ("identity", false),
        ] {
            assert_eq!(choose(ACCEPT_ENCODING, accepted).gzip, gzip, "{accepted}");
        }
    }
}
