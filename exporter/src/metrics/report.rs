//! Everything that one scrape or push tells.

use std::time::{Duration, SystemTime};

use cpucache_sampler::Snapshot;
use procfs::process::Process;
use rustix::time::{ClockId, clock_gettime};

use crate::kubernetes;

/// A snapshot, and the exporter's own state at that moment.
#[derive(Debug)]
pub struct MetricsReport {
    pub snapshot: Snapshot,
    /// `None` if /proc could not be read.
    pub usage: Option<Usage>,
    pub reload: Reload,
    pub dropped_connections: u64,
    /// `None` if OTLP is off.
    pub pushes: Option<Pushes>,
    /// `None` outside Kubernetes.
    pub pod_watch: Option<kubernetes::Health>,
}

/// What the exporter's own process uses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu_time: Duration,
    pub resident_bytes: u64,
    pub open_descriptors: u64,
    pub max_descriptors: Option<u64>,
}

impl Usage {
    pub fn read() -> anyhow::Result<Self> {
        let process = Process::myself()?;
        Ok(Self {
            // /proc counts in 10 ms ticks, which is more than a scrape takes.
            cpu_time: clock_gettime(ClockId::ProcessCPUTime).try_into()?,
            resident_bytes: process.statm()?.resident * procfs::page_size(),
            open_descriptors: process.fd_count()? as u64,
            max_descriptors: rustix::process::getrlimit(rustix::process::Resource::Nofile).current,
        })
    }
}

/// How loading the configuration went.
#[derive(Clone, Copy, Debug)]
pub struct Reload {
    pub succeeded: bool,
    pub last_success: SystemTime,
}

/// How OTLP pushes have gone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pushes {
    pub succeeded: u64,
    pub failed: u64,
    pub retries: u64,
    pub accepted_points: u64,
    pub rejected_points: u64,
    pub sent_bytes: u64,
    pub last_success: Option<SystemTime>,
}
