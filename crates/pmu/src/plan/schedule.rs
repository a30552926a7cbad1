//! Which of a PMU's counters stay on, and which take turns. The decision is pure: the caller says what fits.

use std::time::Duration;

use super::Plan;
use crate::{Kind, Level, Measure};

/// A slot's claim on the PMU when counters are short, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// LLC misses, instructions and cycles.
    Essential,
    /// LLC accesses and fills, which the interference estimate needs too.
    Favoured,
    Ordinary,
}

impl Priority {
    pub(super) fn of(measure: &Measure) -> Self {
        match measure {
            Measure::Reads(Level::Llc, Kind::Miss) | Measure::Instructions | Measure::Cycles => {
                Self::Essential
            }
            Measure::Reads(Level::Llc, Kind::Access) | Measure::LlcFill => Self::Favoured,
            _ => Self::Ordinary,
        }
    }
}

/// What gives way when the essential slots leave no room for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WhenFull {
    LeaveOutTheRest,
    AllTakeTurns,
}

/// The groups of slots on one PMU. `always` fits beside each of the `turns`, so the kernel never has to rotate them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Schedule {
    pub always: Vec<usize>,
    pub turns: Vec<Vec<usize>>,
    /// One round, as indices into `turns`.
    pub round: Vec<usize>,
    /// Slots that find no room.
    pub left_out: Vec<usize>,
}

impl Schedule {
    /// The share of the time for which a slot is on.
    pub fn share(&self, slot: usize) -> f64 {
        if self.always.contains(&slot) {
            return 1.0;
        }
        let with_slot = self
            .round
            .iter()
            .filter(|&&turn| self.turns[turn].contains(&slot));
        with_slot.count() as f64 / self.round.len().max(1) as f64
    }

    pub fn takes_turns(&self, slot: usize) -> bool {
        self.turns.iter().any(|turn| turn.contains(&slot))
    }
}

/// A turn's length, drawn evenly from a tenth of the mean to nearly twice it. With turns of a fixed length, a periodic
/// task could meet the same counters at every wake-up.
pub(crate) fn random_turn(mean: Duration) -> Duration {
    mean.mul_f64(0.1 + 1.8 * fastrand::f64())
}

impl Plan {
    /// Whether these schedules count every slot that the `usual` ones do, and keep its essential ones on.
    pub(super) fn keeps_essentials(&self, schedules: &[Schedule], usual: &[Schedule]) -> bool {
        schedules.iter().zip(usual).all(|(schedule, usual)| {
            let is_essential = |slot: &&usize| self.slots[**slot].priority == Priority::Essential;
            let mut essentials = usual.always.iter().filter(is_essential);
            schedule.left_out == usual.left_out
                && essentials.all(|slot| schedule.always.contains(slot))
        })
    }

    /// Schedules the slots of one core PMU. `fits` says whether some slots can be on it at once.
    pub(crate) fn schedule(
        &self,
        pmu: usize,
        when_full: WhenFull,
        mut fits: impl FnMut(&[usize]) -> bool,
    ) -> Schedule {
        let mut slots: Vec<_> = (0..self.slots.len())
            .filter(|&slot| self.slots[slot].encoding(Some(pmu)).is_some())
            .collect();
        if slots.is_empty() || fits(&slots) {
            return Schedule {
                always: slots,
                ..Schedule::default()
            };
        }
        let too_big: Vec<_> = slots.extract_if(.., |&mut slot| !fits(&[slot])).collect();
        let mut schedule = self.share_out(&slots, when_full, &mut fits);
        schedule.left_out.extend(too_big);
        schedule
    }

    /// Keeps on as many priorities as leave room for every other slot to have a turn.
    fn share_out(
        &self,
        slots: &[usize],
        when_full: WhenFull,
        fits: &mut impl FnMut(&[usize]) -> bool,
    ) -> Schedule {
        for lowest in [Priority::Favoured, Priority::Essential] {
            let (always, rest): (Vec<_>, Vec<_>) = slots
                .iter()
                .partition(|&&slot| self.slots[slot].priority <= lowest);
            if always.is_empty() || !fits(&always) {
                continue;
            }
            let schedule = self.pack(always, rest, fits);
            let is_last_resort =
                lowest == Priority::Essential && when_full == WhenFull::LeaveOutTheRest;
            if schedule.left_out.is_empty() || is_last_resort {
                return schedule;
            }
        }
        self.pack(Vec::new(), slots.to_vec(), fits)
    }

    /// Puts each of `rest` in the first turn that has room. The halves of a ratio stay together if they can.
    fn pack(
        &self,
        mut always: Vec<usize>,
        rest: Vec<usize>,
        fits: &mut impl FnMut(&[usize]) -> bool,
    ) -> Schedule {
        let mut fits_beside =
            |turn: &[usize], unit: &[usize]| fits(&[&always, turn, unit].concat());
        let (mut turns, mut left_out) = (Vec::<Vec<usize>>::new(), Vec::new());
        for unit in self.units(rest, |pair| fits_beside(&[], pair)) {
            if let Some(turn) = turns.iter_mut().find(|turn| fits_beside(turn, &unit)) {
                turn.extend(unit);
            } else if fits_beside(&[], &unit) {
                turns.push(unit);
            } else {
                left_out.extend(unit);
            }
        }
        if turns.len() == 1 {
            always.append(&mut turns.remove(0));
        }
        let is_favoured = |turn: &[usize]| self.priority_of(turn) < Priority::Ordinary;
        let round = match &turns[..] {
            // The one favoured turn gets half of the time.
            [first, second, ..] if is_favoured(first) && !is_favoured(second) => {
                (1..turns.len()).flat_map(|other| [0, other]).collect()
            }
            _ => (0..turns.len()).collect(),
        };
        Schedule {
            always,
            turns,
            round,
            left_out,
        }
    }

    /// Ratios' pairs and single slots, in the order in which to place them.
    fn units(
        &self,
        mut slots: Vec<usize>,
        mut fits: impl FnMut(&[usize]) -> bool,
    ) -> Vec<Vec<usize>> {
        let mut units = Vec::new();
        for pair in self.ratios() {
            // A favoured slot is not tied to an ordinary one, which would crowd other favoured slots out of its turn.
            let [whole, part] = pair.map(|slot| self.slots[slot].priority == Priority::Ordinary);
            if whole == part && pair.iter().all(|slot| slots.contains(slot)) && fits(&pair) {
                slots.retain(|slot| !pair.contains(slot));
                units.push(pair.to_vec());
            }
        }
        units.extend(slots.into_iter().map(|slot| vec![slot]));
        units.sort_by_key(|unit| self.priority_of(unit));
        units
    }

    fn priority_of(&self, slots: &[usize]) -> Priority {
        let priorities = slots.iter().map(|&slot| self.slots[slot].priority);
        priorities.min().unwrap_or(Priority::Ordinary)
    }
}
