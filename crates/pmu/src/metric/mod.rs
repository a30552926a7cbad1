//! Numbers derived from counts: ratios, rates, the caller's own formulas, and the table of the cache hierarchy.
//!
//! ```
//! use cpucache_pmu::count::Counters;
//! use cpucache_pmu::metric::Metric;
//!
//! let rate = Metric::new("faults_per_second", ["page-faults", Metric::SECONDS], |[faults, seconds]| faults / seconds);
//! let cpi = Metric::named("cycles_per_instruction")?;
//! let mut counters = Counters::builder().metric(rate).metric(cpi).open()?;
//!
//! counters.start()?;
//! std::hint::black_box(vec![1_u8; 1 << 20]);
//! counters.stop()?;
//!
//! let counts = counters.read()?;
//! assert!(counts.metric("faults_per_second").unwrap() > 0.0);
//! assert_eq!(counts.metric("cycles_per_instruction").is_some(), counts.get("instructions").is_some());
//! # Ok::<(), cpucache_pmu::Error>(())
//! ```

mod report;
mod text;

pub use report::{CounterReport, LevelReport, MetricReport, Missing, Report, Spread};

pub use crate::count::formula::{CacheReads, Metric, stall_share};
