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

/// What holds for a counter in one collection.
#[derive(Clone, Copy, Debug)]
pub struct SlotState {
    /// It advances while it is being read.
    pub is_clock: bool,
    /// It is unavailable, so its uncounted time is dropped.
    pub is_out: bool,
    /// The share of the time that it is planned to be on, in turns that come at random.
    pub share: f64,
}

impl Default for SlotState {
    fn default() -> Self {
        Self {
            is_clock: false,
            is_out: false,
            share: 1.0,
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

/// One counter's estimate for one kind of run.
#[derive(Clone, Copy, Debug, Default)]
struct Stratum {
    /// `Σ y/p`, less what the totals already have.
    events: f64,
    /// `T − Σ t/p`, since it was last priced.
    missing_ns: f64,
    /// Recent `Σ y/p` and `Σ t/p`, whose ratio is the rate.
    recent_events: f32,
    recent_ns: f32,
}

/// The estimates of one owner.
#[derive(Clone, Debug, Default)]
pub struct Estimator {
    /// For runs that were all read, and for short runs that were sampled, which can behave quite differently. Each
    /// list is by slot, and empty until it is needed.
    strata: [Vec<Stratum>; 2],
    /// CPU time since the last estimate.
    held_ns: u64,
}

impl Estimator {
    pub fn absorb(&mut self, weight: u32, charge: &Charge, slots: &[SlotState]) {
        self.held_ns += charge.usage.cpu_ns;
        let strata = at_least(&mut self.strata[usize::from(weight > 1)], slots.len());
        for ((stratum, slot), count) in strata.zip(slots).zip(&charge.counts) {
            if slot.is_out {
                continue;
            }
            let factor = f64::from(weight) / slot.share;
            let events = count.events as f64 * factor;
            let counted_ns = count.counted_ns as f64 * factor;
            stratum.add(&Stratum {
                events: events - count.events as f64,
                missing_ns: charge.usage.span_ns(slot.is_clock) as f64 - counted_ns,
                recent_events: events as f32,
                recent_ns: counted_ns as f32,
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
            if own.recent_ns == 0.0 {
                own.recent_events = member.recent_events;
                own.recent_ns = member.recent_ns;
            }
        });
    }

    /// Prices what can be priced, and passes each slot's gain to `gain`.
    pub fn settle(&mut self, min_sample: MinSample, mut gain: impl FnMut(usize, u64)) {
        if self.held_ns == 0 || (min_sample == MinSample::Large && self.held_ns < MIN_SAMPLE_NS) {
            return;
        }
        self.held_ns = 0;
        let [read, sampled] = &mut self.strata;
        for (slot, stratum) in at_least(read, sampled.len()).enumerate() {
            stratum.price();
            if let Some(sampled) = sampled.get_mut(slot) {
                sampled.price();
                stratum.events += std::mem::take(&mut sampled.events);
            }
            let whole_events = stratum.events.round();
            if whole_events > 0.0 {
                stratum.events -= whole_events;
                gain(slot, whole_events as u64);
            }
        }
    }

    fn pair_with(&mut self, other: &Self, change: impl Fn(&mut Stratum, &Stratum)) {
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
        self.missing_ns += other.missing_ns;
        self.recent_events += other.recent_events;
        self.recent_ns += other.recent_ns;
    }

    /// Turns the missing time into events. With no rate yet, it waits for one.
    fn price(&mut self) {
        if self.recent_ns == 0.0 {
            if self.missing_ns > OUTAGE_NS {
                self.missing_ns = 0.0;
            }
            return;
        }
        let rate = f64::from(self.recent_events) / f64::from(self.recent_ns);
        self.events += rate * std::mem::take(&mut self.missing_ns);
        let kept = (RATE_WINDOW_NS / self.recent_ns).min(1.0);
        self.recent_events *= kept;
        self.recent_ns *= kept;
    }
}
