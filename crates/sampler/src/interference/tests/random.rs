//! Random scenarios, half of them innocent. `CPUCACHE_SEED` draws another 200.

use std::ops::Range;

use fastrand::Rng;

use super::model::{Pattern, Scenario, Schedule, Workload};

fn between(random: &mut Rng, range: Range<f64>) -> f64 {
    range.start * (range.end / range.start).powf(random.f64())
}

fn workload(
    random: &mut Rng,
    name: &str,
    pattern: Pattern,
    working_set: Range<f64>,
    runs: Schedule,
) -> Workload {
    Workload {
        cores: between(random, 1.0..4.0),
        accesses_per_instruction: between(random, 0.003..0.03),
        compulsory: between(random, 0.002..0.08),
        base_cycles_per_instruction: between(random, 0.4..1.2),
        miss_cycles: between(random, 80.0..250.0),
        ..Workload::new(name, pattern, between(random, working_set), runs)
    }
}

fn offender(random: &mut Rng, start: f64) -> Workload {
    let pattern = random.choice([
        Pattern::RandomLoads,
        Pattern::CyclicLoads,
        Pattern::Stores,
        Pattern::Stream,
    ]);
    let runs = if random.bool() {
        Schedule::From(start)
    } else {
        Schedule::Bursts(start, between(random, 1.0..5.0))
    };
    let offender = workload(random, "suspect", pattern.unwrap(), 3.0..50.0, runs);
    Workload {
        accesses_per_instruction: 3.0 * offender.accesses_per_instruction,
        ..offender
    }
}

/// A victim that fits the cache, among up to five small services.
fn quiet_host(random: &mut Rng, suspect_starts: f64) -> Scenario {
    let pattern = if random.u8(..4) == 0 {
        Pattern::CyclicLoads
    } else {
        Pattern::RandomLoads
    };
    let mut workloads = vec![workload(
        random,
        "victim",
        pattern,
        0.2..0.7,
        Schedule::Always,
    )];
    for index in 0..random.u8(..=5) {
        let bursts = Schedule::Bursts(between(random, 0.1..20.0), between(random, 0.5..10.0));
        let runs = if random.bool() {
            Schedule::Always
        } else {
            bursts
        };
        let service = workload(
            random,
            &format!("service-{index}"),
            Pattern::RandomLoads,
            0.005..0.05,
            runs,
        );
        workloads.push(Workload {
            cores: service.cores / 5.0,
            ..service
        });
    }
    Scenario {
        workloads,
        seconds: suspect_starts + 30.0,
    }
}

/// The suspect costs the victim 5% of all its cycles or more.
fn guilty(random: &mut Rng) -> Scenario {
    loop {
        let start = between(random, 8.0..20.0);
        let mut scenario = quiet_host(random, start);
        scenario.workloads.push(offender(random, start));
        if scenario.true_loss(&["suspect"]) >= 0.05 {
            return scenario;
        }
    }
}

fn innocent(random: &mut Rng) -> Scenario {
    let start = between(random, 8.0..20.0);
    let mut scenario = quiet_host(random, start);
    let mut suspect = offender(random, start);
    let victim = &mut scenario.workloads[0];
    let (larger, rate) = (between(random, 1.5..20.0), victim.accesses_per_instruction);
    let grows = Some((Schedule::From(between(random, 5.0..35.0)), larger, rate));
    match random.u8(..6) {
        0 => {
            (suspect.working_set, suspect.accesses_per_instruction) = (0.001, 1e-6);
            victim.other_phase = Some((Schedule::From(start), larger, rate));
        }
        1 => {
            suspect.domain = 1;
            victim.other_phase = Some((suspect.runs, larger, rate));
        }
        2 => victim.working_set = between(random, 20.0..100.0),
        3 => {
            suspect = workload(
                random,
                "suspect",
                Pattern::RandomLoads,
                0.05..0.2,
                Schedule::Always,
            );
            victim.other_phase = grows;
        }
        // A light filler, which a hot and small working set does not notice.
        kind => {
            suspect.cores = 0.2;
            victim.working_set = 0.05;
            let phases = Schedule::Bursts(between(random, 1.0..10.0), between(random, 1.0..15.0));
            let changes = Some((
                phases,
                larger,
                if random.bool() { rate } else { 3.0 * rate },
            ));
            victim.other_phase = if kind == 4 { grows } else { changes };
        }
    }
    scenario.workloads.push(suspect);
    scenario
}

#[test]
fn the_first_culprit_is_right_in_95_percent_and_at_most_1_percent_accuse_falsely() {
    let seed = std::env::var("CPUCACHE_SEED").map_or(2000, |seed| seed.parse().unwrap());
    let mut random = Rng::with_seed(seed);
    let (mut right, mut false_accusations) = (0, 0);
    for is_guilty in [true, false].repeat(100) {
        let scenario = if is_guilty {
            guilty(&mut random)
        } else {
            innocent(&mut random)
        };
        let blame = scenario.blame(between(&mut random, 0.02..0.15), &mut random);
        let is_right = is_guilty
            && blame
                .first()
                .is_some_and(|(culprit, _)| culprit == "suspect");
        let mut named = blame.iter().filter(|(culprit, _)| culprit != "other");
        let is_false = named.any(|(culprit, _)| !is_guilty || culprit != "suspect");
        if is_false || is_guilty && !is_right {
            println!("{blame:?} in {scenario:?}");
        }
        right += u32::from(is_right);
        false_accusations += u32::from(is_false);
    }
    println!(
        "seed {seed}: {right} of 100 culprits came first; {false_accusations} of 200 scenarios accused falsely"
    );
    assert!(right >= 95 && false_accusations <= 2);
}
