//! Grouping counters, so that both halves of a ratio cover the same time and every group can run.

use super::{Budget, Plan, Planned, Slot};
use crate::event::{Encoding, MISS, Source, describe};
use crate::sys::abi;
use crate::{Kind, Level, Measure};

/// Generic hardware events that get divided by one another.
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

/// Counters that the kernel runs together or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// The PMU's index in [`Machine::core_pmus`](crate::machine::Machine::core_pmus). `None` for an event that takes
    /// no hardware counter, which is alone in its group.
    pub pmu: Option<usize>,
    /// Each member's slot and encoding. The first is the leader.
    pub members: Vec<(usize, Encoding)>,
}

impl Group {
    pub(crate) fn holds(&self, slot: usize) -> bool {
        self.members.iter().any(|(member, _)| *member == slot)
    }
}

impl Plan {
    /// Smaller groups to try when one does not open or does not run. It parts the halves of a ratio only when nothing
    /// else is left to part. A group of one gives none.
    pub fn split(&self, group: &Group) -> Vec<Group> {
        let is_ratio = |a, b| self.ratios.contains(&(a, b)) || self.ratios.contains(&(b, a));
        let mut parts: Vec<Vec<(usize, Encoding)>> = Vec::new();
        for &member in &group.members {
            let is_linked = |part: &mut Vec<(usize, _)>| {
                part.iter().any(|&(other, _)| is_ratio(member.0, other))
            };
            let mut part: Vec<_> = parts.extract_if(.., is_linked).flatten().collect();
            part.push(member);
            parts.push(part);
        }
        if let [chain] = &parts[..] {
            parts = match chain.len() {
                1 => Vec::new(),
                2 => vec![vec![chain[0]], vec![chain[1]]],
                _ => chain.chunks(2).map(Vec::from).collect(),
            };
        }
        parts
            .into_iter()
            .map(|members| Group {
                pmu: group.pmu,
                members,
            })
            .collect()
    }

    pub(super) fn form_groups(&mut self, budgets: &[Budget]) {
        self.ratios = self.find_ratios();
        for budget in budgets {
            let member =
                |(index, slot): (usize, &Slot)| Some((index, budget.encoding(&slot.resolved)?));
            let members: Vec<_> = self.slots.iter().enumerate().filter_map(member).collect();
            if !members.is_empty() {
                let groups = self.fit(
                    Group {
                        pmu: Some(budget.pmu),
                        members,
                    },
                    budget,
                );
                self.multiplexes |= groups.len() > 1;
                self.groups.extend(groups);
            }
        }
        for (index, slot) in self
            .slots
            .iter()
            .enumerate()
            .filter(|(_, slot)| !slot.is_hardware)
        {
            self.groups.push(Group {
                pmu: None,
                members: vec![(index, slot.resolved.encodings[0].1)],
            });
        }
    }

    fn fit(&self, group: Group, budget: &Budget) -> Vec<Group> {
        if group.members.len() == 1
            || budget.fits(
                group
                    .members
                    .iter()
                    .map(|&(slot, _)| &self.slots[slot].resolved),
            )
        {
            return vec![group];
        }
        self.split(&group)
            .into_iter()
            .flat_map(|part| self.fit(part, budget))
            .collect()
    }

    fn find_ratios(&self) -> Vec<(usize, usize)> {
        let slot_of = |level, kind| {
            let measure = Measure::Reads(level, kind);
            let is_it = |planned: &&Planned| match &planned.measure {
                Measure::Event(name) => {
                    describe(name).is_some_and(|described| described.name == measure.to_string())
                }
                other => *other == measure,
            };
            self.measures
                .iter()
                .find(is_it)?
                .slot
                .as_ref()
                .ok()
                .copied()
        };
        let of_level = |level| Some((slot_of(level, Kind::Access)?, slot_of(level, Kind::Miss)?));
        let mut ratios: Vec<_> = Level::ALL.into_iter().filter_map(of_level).collect();
        for (a, whole) in self.slots.iter().enumerate() {
            let is_part = |b: &usize| match (whole.resolved.source, self.slots[*b].resolved.source)
            {
                (Some(Source::Hardware(whole)), Some(Source::Hardware(part))) => {
                    GENERIC_RATIOS.contains(&(whole, part))
                }
                (Some(Source::HardwareCache(whole)), Some(Source::HardwareCache(part))) => {
                    part == whole + MISS
                }
                _ => false,
            };
            ratios.extend((0..self.slots.len()).filter(is_part).map(|b| (a, b)));
        }
        ratios
    }
}
