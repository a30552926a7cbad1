//! One module for each command, and what several of them share.

pub mod check;
pub mod child;
pub mod convert;
mod counter_args;
pub mod doctor;
pub mod events;
pub mod hotspots;
pub mod interrupt;
pub mod manual;
mod measurement;
pub mod profile;
mod sampled;
pub mod serve;
pub mod sharing;
pub mod stat;
mod subject;
mod time_split;
pub mod top;
pub mod why;

use std::time::Duration;

use crate::duration;

/// The statuses of a gate that failed, and of one that could not measure. An error is 1, and a bad command line 2.
const GATE_FAILED: u8 = 3;
const GATE_NOT_MEASURED: u8 = 4;

/// Parses a flag such as `500ms` or `2s`. A bare number is seconds.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.map_or_else(|| duration::parse(text, Duration::ZERO..=Duration::MAX), Ok)?;
    if time.is_zero() {
        Err("it must be above zero".into())
    } else {
        Ok(time)
    }
}
