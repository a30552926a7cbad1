use bytemuck::Zeroable;
use cpucache_ebpf::{Count, WHOLE};

use super::*;

const MS: u64 = 1_000_000;

fn charge(cpu_ns: u64, counted_ns: u64, events: u64) -> Charge {
    let mut charge = Charge::zeroed();
    charge.usage.cpu_ns = cpu_ns;
    charge.counts[0] = Count {
        events,
        counted_ns,
        counted_work: 0,
    };
    charge
}

fn absorb(estimator: &mut Estimator, weight: u32, charge: &Charge) {
    estimator.absorb(weight, charge, &[SlotState::default()]);
}

fn settled(estimator: &mut Estimator, min_sample: MinSample) -> u64 {
    let mut total = 0;
    estimator.settle(min_sample, |_, events| total += events);
    total
}

fn estimate(estimator: &mut Estimator, cpu_ms: u64, counted_ms: u64, events: u64) -> u64 {
    absorb(estimator, 1, &charge(cpu_ms * MS, counted_ms * MS, events));
    settled(estimator, MinSample::Any)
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
fn uncounted_time_waits_for_a_first_rate_unless_it_is_an_outage() {
    let mut estimator = Estimator::default();
    assert_eq!(estimate(&mut estimator, 40_000, 0, 0), 0);
    assert_eq!(estimate(&mut estimator, 4000, 0, 0), 0);
    assert_eq!(estimate(&mut estimator, 10, 10, 100), 40_000);
}

#[test]
fn the_time_in_which_a_counter_is_out_is_never_priced() {
    let mut estimator = Estimator::default();
    estimate(&mut estimator, 100, 100, 1000);
    let out = SlotState {
        is_out: true,
        ..SlotState::default()
    };
    estimator.absorb(1, &charge(15_000 * MS, 0, 0), &[out]);
    assert_eq!(estimate(&mut estimator, 200, 100, 1000), 1000);
}

#[test]
fn a_storm_is_not_priced_at_the_rate_of_the_calm_before_it() {
    let mut estimator = Estimator::default();
    absorb(&mut estimator, 1, &charge(900 * MS, 900 * MS, 0));
    absorb(&mut estimator, 10, &charge(100 * MS, 5 * MS, 500));
    assert_eq!(settled(&mut estimator, MinSample::Any), 9500);
}

#[test]
fn the_time_spent_reading_is_not_priced() {
    let (mut estimator, mut charge) = (Estimator::default(), charge(105 * MS, 10 * MS, 1000));
    charge.usage.reading_ns = 5 * MS;
    absorb(&mut estimator, 10, &charge);
    assert_eq!(settled(&mut estimator, MinSample::Any), 9000);
}

#[test]
fn brief_processes_add_up_although_most_are_never_counted() {
    let (mut random, mut group) = (fastrand::Rng::with_seed(6), Estimator::default());
    let (mut truth, mut total) = (0, 0);
    for process in 1..=20_000 {
        let (events, mut own) = (random.u64(50..150), Estimator::default());
        let is_counted = u64::from(random.u8(..4) == 0);
        absorb(
            &mut own,
            4,
            &charge(MS, MS * is_counted, events * is_counted),
        );
        truth += events;
        total += events * is_counted + settled(&mut own, MinSample::Large);
        group.inherit(own);
        if process % 5 == 0 {
            total += settled(&mut group, MinSample::Any);
        }
    }
    assert!(
        (total as f64 / truth as f64 - 1.0).abs() < 0.02,
        "{total} for {truth}"
    );
}

#[test]
fn a_rate_in_nanoseconds_is_never_applied_to_cycles() {
    let mut estimator = Estimator::default();
    let mut gain = |scaled_by, events| {
        // A second, in which 3 billion cycles pass. The second counter is on for half of it, if it sees any events.
        let mut charge = charge(1000 * MS, 1000 * MS, 3000 * MS);
        let share = if events > 0 { WHOLE / 2 } else { 0 };
        charge.counts[1].add_run(events, share, 1000 * MS, 3000 * MS);
        let slot = SlotState {
            scaled_by,
            ..SlotState::default()
        };
        estimator.absorb(1, &charge, &[SlotState::default(), slot]);
        settled(&mut estimator, MinSample::Any)
    };
    let gains = [(None, 500), (Some(0), 0), (Some(0), 500), (None, 500)];
    assert_eq!(
        gains.map(|(unit, events)| gain(unit, events)),
        [500, 0, 1500, 500]
    );
}

#[test]
fn loads_follow_instructions_which_follow_cycles_which_follow_time() {
    let slots = [None, Some(0), Some(1)].map(|scaled_by| SlotState {
        scaled_by,
        ..SlotState::default()
    });
    // Each is on for half as long as the one before it.
    let mut charge = charge(800 * MS, 400 * MS, 1200);
    charge.counts[1].add_run(300, WHOLE, 200 * MS, 600);
    charge.counts[2].add_run(50, WHOLE, 100 * MS, 150);
    let (mut estimator, mut gains) = (Estimator::default(), [0; 3]);
    estimator.absorb(1, &charge, &slots);
    estimator.settle(MinSample::Any, |slot, events| gains[slot] = events);
    assert_eq!(gains, [2400 - 1200, 1200 - 300, 400 - 50]);
}
