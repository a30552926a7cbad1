//! Reads the JSON of an earlier `stat`, from this release or any before it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use cpucache_pmu::metric::{Report, Spread};
use serde::Deserialize;

/// A report is mostly its command line, which the kernel keeps below this.
const MAX_BYTES: u64 = 16 << 20;
const ADVICE: &str = "`cpucache stat --json -o FILE` writes one.";

/// The part of a report that can be compared. Keys that it does not know are passed over.
#[derive(Debug, Deserialize)]
pub struct Results {
    pub runs: u32,
    pub per: Option<f64>,
    pub seconds: Option<Spread>,
    pub counters: Vec<StoredCounter>,
    pub metrics: Vec<StoredMetric>,
}

#[derive(Debug, Deserialize)]
pub struct StoredCounter {
    pub name: String,
    pub event: String,
    pub unit: String,
    pub count: Option<Spread>,
    pub missing: Option<StoredReason>,
}

#[derive(Debug, Deserialize)]
pub struct StoredReason {
    pub reason: String,
}

#[derive(Debug, Deserialize)]
pub struct StoredMetric {
    pub name: String,
    pub value: Option<Spread>,
}

impl Results {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?
                .take(MAX_BYTES + 1)
                .read_to_end(&mut bytes)?;
            ensure!(
                bytes.len() as u64 <= MAX_BYTES,
                "it is larger than {} MiB",
                MAX_BYTES >> 20
            );
            Self::parse(&bytes)
        };
        read().with_context(|| format!("cannot read the baseline {}", path.display()))
    }

    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let results: Self = serde_json::from_slice(bytes)
            .map_err(|error| anyhow::anyhow!("it is not a report in JSON: {error}\n  {ADVICE}"))?;
        ensure!(results.runs > 0, "it holds no run");
        let counts = results.counters.iter().filter_map(|counter| counter.count);
        for spread in counts.chain(results.seconds) {
            ensure!(
                spread.mean >= 0.0 && spread.deviation.unwrap_or(0.0) >= 0.0,
                "it holds a negative count"
            );
        }
        Ok(results)
    }

    /// As a later run would read them.
    pub fn of(report: &Report) -> serde_json::Result<Self> {
        serde_json::from_value(serde_json::to_value(report)?)
    }

    pub fn counter(&self, name: &str) -> Option<&StoredCounter> {
        self.counters
            .iter()
            .find(|counter| cpucache_text::same_word(&counter.name, name))
    }
}
