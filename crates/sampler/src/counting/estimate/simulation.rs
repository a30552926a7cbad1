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

    /// The total is that of the last slot.
    fn collect(&mut self, slots: &[SlotState]) {
        let last = slots.len() - 1;
        for (weight, charge) in std::mem::take(&mut self.ledger) {
            self.total += charge.counts[last].events;
            self.estimator.absorb(weight, &charge, slots);
        }
        self.estimator.settle(MinSample::Any, |slot, events| {
            if slot == last {
                self.total += events;
            }
        });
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
                charge.counts[0].add_run(events, WHOLE, length_ns, 0);
            }
            Read::Baseline => counter.end_gap(unread_events, skipped),
        }
        unread_events = 0;
        budget.spend(READ_NS);
        now += READ_NS;
        if now - collected > 250 * MS {
            accounts
                .iter_mut()
                .for_each(|account| account.collect(&[SlotState::default()]));
            collected = now;
        }
    }
    assert!(budget.is_skipping());
    accounts.map(|mut account| {
        account.collect(&[SlotState::default()]);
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

/// Turns of 50 to 150 ms, which are shuffled in each round.
struct Turns {
    random: Rng,
    count: usize,
    round: Vec<usize>,
    current: usize,
    ends_ms: u64,
}

impl Turns {
    fn new(seed: u64, count: usize) -> Self {
        Self {
            random: Rng::with_seed(seed),
            count,
            round: Vec::new(),
            current: 0,
            ends_ms: 0,
        }
    }

    /// Whose turn it is. Ask for every millisecond in order.
    fn at(&mut self, ms: u64) -> usize {
        if ms == self.ends_ms {
            if self.round.is_empty() {
                self.round = (0..self.count).collect();
                self.random.shuffle(&mut self.round);
            }
            self.current = self.round.pop().unwrap();
            self.ends_ms += self.random.u64(50..150);
        }
        self.current
    }
}

/// A counter has one of so many turns for a minute. `rate` gives the task's events in each millisecond, or `None`
/// while it sleeps. Returns the error.
fn turns(seed: u64, count: usize, collect_ms: u64, rate: impl Fn(u64) -> Option<u64>) -> f64 {
    let (mut turns, mut account) = (Turns::new(seed, count), Account::default());
    let slot = SlotState {
        share: 1.0 / count as f64,
        ..SlotState::default()
    };
    for ms in 0..60_000 {
        let is_on = u64::from(turns.at(ms) == 0);
        if let Some(events) = rate(ms) {
            account.truth += events;
            let charge = account.charge(1);
            charge.usage.cpu_ns += MS;
            charge.counts[0].add_run(events * is_on, WHOLE * is_on, MS, 0);
        }
        if (ms + 1) % collect_ms == 0 {
            account.collect(&[slot]);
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

/// What a task does in one millisecond.
struct Work {
    cpu_ns: u64,
    cycles: u64,
    events: u64,
}

const WAKE_UP: Work = Work {
    cpu_ns: 100 * US,
    cycles: 300_000,
    events: 1500,
};

/// As [`turns`], with four of them, beside a counter of cycles that is on in the first `turns_of_cycles`. `work` is
/// given the time and the turn.
fn beside_cycles(
    seed: u64,
    turns_of_cycles: usize,
    work: impl Fn(u64, usize) -> Option<Work>,
) -> f64 {
    let (mut turns, mut account) = (Turns::new(seed, 4), Account::default());
    let cycles = SlotState {
        share: turns_of_cycles as f64 / 4.0,
        ..SlotState::default()
    };
    let scaled = SlotState {
        share: 0.25,
        scaled_by: Some(0),
        ..SlotState::default()
    };
    for ms in 0..60_000 {
        let turn = turns.at(ms);
        if let Some(work) = work(ms, turn) {
            account.truth += work.events;
            let charge = account.charge(1);
            charge.usage.cpu_ns += work.cpu_ns;
            if turn < turns_of_cycles {
                charge.counts[0].add_run(work.cycles, WHOLE, work.cpu_ns, work.cycles);
            }
            if turn == 0 {
                charge.counts[1].add_run(work.events, WHOLE, work.cpu_ns, work.cycles);
            }
        }
        if (ms + 1) % 1000 == 0 {
            account.collect(&[cycles, scaled]);
        }
    }
    account.error()
}

#[test]
fn a_start_up_that_is_spent_in_the_kernel_is_not_taken_for_work() {
    for seed in 0..20 {
        // It takes a third of the CPU time, and one turn either sees it or misses it.
        let error = beside_cycles(seed, 4, |ms, _| match ms {
            ..75 => Some(Work {
                cpu_ns: MS,
                cycles: 50_000,
                events: 0,
            }),
            _ => (ms % 40 == 0).then_some(WAKE_UP),
        });
        assert!(error.abs() < 0.03, "{error} with seed {seed}");
    }
}

#[test]
fn time_that_another_tool_adds_in_its_turns_is_not_taken_for_work() {
    for seed in 0..20 {
        let error = beside_cycles(seed, 4, |ms, turn| {
            let cpu_ns = WAKE_UP.cpu_ns * if turn < 2 { 1 } else { 2 };
            (ms % 40 == 0).then_some(Work { cpu_ns, ..WAKE_UP })
        });
        assert!(error.abs() < 0.01, "{error} with seed {seed}");
    }
}

#[test]
fn cycles_that_were_not_counted_themselves_still_scale_the_others() {
    for (seed, period) in [4, 40, 100, 400, 1000].into_iter().enumerate() {
        let error = beside_cycles(seed as u64, 2, |ms, _| {
            (ms % period == 0).then_some(WAKE_UP)
        });
        assert!(error.abs() < 0.03, "{error} with period {period}");
    }
}

/// The mean error over many seeds is the bias. Nine wake-ups in ten are brief, and the tenth holds nearly all events.
#[test]
fn rare_heavy_wake_ups_of_a_light_process_are_not_underrated() {
    let errors = (0..40).map(|seed| {
        beside_cycles(seed, 4, |ms, _| {
            match (ms % 40, Rng::with_seed(ms ^ seed << 32).u8(..10)) {
                (0, 0) => Some(Work {
                    cpu_ns: MS,
                    cycles: 3_000_000,
                    events: 15_000,
                }),
                (0, _) => Some(Work {
                    events: 30,
                    ..WAKE_UP
                }),
                _ => None,
            }
        })
    });
    let errors: Vec<_> = errors.collect();
    let bias = errors.iter().sum::<f64>() / errors.len() as f64;
    assert!(bias.abs() < 0.03, "{bias}");
}
