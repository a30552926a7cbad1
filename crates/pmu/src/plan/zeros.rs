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
        (self == Self::AlwaysZero).then(|| Unavailable { reason: Reason::AlwaysZero, advice: advice.into() })
    }
}

/// Judges each slot by its total. The totals must cover the same work, and counters that never ran must be set aside
/// by the caller.
pub fn judge(slots: &[Slot], totals: &[u64]) -> Vec<Verdict> {
    let most = |is_witness: &dyn Fn(&Slot) -> bool| {
        slots.iter().zip(totals).filter(|(slot, _)| is_witness(slot)).map(|(_, &total)| total).max().unwrap_or(0)
    };
    let is_constant = |slot: &Slot| slot.is_hardware && slot.resolved.rate == Rate::Constant;
    let work = most(&is_constant);
    let misses = most(&|slot| slot.is_hardware && slot.resolved.rate == Rate::Occasional);
    let faulted = most(&|slot| slot.resolved.class() == Class::PageFault) >= MANY_FAULTS;
    let pmu_is_silent = most(&|slot| slot.is_hardware) == 0 && slots.iter().any(is_constant);
    let verdict = |(slot, &total): (&Slot, &u64)| {
        let impossible = match slot.resolved.rate {
            _ if total > 0 || !slot.is_hardware => return Verdict::Works,
            _ if pmu_is_silent => faulted,
            Rate::Unknown => return Verdict::Works,
            Rate::Constant => faulted || work.max(misses) >= SOME_WORK,
            Rate::Occasional => work >= MUCH_WORK || misses >= MANY_MISSES,
        };
        if impossible { Verdict::AlwaysZero } else { Verdict::Unproven }
    };
    slots.iter().zip(totals).map(verdict).collect()
}
