//! The pairs of slots that get divided by one another, and so should cover the same time.

use super::{Plan, Slot};
use crate::event::{MISS, Source};
use crate::sys::abi;
use crate::{Kind, Level, Measure};

const GENERIC_RATIOS: [(u32, u32); 3] = [
    (
        abi::PERF_COUNT_HW_CPU_CYCLES,
        abi::PERF_COUNT_HW_INSTRUCTIONS,
    ),
    (
        abi::PERF_COUNT_HW_CACHE_REFERENCES,
        abi::PERF_COUNT_HW_CACHE_MISSES,
    ),
    (
        abi::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
        abi::PERF_COUNT_HW_BRANCH_MISSES,
    ),
];

impl Plan {
    pub(super) fn ratios(&self) -> Vec<[usize; 2]> {
        let slot_of = |level, kind| {
            let measure = Measure::Reads(level, kind);
            let planned = self.measures.iter().find(|it| it.measure == measure)?;
            planned.slot.as_ref().ok().copied()
        };
        let of_level = |level| Some([slot_of(level, Kind::Access)?, slot_of(level, Kind::Miss)?]);
        let mut ratios: Vec<_> = Level::ALL.into_iter().filter_map(of_level).collect();
        ratios.retain(|[access, miss]| access != miss);
        for (whole_index, whole) in self.slots.iter().enumerate() {
            for (part_index, part) in self.slots.iter().enumerate() {
                if is_generic_ratio(whole, part) {
                    ratios.push([whole_index, part_index]);
                }
            }
        }
        ratios
    }
}

fn is_generic_ratio(whole: &Slot, part: &Slot) -> bool {
    match (whole.resolved.source, part.resolved.source) {
        (Some(Source::Hardware(whole)), Some(Source::Hardware(part))) => {
            GENERIC_RATIOS.contains(&(whole, part))
        }
        (Some(Source::HardwareCache(whole)), Some(Source::HardwareCache(part))) => {
            part == whole + MISS
        }
        _ => false,
    }
}
