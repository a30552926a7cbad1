//! Estimates what a counter would have seen while it was out of its turn, or left unread to save cost.
//!
//! Each counted run had a known chance `p` of being counted: the counter's share of the turns, over the run's weight.
//! With `y` its events, `t` its length, and `T` all the owner's time, the estimate is
//!
//! ```text
//! Σ y/p  +  rate × (T − Σ t/p)
//! ```
//!
//! This is survey sampling's difference estimator. The first term is unbiased by itself. The second has a mean of
//! zero, so a stale `rate` adds noise but no bias, and it cancels the luck of the draw. It also prices time that went
//! uncounted for any other reason. `rate` is the owner's recent events per nanosecond.
//!
//! Where cycles are always counted, the other hardware counters take cycles or instructions for `t` and `T`. Time is a
//! poor measure of work: a process may spend much of it in the kernel, at its start or on another tool's behalf, where
//! they count nothing. `T` is then itself an estimate, and that of cycles goes by time.
//!
//! Events that were seen count at once, and a total never falls: when the estimate goes down, the difference is taken
//! off later gains.

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use cpucache_ebpf::Charge;

/// A brief process is estimated by itself once it has used this much CPU time.
const MIN_SAMPLE_NS: u64 = 20_000_000;
/// A rate is drawn from about this much of the owner's latest CPU time.
const RATE_WINDOW_NS: f32 = 500e6;
/// So much CPU time with no rate is an outage. Estimating that would make a spike when it ends.
const OUTAGE_NS: f64 = 30e9;
/// Only to state those two in cycles or instructions.
const TYPICAL_WORK_PER_NS: f32 = 3.0;

/// What holds for a counter in one collection.
#[derive(Clone, Copy, Debug)]
pub struct SlotState {
    /// It advances while it is being read.
    pub is_clock: bool,
    /// It is unavailable, so its uncounted time is dropped.
    pub is_out: bool,
    /// The share of the time that it is planned to be on, in turns that come at random.
    pub share: f64,
    /// The slot, 0 or 1, whose count its rate is in terms of. `None` is for nanoseconds.
    pub scaled_by: Option<usize>,
}

impl Default for SlotState {
    fn default() -> Self {
        Self {
            is_clock: false,
            is_out: false,
            share: 1.0,
            scaled_by: None,
        }
    }
}

/// How much CPU time an owner must have used since its last estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MinSample {
    /// [`MIN_SAMPLE_NS`]. A brief process that never gets there is estimated with its whole group.
    Large,
    Any,
}

/// One counter's estimate for one kind of run. Lengths are in nanoseconds, cycles or instructions.
#[derive(Clone, Copy, Debug, Default)]
struct Stratum {
    /// `Σ y/p`, less what the totals already have.
    events: f64,
    /// `T − Σ t/p`, since it was last priced.
    missing_length: f64,
    /// Recent `Σ y/p` and `Σ t/p`, whose ratio is the rate.
    recent_events: f32,
    recent_length: f32,
}

/// The estimates of one owner.
#[derive(Clone, Debug, Default)]
pub struct Estimator {
    /// For runs that were all read, and for short runs that were sampled, which can behave quite differently. Each
    /// list is by slot, and empty until it is needed.
    strata: [Vec<Stratum>; 2],
    /// CPU time since the last estimate.
    held_ns: u64,
    units: Units,
}

/// For each of the first two slots, a bit for every slot whose lengths are in its events.
type Units = [u32; 2];

impl Estimator {
    pub fn absorb(&mut self, weight: u32, charge: &Charge, slots: &[SlotState]) {
        self.held_ns += charge.usage.cpu_ns;
        let mut units = Units::default();
        for (index, slot) in slots.iter().enumerate() {
            if let Some(basis) = slot.scaled_by.filter(|_| !slot.is_out) {
                units[basis] |= 1 << index;
            }
        }
        self.set_units(units);
        let strata = at_least(&mut self.strata[usize::from(weight > 1)], slots.len());
        for ((stratum, slot), count) in strata.zip(slots).zip(&charge.counts) {
            if slot.is_out {
                continue;
            }
            let factor_of = |slot: &SlotState| f64::from(weight) / slot.share;
            let (length, counted_length) = match slot.scaled_by {
                Some(basis) => {
                    let work = charge.counts[basis].events as f64 * factor_of(&slots[basis]);
                    (work, count.counted_work)
                }
                None => (charge.usage.span_ns(slot.is_clock) as f64, count.counted_ns),
            };
            let events = count.events as f64 * factor_of(slot);
            let counted_length = counted_length as f64 * factor_of(slot);
            stratum.add(&Stratum {
                events: events - count.events as f64,
                missing_length: length - counted_length,
                recent_events: events as f32,
                recent_length: counted_length as f32,
            });
        }
    }

