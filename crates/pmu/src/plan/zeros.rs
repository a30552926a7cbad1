//! Telling a true zero from a counter that runs and counts nothing, as some virtual PMUs' do.

use super::Slot;
use crate::event::{Class, Rate};
use crate::{Reason, Unavailable};

/// Cycles or instructions that cannot pass without a load or a branch.
const SOME_WORK: u64 = 10_000_000;
/// Cycles or instructions that a whole machine cannot get through without a miss at every level.
const MUCH_WORK: u64 = 1_000_000_000;
/// Cache events that cannot happen without some at every other level.
const MANY_MISSES: u64 = 10_000_000;
/// Page faults that cannot happen without instructions and cache misses.
const MANY_FAULTS: u64 = 10_000;

/// Whether a counter's total can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It has counted, or zero is a possible result.
    Works,
    /// It is zero, and too little has happened to tell why.
    Unproven,
    /// It is zero, and the other counters show that to be impossible.
    AlwaysZero,
}

impl Verdict {
    /// Why a counter with this verdict is withheld, if it is known to be broken.
    pub fn unavailable(self) -> Option<Unavailable> {
        let advice = "The counter runs but stays at zero while the others advance. Hypervisors that hide an event do \
                      this. Use a bare-metal machine, or a larger instance type.";
        (self == Self::AlwaysZero).then(|| Unavailable {
            reason: Reason::AlwaysZero,
            advice: advice.into(),
        })
    }
}

/// Judges each slot by its total. The totals must cover the same work, and counters that never ran must be set aside
/// by the caller.
pub fn judge(slots: &[Slot], totals: &[u64]) -> Vec<Verdict> {
    let most = |is_witness: &dyn Fn(&Slot) -> bool| {
        slots
            .iter()
            .zip(totals)
            .filter(|(slot, _)| is_witness(slot))
            .map(|(_, &total)| total)
            .max()
            .unwrap_or(0)
    };
    let is_constant = |slot: &Slot| slot.is_hardware && slot.resolved.rate == Rate::Constant;
    let work = most(&is_constant);
    let misses = most(&|slot| slot.is_hardware && slot.resolved.rate == Rate::Occasional);
    let faulted = most(&|slot| slot.class() == Class::PageFault) >= MANY_FAULTS;
    let pmu_is_silent = most(&|slot| slot.is_hardware) == 0 && slots.iter().any(is_constant);
    let verdict = |(slot, &total): (&Slot, &u64)| {
        let impossible = match slot.resolved.rate {
            _ if total > 0 || !slot.is_hardware => return Verdict::Works,
            _ if pmu_is_silent => faulted,
            Rate::Unknown => return Verdict::Works,
            Rate::Constant => faulted || work.max(misses) >= SOME_WORK,
            Rate::Occasional => work >= MUCH_WORK || misses >= MANY_MISSES,
        };
        if impossible {
            Verdict::AlwaysZero
        } else {
            Verdict::Unproven
        }
    };
    slots.iter().zip(totals).map(verdict).collect()
}

#[cfg(test)]
mod tests {
    use super::Verdict::{AlwaysZero, Unproven, Works};
    use super::*;
    use crate::machine::fixture::Fixture;
    use crate::skip::test_data;

    fn verdicts(readings: &[(&str, u64)]) -> Vec<Verdict> {
        let fixture = Fixture::x86("GenuineIntel-6-8F-8");
        let slot = |name| {
            Slot::new(
                crate::event::resolve(&fixture.machine(), name, false)
                    .unwrap()
                    .unwrap(),
            )
        };
        let (slots, totals): (Vec<_>, Vec<_>) = readings
            .iter()
            .map(|&(name, total)| (slot(name), total))
            .unzip();
        judge(&slots, &totals)
    }

    #[test]
    fn the_silent_l3_events_of_a_c7i_instance_are_withheld() {
        let Some(path) = test_data("perf-stat/observations.tsv") else {
            return;
        };
        let table = std::fs::read_to_string(path).unwrap();
        let reading = |row| {
            let cells: Vec<_> = str::split(row, '\t').collect();
            // The catalogue has no event for hits.
            Some((cells[2], cells[3].parse().ok()?)).filter(|(event, _)| !event.ends_with("_hit"))
        };
        let readings: Vec<(&str, u64)> = table.lines().filter_map(reading).collect();
        assert_eq!(
            verdicts(&readings),
            [
                Works, Works, Works, Works, AlwaysZero, AlwaysZero, AlwaysZero
            ]
        );
    }

    #[test]
    fn a_zero_waits_for_evidence_and_clears_when_it_moves() {
        assert_eq!(
            verdicts(&[("instructions", 50_000), ("llc_miss", 0)]),
            [Works, Unproven]
        );
        assert_eq!(
            verdicts(&[("instructions", 5_000_000_000), ("llc_miss", 0)]),
            [Works, AlwaysZero]
        );
        assert_eq!(
            verdicts(&[("instructions", 5_000_000_000), ("llc_miss", 1)]),
            [Works, Works]
        );
    }

    #[test]
    fn a_possible_zero_stands() {
        assert_eq!(
            verdicts(&[
                ("cycles", u64::MAX),
                ("VFPSpec", 0),
                ("r1234", 0),
                ("major-faults", 0)
            ]),
            [Works; 4]
        );
    }

    #[test]
    fn page_faults_expose_a_pmu_that_counts_nothing() {
        let with_faults = |faults| {
            verdicts(&[
                ("cycles", 0),
                ("l2_miss", 0),
                ("r1234", 0),
                ("page-faults", faults),
            ])
        };
        assert_eq!(with_faults(10), [Unproven, Unproven, Unproven, Works]);
        assert_eq!(
            with_faults(50_000),
            [AlwaysZero, AlwaysZero, AlwaysZero, Works]
        );
    }
}
