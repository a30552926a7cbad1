//! The numbers that a row shows and can be sorted by, and the counts that each needs.

use std::sync::Arc;

use clap::ValueEnum;
use cpucache_pmu::metric::{CacheReads, stall_share};
use cpucache_pmu::{Kind, Level, Measure};
use cpucache_sampler::{Snapshot, Totals};

use crate::commands::time_split::TimeSplit;

/// A counter that ran for less than this share of the CPU time gives an estimate.
const EXACT_SHARE: f64 = 0.99;

/// From left to right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Figure {
    /// Time on a CPU
    Cpu,
    /// The share of the time awake that was spent waiting for a CPU
    Wait,
    #[value(skip)]
    Memory,
    #[value(skip)]
    Rest,
    /// Instructions per cycle, lowest first
    Ipc,
    /// The share of the cycles that waited for memory
    Stall,
    /// Bytes brought into the last-level cache, which is what evicts others
    Fill,
    /// First-level misses
    L1,
    /// Second-level misses
    L2,
    /// Last-level misses
    Llc,
    /// Last-level misses for each thousand instructions
    Mpki,
    /// Page faults
    Faults,
    /// Context switches
    Switches,
    /// Moves to another CPU
    Migrations,
    #[value(skip)]
    MissRatio(Level),
    /// A further event, by its place among the snapshot's columns.
    #[value(skip)]
    Event(usize),
}

/// What a row gained in one interval.
pub struct Gain {
    pub totals: Totals,
    pub seconds: f64,
    /// For each column, the share of its target's CPU time during which the counter ran.
    pub counted: Arc<[f64]>,
}

impl Figure {
    pub fn misses(level: Level) -> Self {
        match level {
            Level::L1 => Self::L1,
            Level::L2 => Self::L2,
            Level::Llc => Self::Llc,
        }
    }

    /// Those that are measured now, from left to right.
    pub fn measured(snapshot: &Snapshot) -> Vec<Self> {
        let mut all = vec![
            Self::Cpu,
            Self::Wait,
            Self::Memory,
            Self::Rest,
            Self::Ipc,
            Self::Stall,
            Self::Fill,
        ];
        for level in Level::ALL {
            all.extend([Self::misses(level), Self::MissRatio(level)]);
        }
        all.extend([Self::Mpki, Self::Faults, Self::Switches, Self::Migrations]);
        for (at, column) in snapshot.columns.iter().enumerate() {
            all.extend(matches!(column.measure, Measure::Event(_)).then_some(Self::Event(at)));
        }
        let is_available = |measure| {
            snapshot
                .column(&measure)
                .is_some_and(|at| snapshot.columns[at].unavailable.is_none())
        };
        all.retain(|figure| figure.inputs(snapshot).into_iter().all(is_available));
        all
    }

    pub fn is_sortable(self) -> bool {
        !matches!(self, Self::Memory | Self::Rest | Self::MissRatio(_))
    }

    /// Whether it is as large for a row that hardly ran as for a busy one.
    pub fn is_ratio(self) -> bool {
        matches!(
            self,
            Self::Wait
                | Self::Memory
                | Self::Rest
                | Self::Ipc
                | Self::Stall
                | Self::Mpki
                | Self::MissRatio(_)
        )
    }

    pub fn is_worse_when_lower(self) -> bool {
        self == Self::Ipc
    }

    /// A share, a ratio, or an amount per second.
    pub fn value(self, gain: &Gain, snapshot: &Snapshot) -> Option<f64> {
        let count = |measure| gain.count(&measure, snapshot);
        let ratio =
            |part, whole| Some(count(part)? / count(whole)?).filter(|ratio| ratio.is_finite());
        match self {
            Self::Cpu => Some(gain.totals.cpu_time.as_secs_f64() / gain.seconds),
            Self::Switches => Some(gain.totals.context_switches as f64 / gain.seconds),
            Self::Wait => Some(gain.time_split(snapshot)?.waiting_for_cpu),
            Self::Memory => gain.time_split(snapshot)?.waiting_for_memory,
            Self::Rest => Some(gain.time_split(snapshot)?.rest),
            Self::Ipc => ratio(Measure::Instructions, Measure::Cycles),
            Self::Stall => stall_share(count(Measure::MemoryStall)?, count(Measure::Cycles)?),
            Self::Mpki => Some(
                1e3 * ratio(
                    Measure::Reads(Level::Llc, Kind::Miss),
                    Measure::Instructions,
                )?,
            ),
            Self::MissRatio(level) => {
                let [accesses, misses] = Kind::ALL.map(|kind| count(Measure::Reads(level, kind)));
                CacheReads { accesses, misses }.miss_ratio()
            }
            _ => Some(count(self.inputs(snapshot).pop()?)? / gain.seconds),
        }
    }

    /// The least share of the time that one of its counters ran, if that makes it an estimate.
    pub fn estimated_from(self, gain: &Gain, snapshot: &Snapshot) -> Option<f64> {
        self.value(gain, snapshot)?;
        let inputs = self.inputs(snapshot);
        let shares = inputs
            .iter()
            .filter_map(|measure| gain.counted.get(snapshot.column(measure)?));
        shares
            .copied()
            .reduce(f64::min)
            .filter(|&share| share < EXACT_SHARE)
    }

    fn inputs(self, snapshot: &Snapshot) -> Vec<Measure> {
        let misses = |level| Measure::Reads(level, Kind::Miss);
        match self {
            Self::Cpu | Self::Switches => vec![],
            Self::Wait => vec![Measure::RunqueueWait],
            Self::Memory | Self::Rest => {
                vec![Measure::RunqueueWait, Measure::MemoryStall, Measure::Cycles]
            }
            Self::Ipc => vec![Measure::Instructions, Measure::Cycles],
            Self::Stall => vec![Measure::MemoryStall, Measure::Cycles],
            Self::Fill => vec![Measure::LlcFill],
            Self::L1 => vec![misses(Level::L1)],
            Self::L2 => vec![misses(Level::L2)],
            Self::Llc => vec![misses(Level::Llc)],
            Self::Mpki => vec![misses(Level::Llc), Measure::Instructions],
            Self::Faults => vec![Measure::PageFaults],
            Self::Migrations => vec![Measure::Migrations],
            Self::MissRatio(level) => vec![Measure::Reads(level, Kind::Access), misses(level)],
            Self::Event(at) => vec![snapshot.columns[at].measure.clone()],
        }
    }
}

impl Gain {
    pub fn count(&self, measure: &Measure, snapshot: &Snapshot) -> Option<f64> {
        Some((*self.totals.counts.get(snapshot.column(measure)?)?)? as f64)
    }

    /// The time in the kernel is taken to stall as much as the time that the counters cover.
    pub fn time_split(&self, snapshot: &Snapshot) -> Option<TimeSplit> {
        let waited = self.count(&Measure::RunqueueWait, snapshot)?;
        TimeSplit::new(
            self.totals.cpu_time.as_nanos() as f64,
            waited,
            Figure::Stall.value(self, snapshot),
        )
    }
}
