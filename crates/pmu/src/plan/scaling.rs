//! What a counter that is not always on is scaled up by.
//!
//! Cycles and instructions stand still in the same code as the other hardware counters. So time in the kernel, which
//! varies with a process's phase and with what else runs, does not pass for work as it does on a clock.

use std::cmp::Ordering;

use super::{Plan, Slot};
use crate::{Kind, Level, Measure};

const CYCLES: usize = 0;
const INSTRUCTIONS: usize = 1;

impl Plan {
    /// Moves cycles and instructions to the first slots. Whoever reads the slots in order then knows a run's work by
    /// the time it comes to the others.
    pub(super) fn put_work_first(&mut self) {
        for measure in [Measure::Instructions, Measure::Cycles] {
            let Some(moved) = self.slots_of(&measure).next() else {
                continue;
            };
            self.slots[..=moved].rotate_right(1);
            for planned in &mut self.measures {
                for slot in planned.slot.iter_mut().chain(&mut planned.addend) {
                    *slot = match (*slot).cmp(&moved) {
                        Ordering::Less => *slot + 1,
                        Ordering::Equal => 0,
                        Ordering::Greater => *slot,
                    };
                }
            }
        }
    }

    /// Masks of the slots that are scaled by cycles, and by instructions. `is_reliable` says whether a slot is always
    /// on, and known to count.
    ///
    /// Loads are a steady share of the instructions. Misses and stalls follow cycles more closely, as they cause them.
    pub(super) fn scaled_by(&self, is_reliable: impl Fn(usize) -> bool) -> [u64; 2] {
        let is_basis = |measure, slot| self.slots_of(measure).eq([slot]) && is_reliable(slot);
        let mut masks = [0; 2];
        if !is_basis(&Measure::Cycles, CYCLES) {
            return masks;
        }
        let has_instructions = is_basis(&Measure::Instructions, INSTRUCTIONS);
        let loads: Vec<_> = self
            .slots_of(&Measure::Reads(Level::L1, Kind::Access))
            .collect();
        for (index, slot) in self.slots.iter().enumerate().skip(1) {
            let by_instructions =
                has_instructions && index > INSTRUCTIONS && loads.contains(&index);
            if slot.counted_modes() == self.slots[CYCLES].counted_modes() {
                masks[if by_instructions {
                    INSTRUCTIONS
                } else {
                    CYCLES
                }] |= 1 << index;
            }
        }
        masks
    }

    fn slots_of(&self, measure: &Measure) -> impl Iterator<Item = usize> + use<> {
        let planned = self.measures.iter().find(|it| it.measure == *measure);
        let slots: Vec<_> = planned.into_iter().flat_map(|it| it.slots()).collect();
        slots.into_iter()
    }
}

impl Slot {
    /// Whether user space and the kernel are left out, for a hardware event.
    fn counted_modes(&self) -> Option<(bool, bool)> {
        let (_, encoding) = self.resolved.encodings[0];
        self.is_hardware
            .then_some((encoding.exclude_user, encoding.exclude_kernel))
    }
}
