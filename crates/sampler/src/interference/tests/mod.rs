//! The estimate against seeded simulations, whose truth is the victim's cycles per instruction alone and in company.

mod model;
mod random;

use super::{INTERVAL, Interference, Interval, Usage};
use model::{Pattern, Scenario, Schedule, Workload};

const NOISE: f64 = 0.1;
const NEIGHBOUR_STARTS: f64 = 10.3;

fn victim() -> Workload {
    Workload::new("victim", Pattern::RandomLoads, 0.6, Schedule::Always)
}

fn offender(name: &str, pattern: Pattern, runs: Schedule) -> Workload {
    Workload {
        accesses_per_instruction: 0.05,
        cores: 4.0,
        ..Workload::new(name, pattern, 20.0, runs)
    }
}

/// It ends 30 seconds after the neighbour's start.
fn scenario(workloads: impl Into<Vec<Workload>>) -> Scenario {
    Scenario {
        workloads: workloads.into(),
        seconds: NEIGHBOUR_STARTS + 30.0,
    }
}

fn blames(scenario: &Scenario) -> impl Iterator<Item = Vec<(String, f64)>> {
    (0..5).map(|seed| scenario.blame(NOISE, &mut fastrand::Rng::with_seed(seed)))
}

#[track_caller]
fn assert_blames_only(scenario: &Scenario, culprit: &str) {
    let truth = scenario.true_loss(&[culprit]);
    assert!(truth > 0.05, "the scenario does no harm: {scenario:?}");
    for blame in blames(scenario) {
        let total: f64 = blame.iter().map(|(_, share)| share).sum();
        let is_named = blame
            .first()
            .is_some_and(|(name, share)| name == culprit && *share >= 0.9 * total);
        assert!(
            is_named && (total / truth - 1.0).abs() <= 0.25,
            "{blame:?} for a loss of {truth}: {scenario:?}"
        );
    }
}

#[track_caller]
fn assert_no_blame(workloads: impl Into<Vec<Workload>>) {
    for blame in blames(&scenario(workloads)) {
        assert_eq!(blame, []);
    }
}

#[test]
fn a_neighbour_that_reads_stores_or_streams_is_named_with_the_loss() {
    for pattern in [Pattern::RandomLoads, Pattern::Stores, Pattern::Stream] {
        for runs in [
            Schedule::From(NEIGHBOUR_STARTS),
            Schedule::Bursts(NEIGHBOUR_STARTS, 1.0),
        ] {
            assert_blames_only(
                &scenario([victim(), offender("offender", pattern, runs)]),
                "offender",
            );
        }
    }
}

#[test]
fn a_fellow_victim_is_not_blamed_for_its_refills() {
    let fits = |name| Workload::new(name, Pattern::RandomLoads, 0.35, Schedule::Always);
    let offender = offender(
        "offender",
        Pattern::Stores,
        Schedule::From(NEIGHBOUR_STARTS),
    );
    assert_blames_only(
        &scenario([fits("victim"), fits("fellow"), offender]),
        "offender",
    );
}

/// The victim reloads its lines in the interval after each burst, and so does a bystander too small to have a baseline.
#[test]
fn the_tail_of_a_burst_is_not_blamed_on_a_bystander() {
    let victim = |misses: f64| Usage {
        cycles: 1e7 + 160.0 * misses,
        instructions: 2e6,
        llc_accesses: 5e4,
        llc_misses: misses,
        llc_fills: misses,
    };
    let filler = |llc_fills| Usage {
        llc_fills,
        ..Usage::default()
    };
    let mut interference = Interference::default();
    let (quiet, burst, tail) = ((0.0, 0.0, 0.0), (3e4, 15e4, 0.0), (2e4, 0.0, 4e3));
    let mut end = std::time::Duration::ZERO;
    for (misses, offender, bystander) in
        [vec![quiet; 8], [burst, burst, tail, quiet].repeat(8)].concat()
    {
        end += INTERVAL;
        let targets = [
            ("victim".into(), victim(misses)),
            ("offender".into(), filler(offender)),
            ("bystander".into(), filler(bystander)),
        ];
        interference.observe(
            0,
            &targets,
            Interval {
                end,
                length: INTERVAL,
            },
        );
    }
    let culprits: Vec<_> = interference
        .losses
        .shown(end)
        .map(|(_, culprit, _)| &**culprit)
        .collect();
    assert_eq!(culprits, ["offender", "other"]);
}

#[test]
fn two_offenders_are_named_in_order() {
    let heavy = offender("heavy", Pattern::Stream, Schedule::From(NEIGHBOUR_STARTS));
    let light = Workload {
        name: "light".into(),
        cores: heavy.cores / 3.0,
        ..heavy.clone()
    };
    for blame in blames(&scenario([victim(), light, heavy])) {
        assert_eq!([&blame[0].0, &blame[1].0], ["heavy", "light"]);
        assert!((2.5..3.5).contains(&(blame[0].1 / blame[1].1)), "{blame:?}");
    }
}

#[test]
fn a_busy_neighbour_that_fits_l1_is_not_blamed() {
    let mut busy = Workload::new(
        "busy",
        Pattern::RandomLoads,
        0.001,
        Schedule::From(NEIGHBOUR_STARTS),
    );
    busy.accesses_per_instruction = 1e-6;
    assert_no_blame([victim(), busy]);
}

#[test]
fn an_offender_in_another_domain_is_not_blamed() {
    let far = Workload {
        domain: 1,
        ..offender("far", Pattern::Stream, Schedule::From(NEIGHBOUR_STARTS))
    };
    let mut grows = victim();
    grows.other_phase = Some((
        Schedule::From(NEIGHBOUR_STARTS),
        4.0,
        grows.accesses_per_instruction,
    ));
    assert_no_blame([victim(), far.clone()]);
    assert_no_blame([grows, far]);
}

#[test]
fn a_working_set_that_grows_is_nobodys_fault() {
    let mut grows = Workload {
        working_set: 0.4,
        ..victim()
    };
    grows.other_phase = Some((
        Schedule::From(NEIGHBOUR_STARTS),
        4.0,
        grows.accesses_per_instruction,
    ));
    assert_no_blame([grows.clone()]);
    // It evicts this one, whose fills then rise in step with its own misses.
    assert_no_blame([
        grows,
        Workload::new("evicted", Pattern::RandomLoads, 0.4, Schedule::Always),
    ]);
}

#[test]
fn a_target_that_missed_as_much_alone_blames_nobody() {
    let huge = Workload {
        working_set: 30.0,
        ..victim()
    };
    assert_no_blame([
        huge,
        offender(
            "offender",
            Pattern::Stores,
            Schedule::From(NEIGHBOUR_STARTS),
        ),
    ]);
}

#[test]
fn nothing_is_claimed_with_no_quiet_interval() {
    assert_no_blame([
        victim(),
        offender("offender", Pattern::Stores, Schedule::Always),
    ]);
}

#[test]
fn the_gaps_between_bursts_are_quiet_enough() {
    let scenario = scenario([
        victim(),
        offender("offender", Pattern::Stores, Schedule::Bursts(0.0, 2.0)),
    ]);
    for blame in blames(&scenario) {
        assert_eq!(blame[0].0, "offender");
    }
}