    /// Takes over what a process that has ended left unpriced, and what it says of the rates.
    pub fn inherit(&mut self, ended: Self) {
        self.held_ns += ended.held_ns;
        self.pair_with(&ended, Stratum::add);
    }

    /// Lends rates to a group that has seen none of its own.
    pub fn borrow_rates(&mut self, member: &Self) {
        self.pair_with(member, |own, member| {
            if own.recent_length == 0.0 {
                own.recent_events = member.recent_events;
                own.recent_length = member.recent_length;
            }
        });
    }

    /// Prices what can be priced, and passes each slot's gain to `gain`.
    pub fn settle(&mut self, min_sample: MinSample, mut gain: impl FnMut(usize, u64)) {
        if self.held_ns == 0 || (min_sample == MinSample::Large && self.held_ns < MIN_SAMPLE_NS) {
            return;
        }
        self.held_ns = 0;
        self.price();
        let [read, sampled] = &mut self.strata;
        for (slot, stratum) in at_least(read, sampled.len()).enumerate() {
            if let Some(sampled) = sampled.get_mut(slot) {
                stratum.events += std::mem::take(&mut sampled.events);
            }
            let whole_events = stratum.events.round();
            if whole_events > 0.0 {
                stratum.events -= whole_events;
                gain(slot, whole_events as u64);
            }
        }
    }

    fn price(&mut self) {
        for strata in &mut self.strata {
            // Work that was only estimated was not counted by those that are scaled by it either.
            let mut priced_work = [0.0; 2];
            for (slot, stratum) in strata.iter_mut().enumerate() {
                let priced = match self.units.iter().position(|mask| mask >> slot & 1 == 1) {
                    Some(basis) => {
                        stratum.missing_length += priced_work[basis];
                        stratum.price(TYPICAL_WORK_PER_NS)
                    }
                    None => stratum.price(1.0),
                };
                if let Some(work) = priced_work.get_mut(slot) {
                    *work = priced;
                }
            }
        }
    }

    /// A rate in one unit says nothing in another, so the slots that change start afresh.
    fn set_units(&mut self, units: Units) {
        let changed = (self.units[0] ^ units[0]) | (self.units[1] ^ units[1]);
        if changed == 0 {
            return;
        }
        self.price();
        self.units = units;
        for strata in &mut self.strata {
            for (slot, stratum) in strata.iter_mut().enumerate() {
                if changed >> slot & 1 == 1 {
                    *stratum = Stratum {
                        events: stratum.events,
                        ..Stratum::default()
                    };
                }
            }
        }
    }

    fn pair_with(&mut self, other: &Self, change: impl Fn(&mut Stratum, &Stratum)) {
        // One that has never been charged has no units yet.
        if other.strata.iter().all(Vec::is_empty) {
            return;
        }
        self.set_units(other.units);
        for (own, others) in self.strata.iter_mut().zip(&other.strata) {
            for (own, other) in at_least(own, others.len()).zip(others) {
                change(own, other);
            }
        }
    }
}

/// The items of a list, which is first made this long if it is shorter.
pub fn at_least<T: Clone + Default>(
    list: &mut Vec<T>,
    length: usize,
) -> impl Iterator<Item = &mut T> {
    if list.len() < length {
        list.reserve_exact(length - list.len());
        list.resize(length, T::default());
    }
    list.iter_mut()
}

impl Stratum {
    fn add(&mut self, other: &Self) {
        self.events += other.events;
        self.missing_length += other.missing_length;
        self.recent_events += other.recent_events;
        self.recent_length += other.recent_length;
    }

    /// Turns the missing length into events, and returns them. With no rate yet, it waits for one.
    fn price(&mut self, units_per_ns: f32) -> f64 {
        if self.recent_length == 0.0 {
            if self.missing_length > OUTAGE_NS * f64::from(units_per_ns) {
                self.missing_length = 0.0;
            }
            return 0.0;
        }
        let rate = f64::from(self.recent_events) / f64::from(self.recent_length);
        let priced = rate * std::mem::take(&mut self.missing_length);
        self.events += priced;
        let kept = (RATE_WINDOW_NS * units_per_ns / self.recent_length).min(1.0);
        self.recent_events *= kept;
        self.recent_length *= kept;
        priced
    }
}
