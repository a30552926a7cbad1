//! Estimates what a counter would have seen while it was multiplexed out, or left unread to save cost.
//!
//! Events that were seen count at once. Time that was not counted is held until there is a rate to price it at, and
//! is priced once: a total only ever gains.

use cpucache_ebpf::Charge;

/// A rate is drawn from at least this much CPU time, unless waiting for more would keep a slow process stale.
const RIPE_NS: u64 = 20_000_000;
/// So much CPU time with nothing counted is an outage. Estimating that would make a spike when it ends.
const OUTAGE_NS: u64 = 1_000_000_000;

/// What holds for a counter in one collection.
#[derive(Clone, Copy, Debug, Default)]
pub struct SlotState {
    /// It advances while it is being read.
    pub is_clock: bool,
    /// It counts nowhere, so its uncounted time is dropped.
    pub is_out: bool,
}

impl SlotState {
    /// The part of a charge's time in which the counter could have counted.
    pub fn span_ns(self, charge: &Charge) -> u64 {
        if self.is_clock {
            charge.cpu_ns
        } else {
            charge.cpu_ns.saturating_sub(charge.reading_ns)
        }
    }
}

/// When a sample is good enough to price its uncounted time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// Only when it is ripe. What is left of a brief process joins its group's larger sample.
    Brief,
    /// Also when a quarter of it was counted.
    Lasting,
    /// With whatever there is.
    None,
}

/// Time and events that have not been priced yet.
#[derive(Clone, Copy, Debug, Default)]
struct Sample {
    /// Each run stands for as many as its weight.
    weighted_events: f64,
    weighted_ns: f64,
    counted_ns: u64,
    uncounted_ns: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct LastRate {
    /// Events per nanosecond in the last sample.
    rate: Option<f64>,
    /// Time priced at `rate` since anything was counted.
    blind_ns: u64,
}

/// The estimates of one owner. Each list is by slot, and empty until it is needed.
#[derive(Clone, Debug, Default)]
pub struct Estimator {
    /// Runs that were all read, and runs read in windows. A process can behave quite differently in a storm.
    strata: [Vec<Sample>; 2],
    rates: Vec<LastRate>,
}

impl Estimator {
    pub fn absorb(&mut self, weight: u32, charge: &Charge, slots: &[SlotState]) {
        let samples = at_least(&mut self.strata[usize::from(weight > 1)], slots.len());
        for ((sample, slot), count) in samples
            .zip(slots)
            .zip(&charge.counts)
            .filter(|it| !it.0.1.is_out)
        {
            sample.add(&Sample {
                weighted_events: count.events as f64 * f64::from(weight),
                weighted_ns: count.counted_ns as f64 * f64::from(weight),
                counted_ns: count.counted_ns,
                uncounted_ns: slot.span_ns(charge).saturating_sub(count.counted_ns),
            });
        }
    }

    /// Takes over what a process that has ended left unpriced.
    pub fn inherit(&mut self, ended: Self) {
        for (samples, left) in self.strata.iter_mut().zip(&ended.strata) {
            at_least(samples, left.len())
                .zip(left)
                .for_each(|(sample, left)| sample.add(left));
        }
        self.borrow_rates(&ended);
    }

    /// Lends rates to a group that has seen none of its own.
    pub fn borrow_rates(&mut self, member: &Self) {
        let rates = at_least(&mut self.rates, member.rates.len()).zip(&member.rates);
        rates.for_each(|(own, member)| own.rate = own.rate.or(member.rate));
    }

