//! A token bucket for requests.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// One request in each interval, and this many at once.
#[derive(Clone, Copy, PartialEq)]
pub struct Rate {
    pub interval: Duration,
    pub burst: u32,
}

pub struct RateLimit {
    interval: Duration,
    /// The time in which an empty bucket fills.
    refill: Duration,
    /// When the bucket will be full again.
    full: Mutex<Instant>,
}

impl RateLimit {
    pub fn new(Rate { interval, burst }: Rate) -> Self {
        Self {
            interval,
            refill: interval * burst,
            full: Mutex::new(Instant::now()),
        }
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
        let limit = RateLimit::new(Rate {
            interval: Duration::from_secs(10),
            burst: 2,
        });
        let start = Instant::now();
        let allowed = [0, 0, 0, 9, 10, 11, 99, 99, 99]
            .map(|second| limit.allow(start + Duration::from_secs(second)));
        assert_eq!(
            allowed,
            [true, true, false, false, true, false, true, true, false]
        );
    }
}
