//! All totals at one moment. Every output reads this, and none does arithmetic on counts.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cpucache_pmu::{Measure, Unavailable};

/// All totals at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// When the sampler began to count.
    pub started: SystemTime,
    /// When this snapshot was taken.
    pub taken: SystemTime,
    /// The time from the start to this snapshot, on a clock that is never stepped.
    pub elapsed: Duration,
    /// Everything that was asked for, available or not. [`Totals::counts`] is in this order.
    pub columns: Vec<Column>,
    /// The CPU's vendor, such as `intel`.
    pub cpu_vendor: String,
    /// The family that the cache events were chosen for, such as `sapphirerapids`.
    pub cpu_family: String,
    /// Every target.
    pub targets: Vec<TargetRow>,
    /// Each container's part of each target. No two rows have the same target and container.
    pub containers: Vec<ContainerRow>,
    /// The processes with series of their own. No two rows have the same target, pid, name and container.
    pub processes: Vec<ProcessRow>,
    /// What targets have lost to their neighbours. No two rows have the same target and culprit.
    pub interference: Vec<InterferenceRow>,
    /// The threads of each `per_thread` target, by name. A target's rows add up to its totals.
    pub threads: Vec<ThreadRow>,
    /// What was counted for processes that could not be identified, because a limit was hit.
    pub unattributed: Totals,
    /// The sampler's own work and losses.
    pub health: Health,
}

impl Snapshot {
    /// A snapshot of nothing, taken at its start.
    pub fn empty(started: SystemTime) -> Self {
        Self {
            started,
            taken: started,
            elapsed: Duration::ZERO,
            columns: Vec::new(),
            cpu_vendor: String::new(),
            cpu_family: String::new(),
            targets: Vec::new(),
            containers: Vec::new(),
            processes: Vec::new(),
            threads: Vec::new(),
            interference: Vec::new(),
            unattributed: Totals::default(),
            health: Health::default(),
        }
    }

    /// The index of a measure in [`Snapshot::columns`] and [`Totals::counts`].
    pub fn column(&self, measure: &Measure) -> Option<usize> {
        self.columns
            .iter()
            .position(|column| column.measure == *measure)
    }
}

/// One measure, and the event behind it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// What is counted.
    pub measure: Measure,
    /// The name of the event; empty if this CPU has none.
    pub event: String,
    /// Why it is not being counted now.
    pub unavailable: Option<Unavailable>,
}

/// Cumulative counts. None of them ever falls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Time on a CPU, in user space and in the kernel.
    pub cpu_time: Duration,
    /// Times that a thread left a CPU.
    pub context_switches: u64,
    /// One for each of [`Snapshot::columns`]; `None` where nothing was measured.
    pub counts: Vec<Option<u64>>,
}

/// A target's totals.
#[derive(Clone, Debug)]
pub struct TargetRow {
    /// The target's name.
    pub name: Arc<str>,
    /// When these totals were zero.
    pub since: SystemTime,
    /// Processes alive.
    pub processes: u64,
    /// The counts of all its processes, past and present.
    pub totals: Totals,
    /// For each column, the CPU time during which its counter really ran.
    pub counted: Vec<Option<Duration>>,
}

/// The names of a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Container {
    /// The pod's namespace; empty outside Kubernetes.
    pub namespace: String,
    /// The pod's name; empty outside Kubernetes.
    pub pod: String,
    /// The container's name in its pod, `POD` for the pod's sandbox, or else its short id.
    pub name: String,
    /// The name that Docker, Podman or LXC gave it. Empty in a pod, and where the host does not tell.
    pub runtime_name: String,
}

/// The totals of one target's processes in one container.
#[derive(Clone, Debug)]
pub struct ContainerRow {
    /// The target's name.
    pub target: Arc<str>,
    /// The container.
    pub container: Arc<Container>,
    /// When these totals were zero.
    pub since: SystemTime,
    /// Processes alive.
    pub processes: u64,
    /// The counts, through restarts of the container.
    pub totals: Totals,
}

/// One process's totals under one name, in one target.
#[derive(Clone, Debug)]
pub struct ProcessRow {
    /// The target's name.
    pub target: Arc<str>,
    /// The process id in the sampler's PID namespace.
    pub pid: u32,
    /// The main thread's name. It is valid UTF-8, but may hold any character.
    pub comm: Arc<str>,
    /// The container that it runs in.
    pub container: Option<Arc<Container>>,
    /// When these totals were zero.
    pub since: SystemTime,
    /// False once it has exited, or goes by another name or target.
    pub alive: bool,
    /// The counts of all its threads.
    pub totals: Totals,
}

/// An estimate of what one target lost to another's use of a last-level cache that they share.
#[derive(Clone, Debug)]
pub struct InterferenceRow {
    /// The target that was slowed.
    pub target: Arc<str>,
    /// The target that slowed it, or `other` for all those without a row.
    pub culprit: Arc<str>,
    /// When this total was zero.
    pub since: SystemTime,
    /// The cycles lost. They show about ten seconds after a disturbance begins, and as they are lost from then on.
    pub cycles: u64,
}

/// The totals of one target's threads of one name, past and present.
#[derive(Clone, Debug)]
pub struct ThreadRow {
    /// The target's name.
    pub target: Arc<str>,
    /// The threads' [`thread_pool_name`](crate::thread_pool_name), or `other`. It may hold any character.
    pub thread: Arc<str>,
    /// When these totals were zero.
    pub since: SystemTime,
    /// Their counts.
    pub totals: Totals,
}

/// The sampler's own work and losses. Fields are cumulative unless they say "now".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// Times that a CPU's counters were read.
    pub counter_reads: u64,
    /// CPU time spent on those reads.
    pub counter_read_time: Duration,
    /// Reads left out to stay under the overhead budget.
    pub skipped_reads: u64,
    /// Context switches that the kernel did not report.
    pub missed_switches: u64,
    /// Reports of a fork, exec, rename, cgroup move or exit that were lost.
    pub lost_events: u64,
    /// Times that a kernel map had no room.
    pub map_overflows: u64,
    /// Times that all processes were listed again to recover from a loss.
    pub rescans: u64,
    /// Processes now without series of their own, because of `max_processes`.
    pub processes_over_limit: u64,
    /// Processes now in the target `other`, because of `max_targets`.
    pub processes_in_other: u64,
    /// Processes whose counts are now held back until their pod's name is known.
    pub processes_awaiting_pod: u64,
    /// Kernel memory that the eBPF maps hold now, in bytes.
    pub map_bytes: u64,
    /// How long this snapshot took to collect.
    pub collection_time: Duration,
}