    /// Prices what can be priced, and passes each slot's estimate to `gain`.
    pub fn settle(&mut self, patience: Patience, mut gain: impl FnMut(usize, u64)) {
        let slots = self.strata[0].len().max(self.strata[1].len());
        for (slot, rate) in at_least(&mut self.rates, slots).enumerate() {
            let samples = self
                .strata
                .iter_mut()
                .filter_map(|samples| samples.get_mut(slot));
            let events = samples
                .map(|sample| rate.price(sample, patience))
                .sum::<f64>()
                .round() as u64;
            if events > 0 {
                gain(slot, events);
            }
        }
    }
}

fn at_least<T: Clone + Default>(list: &mut Vec<T>, length: usize) -> impl Iterator<Item = &mut T> {
    list.resize(list.len().max(length), T::default());
    list.iter_mut()
}

impl Sample {
    fn add(&mut self, other: &Self) {
        self.weighted_events += other.weighted_events;
        self.weighted_ns += other.weighted_ns;
        self.counted_ns += other.counted_ns;
        self.uncounted_ns += other.uncounted_ns;
    }
}

impl LastRate {
    /// Empties the sample if it is ready, and returns the events that its uncounted time stands for.
    fn price(&mut self, sample: &mut Sample, patience: Patience) -> f64 {
        let Sample {
            weighted_events,
            weighted_ns,
            counted_ns,
            uncounted_ns,
        } = *sample;
        // Ripeness goes by all the time, not by the counted part: that would favour samples that ran lucky.
        let held_ns = counted_ns + uncounted_ns;
        let is_ready = match patience {
            Patience::Brief => held_ns >= RIPE_NS,
            Patience::Lasting => held_ns >= RIPE_NS || counted_ns * 4 >= held_ns,
            Patience::None => true,
        };
        if held_ns == 0 || !is_ready {
            return 0.0;
        }
        let priced_ns = if counted_ns > 0 {
            self.rate = Some(weighted_events / weighted_ns);
            let was_out = std::mem::take(&mut self.blind_ns) > OUTAGE_NS;
            if was_out { 0 } else { uncounted_ns }
        } else if self.rate.is_some() || uncounted_ns > OUTAGE_NS {
            self.blind_ns += uncounted_ns;
            if self.blind_ns > OUTAGE_NS {
                0
            } else {
                uncounted_ns
            }
        } else {
            return 0.0;
        };
        *sample = Sample::default();
        self.rate.unwrap_or(0.0) * priced_ns as f64
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use cpucache_ebpf::Count;

    use super::*;

    const MS: u64 = 1_000_000;
    const SLOTS: [SlotState; 1] = [SlotState {
        is_clock: false,
        is_out: false,
    }];

    fn charge(cpu_ns: u64, counted_ns: u64, events: u64) -> Charge {
        let mut charge = Charge {
            cpu_ns,
            ..Charge::zeroed()
        };
        charge.counts[0] = Count { events, counted_ns };
        charge
    }

    fn settled(estimator: &mut Estimator, patience: Patience) -> u64 {
        let mut total = 0;
        estimator.settle(patience, |_, events| total += events);
        total
    }

    fn estimate(estimator: &mut Estimator, cpu_ms: u64, counted_ms: u64, events: u64) -> u64 {
        estimator.absorb(1, &charge(cpu_ms * MS, counted_ms * MS, events), &SLOTS);
        settled(estimator, Patience::Lasting)
    }

    #[test]
    fn a_counter_that_always_runs_gains_no_estimate() {
        let (mut random, mut estimator) = (fastrand::Rng::with_seed(5), Estimator::default());
        for _ in 0..1000 {
            let time = random.u64(..100_000);
            assert_eq!(
                estimate(&mut estimator, time, time, random.u64(..1 << 50)),
                0
            );
        }
    }

    #[test]
    fn each_interval_is_scaled_by_its_own_rate() {
        let mut estimator = Estimator::default();
        assert_eq!(estimate(&mut estimator, 100, 50, 1000), 1000);
        assert_eq!(estimate(&mut estimator, 100, 25, 10), 30);
    }

    #[test]
    fn uncounted_time_waits_for_a_first_rate() {
        let mut estimator = Estimator::default();
        assert_eq!(estimate(&mut estimator, 30, 0, 0), 0);
        assert_eq!(estimate(&mut estimator, 10, 10, 100), 300);
    }

    #[test]
    fn the_end_of_an_outage_makes_no_spike() {
        let mut estimator = Estimator::default();
        estimate(&mut estimator, 100, 100, 1000);
        assert_eq!(estimate(&mut estimator, 15_000, 0, 0), 0);
        assert_eq!(estimate(&mut estimator, 500, 0, 0), 0);
        assert_eq!(estimate(&mut estimator, 15_000, 100, 1000), 0);
        assert_eq!(estimate(&mut estimator, 200, 100, 1000), 1000);
    }

    #[test]
    fn a_storm_is_not_priced_at_the_rate_of_the_calm_before_it() {
        let mut estimator = Estimator::default();
        estimator.absorb(1, &charge(900 * MS, 900 * MS, 0), &SLOTS);
        estimator.absorb(10, &charge(100 * MS, 10 * MS, 1000), &SLOTS);
        assert_eq!(settled(&mut estimator, Patience::Lasting), 9000);
    }

    #[test]
    fn the_time_spent_reading_is_not_priced() {
        let mut estimator = Estimator::default();
        estimator.absorb(
            10,
            &Charge {
                reading_ns: 5 * MS,
                ..charge(105 * MS, 10 * MS, 1000)
            },
            &SLOTS,
        );
        assert_eq!(settled(&mut estimator, Patience::Lasting), 9000);
    }

    #[test]
    fn brief_processes_add_up_although_most_are_never_counted() {
        let (mut random, mut group) = (fastrand::Rng::with_seed(6), Estimator::default());
        let (mut truth, mut total) = (0, 0);
        for process in 1..=20_000 {
            let (events, mut own) = (random.u64(50..150), Estimator::default());
            let is_counted = u64::from(random.u8(..4) == 0);
            own.absorb(4, &charge(MS, MS * is_counted, events * is_counted), &SLOTS);
            (truth, total) = (
                truth + events,
                total + events * is_counted + settled(&mut own, Patience::Brief),
            );
            group.inherit(own);
            if process % 5 == 0 {
                total += settled(&mut group, Patience::None);
            }
        }
        assert!(
            (total as f64 / truth as f64 - 1.0).abs() < 0.02,
            "{total} for {truth}"
        );
    }
}
