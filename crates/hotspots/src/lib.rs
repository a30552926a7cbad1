//! Ranks functions and source lines by their cache misses, or by any other event.
//!
//! Samples come from a live [`Session`] or from a `perf.data` file through [`read_recording`]. Either fills a
//! [`Collector`], which gives a [`Profile`] of call stacks and a [`Ranking`] of functions and lines.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use cpucache_hotspots::{Session, Settings};
//! use cpucache_pmu::Scope;
//!
//! let session = Session::open(&Settings::default(), &Scope::Process(4242))?;
//! let collector = session.record(Duration::from_secs(10), || false)?;
//! let (profile, ranking) = collector.finish(10);
//! print!("{}", ranking.table(10));
//! profile.write_pprof(std::fs::File::create("misses.pb.gz")?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod baseline;
mod call_tree;
mod collector;
mod naming;
mod output;
mod profile;
mod ranking;
mod recording;
mod session;
mod source;
mod source_text;

pub use baseline::{Baseline, BaselineError, ChangedFunction, Comparison};
pub use collector::{Collector, Sampling};
pub use profile::{Labels, Metric, Precision, Profile, Unit, Weight};
pub use ranking::{Function, Line, Ranking, SourceLine};
pub use recording::{RecordingError, read_recording};
pub use session::Session;
pub use source::{Settings, Source};
