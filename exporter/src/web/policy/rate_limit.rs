//! A token bucket for requests.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::file;

pub struct RateLimit {
    interval: Duration,
    /// The time in which an empty bucket fills.
    refill: Duration,
    /// When the bucket will be full again.
    full: Mutex<Instant>,
}

impl RateLimit {
    pub fn new(config: &file::RateLimit) -> anyhow::Result<Option<Self>> {
        if *config == file::RateLimit::default() {
            return Ok(None);
        }
        let interval = humantime::parse_duration(&config.interval).context("`interval` is not a duration like `1s`")?;
        if interval.is_zero() {
            return Ok(None);
        }
        ensure!(interval <= Duration::from_hours(24), "`interval` is longer than a day");
        ensure!(config.burst > 0, "`burst` must be at least 1, or no request would be answered");
        Ok(Some(Self { interval, refill: interval * config.burst, full: Mutex::new(Instant::now()) }))
    }

    pub fn allow(&self, now: Instant) -> bool {
        let mut full = self.full.lock().unwrap_or_else(PoisonError::into_inner);
        let after = now.max(*full) + self.interval;
        let allowed = after - now <= self.refill;
        if allowed {
            *full = after;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allows_a_burst_and_then_one_in_each_interval() {
        let limit = RateLimit::new(&file::RateLimit { interval: "10s".into(), burst: 2 }).unwrap().unwrap();
        let start = Instant::now();
        let allowed = [0, 0, 0, 9, 10, 11, 99, 99, 99].map(|second| limit.allow(start + Duration::from_secs(second)));
        assert_eq!(allowed, [true, true, false, false, true, false, true, true, false]);
    }

    #[test]
    fn an_interval_of_zero_turns_it_off() {
        assert!(RateLimit::new(&file::RateLimit { interval: "0".into(), burst: 5 }).unwrap().is_none());
    }
}
