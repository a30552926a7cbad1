//! All that `why` measured. What could not be measured is absent.

use serde::Serialize;

use crate::commands::time_split::TimeSplit;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Evidence {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub time: Option<TimeSplit>,
    /// Of the time on a CPU.
    pub memory_stall_share: Option<f64>,
    /// Of the time on a CPU, from the timer where there is no PMU. Hits take time too.
    pub load_store_share: Option<f64>,
    /// Of the time on a CPU, in code whose instructions could not be read.
    pub undecoded_share: Option<f64>,
    pub llc_misses: Option<f64>,
    pub llc_misses_per_thousand_instructions: Option<f64>,
    pub l2_misses_per_thousand_instructions: Option<f64>,
    /// The most that the processes together had in memory.
    pub resident_bytes: Option<u64>,
    pub llc_bytes: Option<u64>,
    pub line_bytes: u64,
    pub sharing: Option<Sharing>,
    /// Those that filled the caches most, if the whole machine could be watched.
    pub neighbours: Option<Vec<Neighbour>>,
}

/// Shares of the samples that were on contended cache lines.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Sharing {
    pub false_share: f64,
    pub true_share: f64,
    /// Whether the hardware saw the lines move between cores.
    pub saw_snoops: bool,
}

/// The other processes with one name.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Neighbour {
    pub name: String,
    /// What they brought in from memory.
    pub llc_fill_bytes: u64,
    /// An estimate of the share of the subject's cycles that they cost it.
    pub interference_share: f64,
}

impl Evidence {
    /// How many threads were running or ready to, on average.
    pub fn awake_threads(&self) -> f64 {
        self.cpu_seconds / self.running_share() / self.seconds
    }

    /// The share of the time awake that was on a CPU.
    pub fn running_share(&self) -> f64 {
        1.0 - self.time.map_or(0.0, |time| time.waiting_for_cpu)
    }
}
