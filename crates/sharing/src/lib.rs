//! Finds false and true sharing of cache lines, down to the source line.
//!
//! Samples come from a live [`Session`] or from a `perf.data` file through [`read_recording`]. Either gives a
//! [`Report`].
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use cpucache_pmu::{Scope, machine::Machine};
//! use cpucache_sharing::Session;
//!
//! let session = Session::open(&Machine::detect(), &Scope::Process(4242))?;
//! let report = session.record(Duration::from_secs(10), || false)?;
//! for finding in &report.findings {
//!     println!("{}", finding.to_line());
//! }
//! # Ok::<(), cpucache_pmu::Error>(())
//! ```

#![forbid(unsafe_code)]

mod analysis;
mod conflict;
mod event;
pub mod report;
mod sample;
#[cfg(test)]
#[path = "../tests/recordings/skip.rs"]
mod skip;
mod source;

pub use cpucache_symbols::Direction;
pub use report::{Report, Verdict};
pub use sample::{Place, Served, Source};
pub use source::{Capture, Choice, RecordingError, Session, best_source, read_recording};
