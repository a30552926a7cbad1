//! Keeps a failure that repeats from flooding the log.

use std::fmt::Display;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Lets one warning through each minute, and counts the others.
#[derive(Debug, Default)]
pub struct Throttle(Mutex<Option<(Instant, u64)>>);

impl Throttle {
    const QUIET: Duration = Duration::from_mins(1);

    /// Tells whether the message was logged.
    pub fn warn(&self, message: impl Display) -> bool {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match &mut *last {
            Some((logged, held_back)) if logged.elapsed() < Self::QUIET => {
                *held_back += 1;
                return false;
            }
            None | Some((_, 0)) => tracing::warn!("{message}"),
            Some((_, held_back)) => {
                tracing::warn!("{message} ({held_back} more such failures were not logged)")
            }
        }
        *last = Some((Instant::now(), 0));
        true
    }
}
