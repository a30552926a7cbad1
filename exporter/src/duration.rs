//! Lengths of time, as flags, files and variables give them.

use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::format_duration;

pub const DAY: Duration = Duration::from_hours(24);

/// Parses text such as `90s` or `1h 30m`.
pub fn parse(text: &str, allowed: RangeInclusive<Duration>) -> Result<Duration, String> {
    // In lower case, or `2M` would be two months.
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) => within(duration, allowed),
        Err(_) => Err(format!(
            "`{text}` is not a duration with a unit, such as `500ms`, `30s` or `2m`"
        )),
    }
}

pub fn within(duration: Duration, allowed: RangeInclusive<Duration>) -> Result<Duration, String> {
    if allowed.contains(&duration) {
        return Ok(duration);
    }
    let name = |time| {
        if time == DAY {
            "24h".to_owned()
        } else {
            format_duration(time).to_string()
        }
    };
    Err(format!(
        "{} is not between {} and {}",
        name(duration),
        name(*allowed.start()),
        name(*allowed.end())
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_reads_back_in_either_case_if_it_is_allowed() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..500 {
            let duration = Duration::from_millis(random.u64(..2 * DAY.as_millis() as u64));
            let text = format_duration(duration).to_string();
            for text in [text.to_uppercase(), text] {
                assert_eq!(
                    parse(&text, Duration::ZERO..=DAY).ok(),
                    (duration <= DAY).then_some(duration),
                    "{text}"
                );
            }
        }
    }
}
