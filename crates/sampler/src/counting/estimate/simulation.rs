//! Plays seeded workloads through the kernel side's own budget and arithmetic, and then through the estimator.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use cpucache_ebpf::{Budget, CounterState, NextRun, Read, SHARE_BITS, WHOLE};
use fastrand::Rng;

use super::*;

const US: u64 = 1000;
const MS: u64 = 1000 * US;
const SECOND: u64 = 1000 * MS;

/// A run's length and events.
type Run = (u64, u64);

/// One owner's true events, and its total as it would be exported.
#[derive(Default)]
struct Account {
    truth: u64,
    total: u64,
    ledger: BTreeMap<u32, Charge>,
    estimator: Estimator,
}

impl Account {
    fn charge(&mut self, weight: u32) -> &mut Charge {
        self.ledger.entry(weight).or_insert_with(Charge::zeroed)
    }

    fn collect(&mut self, share: f64) {
        for (weight, charge) in std::mem::take(&mut self.ledger) {
            self.total += charge.counts[0].events;
            let slot = SlotState {
                share,
                ..SlotState::default()
            };
            self.estimator.absorb(weight, &charge, &[slot]);
        }
        self.estimator
            .settle(MinSample::Any, |_, events| self.total += events);
    }

    fn error(&self) -> f64 {
        self.total as f64 / self.truth as f64 - 1.0
    }
}

/// Two owners hand a CPU back and forth for 30 s, far over a budget of 2%. `run` is given the turn and the time. The
/// first owner's runs are its; the second's are all alike. Returns the error of each.
///
/// Runs and reads are several times as long as real ones, which keeps the test quick and the samples smaller.
fn storm(seed: u64, mut run: impl FnMut(&mut Rng, u64, u64) -> Run) -> [f64; 2] {
    const READ_NS: u64 = 4 * US;
    let mut random = Rng::with_seed(seed);
    let (mut budget, mut counter) = (Budget::zeroed(), CounterState::default());
    let mut accounts = [Account::default(), Account::default()];
    let (mut now, mut collected, mut unread_events) = (0, 0, 0);
    let mut turn = 0;
    while now < 30 * SECOND {
        let account = &mut accounts[turn as usize % 2];
        let (length_ns, events) = match turn % 2 {
            0 => run(&mut random, turn / 2, now),
            _ => (12 * US, 3),
        };
        turn += 1;
        now += length_ns;
        account.truth += events;
        unread_events += events;
        if budget.is_due(now) {
            budget.plan(now, (1 << SHARE_BITS) / 50);
        }
        let next = NextRun {
            is_young: false,
            owner_hash: turn as u32 % 2,
        };
        let end = budget.switch(now, length_ns, next);
        let charge = account.charge(end.weight);
        charge.usage.cpu_ns += length_ns;
        let skipped = end.skipped_runs.into();
        match end.read {
            Read::No => continue,
            Read::Charge => {
                let events = counter.end_run(unread_events, end.weight.into(), skipped);
                charge.counts[0].add_run(events, WHOLE, length_ns);
            }
            Read::Baseline => counter.end_gap(unread_events, skipped),
        }
        unread_events = 0;
        budget.spend(READ_NS);
        now += READ_NS;
        if now - collected > 250 * MS {
            accounts.iter_mut().for_each(|account| account.collect(1.0));
            collected = now;
        }
    }
    assert!(budget.is_skipping());
    accounts.map(|mut account| {
        account.collect(1.0);
        account.error()
    })
}

fn assert_storm_is_within_3_percent(seed: u64, run: impl FnMut(&mut Rng, u64, u64) -> Run) {
    let errors = storm(seed, run);
    assert!(
        errors.iter().all(|error| error.abs() < 0.03),
        "{errors:?} with seed {seed}"
    );
}

