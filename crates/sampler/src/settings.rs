//! What a sampler follows and counts, and its limits.

use std::path::PathBuf;
use std::time::Duration;

use cpucache_pmu::plan::Request;

use crate::{PodDirectory, Rule};

/// What a sampler follows and counts, and its limits.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Which processes to follow. The first rule that matches wins.
    pub rules: Vec<Rule>,
    /// What to count.
    pub counters: Request,
    /// How many processes may have series of their own; the rest count in their target's totals.
    pub max_processes: usize,
    /// How many targets templates may make; the rest count in the target `other`.
    pub max_targets: usize,
    /// How long the totals of a process or container stay in snapshots after its end.
    pub keep_exited: Duration,
    /// The share of each CPU that reading counters may take. `None` never skips a read.
    pub overhead_budget: Option<f64>,
    /// CPUs on which nothing is counted, and which are never interrupted.
    pub exclude_cpus: Vec<u32>,
    /// The node's pods. `None` outside Kubernetes.
    pub pods: Option<PodDirectory>,
    /// Where the host's `/` is mounted. Links in `exe` paths, user names and Docker's names are read there.
    pub host_root: PathBuf,
    /// Whether to give freed memory back to the kernel after a burst. That locks the whole program's heap briefly.
    pub trim_heap: bool,
}

/// Follows every user-space process, in targets named `{{comm}}`.
impl Default for Settings {
    fn default() -> Self {
        Self {
            rules: vec![Rule::by_comm()],
            counters: Request::default(),
            max_processes: 2000,
            max_targets: 500,
            keep_exited: Duration::from_secs(120),
            overhead_budget: Some(0.02),
            exclude_cpus: Vec::new(),
            pods: None,
            host_root: "/".into(),
            trim_heap: false,
        }
    }
}
