//! Counts one region of code, and prints its cache hierarchy for each unit of work.
//!
//! `cargo run --release -p cpucache-pmu --example region`

use std::collections::HashMap;
use std::hint::black_box;

use cpucache_pmu::count::Counters;
use cpucache_pmu::metric::{Metric, Report};

const INSERTS: u64 = 1_000_000;

fn main() -> Result<(), cpucache_pmu::Error> {
    let throughput = Metric::new("inserts_per_second", [Metric::SECONDS], |[seconds]| {
        INSERTS as f64 / seconds
    });
    let mut counters = Counters::builder()
        .hierarchy()
        .event("page-faults")
        .metric(throughput)
        .open()?;

    let mut map = HashMap::new();
    counters.start()?;
    for key in 0..INSERTS {
        map.insert(key, key);
    }
    counters.stop()?;
    black_box(map);

    print!("{}", Report::of(counters.read()?).per(INSERTS as f64));
    Ok(())
}