#[test]
fn over_the_budget_rare_long_runs_hold_all_the_events() {
    for (period, length_ns) in [(10_000, 20 * MS), (1000, 300 * US), (50, 100 * US)] {
        assert_storm_is_within_3_percent(period, |_, turn, _| match turn % period {
            0 => (length_ns, length_ns / (2 * US)),
            _ => (12 * US, 0),
        });
    }
}

#[test]
fn over_the_budget_long_runs_hold_none_of_the_events() {
    assert_storm_is_within_3_percent(1, |random, _, _| match random.u32(..200) {
        0 => (2 * MS, 0),
        _ => (10 * US, 20),
    });
}

#[test]
fn over_the_budget_lengths_have_a_heavy_tail_and_events_grow_faster() {
    assert_storm_is_within_3_percent(2, |random, _, _| {
        let scale = (1.0 / (1.0 - random.f64())).powf(0.7).min(2000.0);
        ((5000.0 * scale) as u64, scale.powf(1.5) as u64)
    });
}

#[test]
fn over_the_budget_the_rate_has_phases() {
    for phase_ns in [20 * MS, 7 * SECOND] {
        assert_storm_is_within_3_percent(phase_ns, |random, _, now| match now / phase_ns % 3 {
            0 => (8 * US, random.u64(..200)),
            _ => (14 * US, random.u64(..2)),
        });
    }
}

#[test]
fn over_the_budget_long_runs_come_only_in_the_busy_phases() {
    for phase_ns in [10 * MS, 30 * MS, SECOND] {
        assert_storm_is_within_3_percent(phase_ns, |random, _, now| match now / phase_ns % 2 {
            0 if random.u8(..10) == 0 => (400 * US, 10),
            0 => (60 * US, 10),
            _ => (4 * US, 0),
        });
    }
}

/// A counter is on for `share` of a minute, in turns of 50 to 150 ms that are shuffled in each round. `rate` gives
/// the task's events in each millisecond, or `None` while it sleeps. Returns the error.
fn turns(seed: u64, turns: usize, collect_ms: u64, rate: impl Fn(u64) -> Option<u64>) -> f64 {
    let (mut random, mut account) = (Rng::with_seed(seed), Account::default());
    let (mut round, mut is_on, mut turn_ends) = (Vec::new(), false, 0);
    for ms in 0..60_000 {
        if ms == turn_ends {
            if round.is_empty() {
                round = (0..turns).collect();
                random.shuffle(&mut round);
            }
            is_on = round.pop() == Some(0);
            turn_ends += random.u64(50..150);
        }
        if let Some(events) = rate(ms) {
            account.truth += events;
            let charge = account.charge(1);
            charge.usage.cpu_ns += MS;
            charge.counts[0].events += events * u64::from(is_on);
            charge.counts[0].counted_ns += MS * u64::from(is_on);
        }
        if (ms + 1) % collect_ms == 0 {
            account.collect(1.0 / turns as f64);
        }
    }
    account.error()
}

fn assert_turns_are_within_10_percent(case: u64, rate: impl Fn(u64) -> Option<u64>) {
    for (count, collect_ms) in [(2, 100), (3, 1000), (2, 15_000)] {
        let error = turns(case, count, collect_ms, &rate);
        assert!(
            error.abs() < 0.1,
            "{error} in case {case}, with {count} turns and {collect_ms} ms"
        );
    }
}

#[test]
fn counters_that_take_turns_follow_a_task_of_any_period() {
    for period in [4, 40, 100, 200, 300, 1000, 5000] {
        assert_turns_are_within_10_percent(period, |ms| (ms % period == 0).then_some(3000));
    }
}

#[test]
fn counters_that_take_turns_follow_bursts_and_phases() {
    for phase in [7, 100, 1000, 10_000, 30_000] {
        assert_turns_are_within_10_percent(phase, |ms| {
            Some(if ms / phase % 2 == 0 { 1000 } else { 10 })
        });
    }
    assert_turns_are_within_10_percent(0, |ms| Some(if ms > 50_000 { 1000 } else { 1 }));
}
