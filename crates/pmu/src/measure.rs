//! What a count means, whichever event a CPU uses for it, and why one may be missing.

use std::fmt;

/// A level of the data-cache hierarchy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// The first-level data cache.
    L1,
    /// The second-level cache.
    L2,
    /// The last-level cache.
    Llc,
}

impl Level {
    /// Every level, nearest to the core first.
    pub const ALL: [Self; 3] = [Self::L1, Self::L2, Self::Llc];

    /// `l1`, `l2` or `llc`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::L1 => "l1",
            Self::L2 => "l2",
            Self::Llc => "llc",
        }
    }
}

/// One half of a level's miss ratio.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Reads that reached the level.
    Access,
    /// Reads that the level could not serve.
    Miss,
}

impl Kind {
    /// Both kinds.
    pub const ALL: [Self; 2] = [Self::Access, Self::Miss];

    /// `access` or `miss`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Access => "access",
            Self::Miss => "miss",
        }
    }
}

/// A quantity that a counter stands for. Two measures may share one counter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Measure {
    /// Data-cache reads.
    Reads(Level, Kind),
    /// Bytes brought in from memory by loads, stores and prefetches.
    LlcFill,
    /// Cycles in which the core waited for a load.
    MemoryStall,
    /// CPU cycles.
    Cycles,
    /// Retired instructions.
    Instructions,
    /// Minor and major page faults.
    PageFaults,
    /// Nanoseconds for which a thread was ready to run and had no CPU. It takes no counter.
    RunqueueWait,
    /// Moves of a thread to another CPU. It takes no counter.
    Migrations,
    /// A further event, under the name that the user gave.
    Event(String),
}

/// Writes the `counter` label: `l1_access`, `llc_miss`, `cycles`, `page_faults`, or the user's event name.
impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reads(level, kind) => f.pad(&format!("{}_{}", level.as_str(), kind.as_str())),
            Self::LlcFill => f.pad("llc_fill"),
            Self::MemoryStall => f.pad("memory_stall"),
            Self::Cycles => f.pad("cycles"),
            Self::Instructions => f.pad("instructions"),
            Self::PageFaults => f.pad("page_faults"),
            Self::RunqueueWait => f.pad("runqueue_wait"),
            Self::Migrations => f.pad("migrations"),
            Self::Event(name) => f.pad(name),
        }
    }
}

/// A built-in counter, or a cache level's pair, that can be turned on or off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BuiltIn {
    /// One level's accesses and misses.
    Cache(Level),
    /// [`Measure::LlcFill`].
    LlcFill,
    /// [`Measure::MemoryStall`].
    MemoryStall,
    /// [`Measure::Cycles`].
    Cycles,
    /// [`Measure::Instructions`].
    Instructions,
    /// [`Measure::PageFaults`].
    PageFaults,
}

impl BuiltIn {
    /// Every one, in the order in which they are shown.
    pub const ALL: [Self; 8] = [
        Self::Cache(Level::L1),
        Self::Cache(Level::L2),
        Self::Cache(Level::Llc),
        Self::LlcFill,
        Self::MemoryStall,
        Self::Cycles,
        Self::Instructions,
        Self::PageFaults,
    ];

    /// Its name under the `counters` key.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cache(level) => level.as_str(),
            Self::LlcFill => "llc_fill",
            Self::MemoryStall => "memory_stall",
            Self::Cycles => "cycles",
            Self::Instructions => "instructions",
            Self::PageFaults => "page_faults",
        }
    }

    /// What it counts.
    pub fn measures(self) -> Vec<Measure> {
        match self {
            Self::Cache(level) => Kind::ALL.map(|kind| Measure::Reads(level, kind)).into(),
            Self::LlcFill => vec![Measure::LlcFill],
            Self::MemoryStall => vec![Measure::MemoryStall],
            Self::Cycles => vec![Measure::Cycles],
            Self::Instructions => vec![Measure::Instructions],
            Self::PageFaults => vec![Measure::PageFaults],
        }
    }
}

/// Why a measure is not counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The machine exposes no hardware PMU.
    NoPmu,
    /// The kernel refused for lack of privilege.
    NoPermission,
    /// There is a PMU, but it has no event with this meaning.
    NoSuchEvent,
    /// The counter opened, but the kernel never found room for it.
    NeverScheduled,
    /// The counter runs and stays at a zero that the other counters show to be impossible.
    AlwaysZero,
    /// The counter was handed back for other tools to use.
    Released,
}

impl Reason {
    /// The `reason` label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoPmu => "no_pmu",
            Self::NoPermission => "no_permission",
            Self::NoSuchEvent => "no_such_event",
            Self::NeverScheduled => "never_scheduled",
            Self::AlwaysZero => "always_zero",
            Self::Released => "released",
        }
    }
}

/// A [`Reason`], with a sentence for people that says what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unavailable {
    /// The cause.
    pub reason: Reason,
    /// The cause and its remedy in words.
    pub advice: String,
}
