//! Whether a set of events can be on a PMU at once, going by the catalogue.

use crate::event::{Encoding, Event, Source};
use crate::machine::{Core, Machine};
use crate::sys::abi::{
    PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS, PERF_COUNT_HW_REF_CPU_CYCLES,
};

/// The counters of one core PMU.
pub(super) struct Budget {
    pub pmu: usize,
    core: Core,
    smt: bool,
    watchdog: bool,
}

impl Budget {
    pub fn of_each_pmu(machine: &Machine) -> Vec<Self> {
        let budget = |(pmu, &core)| Self {
            pmu,
            core,
            smt: machine.smt(),
            watchdog: machine.nmi_watchdog(),
        };
        machine.cores().iter().enumerate().map(budget).collect()
    }

    /// Each event takes a counter, even if another has the same encoding on this PMU.
    pub fn fits<'a>(&self, events: impl IntoIterator<Item = &'a Event>) -> bool {
        let (encodings, mut sources): (Vec<_>, Vec<_>) = events
            .into_iter()
            .filter_map(|event| Some((event.encoding(Some(self.pmu))?, event.source)))
            .unzip();
        if self.watchdog {
            sources.push(Some(Source::Hardware(PERF_COUNT_HW_CPU_CYCLES)));
        }
        let fixed = self
            .fixed_counters()
            .iter()
            .filter(|&&id| sources.contains(&Some(Source::Hardware(id))))
            .count();
        let loads = encodings
            .iter()
            .filter(|encoding| self.counts_retired_loads(encoding))
            .count();
        sources.len() - fixed <= self.core.counters(self.smt) && loads <= self.core.load_counters()
    }

    /// The generic events that have a counter of their own.
    fn fixed_counters(&self) -> &'static [u32] {
        match self.core.vendor {
            "intel" => &[
                PERF_COUNT_HW_CPU_CYCLES,
                PERF_COUNT_HW_INSTRUCTIONS,
                PERF_COUNT_HW_REF_CPU_CYCLES,
            ],
            _ if self.core.is_pmuv3() => &[PERF_COUNT_HW_CPU_CYCLES],
            _ => &[],
        }
    }

    fn counts_retired_loads(&self, encoding: &Encoding) -> bool {
        self.core.vendor == "intel" && (0xd0..=0xd4).contains(&(encoding.config & 0xff))
    }
}
