//! Who `serve` blames for a victim's lost cycles. The truth is what perf counts for the victim alone and in company.

use std::thread::sleep;
use std::time::Duration;

use crate::chase::Chase;
use crate::machine::*;
use crate::perf;
use crate::support::*;

/// CPUs 0 and 1 share one LLC of 4 MiB, and CPUs 2 and 3 the other.
const TWO_DOMAINS: &str = "icelake,watchdog=off,cpus=4,llcs=2";
const TARGETS: &str = "targets: [{name: '{{comm}}', cmdline: listen, per_process: false}]";
const QUIET_SECONDS: u32 = 4;
/// Well within the 30 seconds in which a culprit must be named.
const DISTURBED_SECONDS: u32 = 16;

/// Steps that do some work 50 times a second.
fn steadily(seconds: u32, work: &str) -> String {
    format!("every 20 {} [ {work} ]", 50 * seconds)
}

fn victim_work(seconds: u32) -> String {
    steadily(seconds, "random 2000 burn 20000")
}

/// A process that shares the victim's LLC.
fn neighbour(name: &str, kibibytes: u32) -> Chase {
    Chase::start(name, &format!("pin {} set {kibibytes}", last_cpu().min(1)))
}

/// The cycles that the victim loses in a second beside a neighbour that does this.
fn true_loss_per_second(steps: &str) -> f64 {
    let seconds = 4;
    // The first lap would be cold, and the kernel's fill of the set is not modelled.
    let work = format!("pin 0 set 2048 load 32768 {}", victim_work(seconds));
    let cycles = || perf::stat(["cycles:u"], &Chase::command("measured", &work))[0];
    let alone = cycles();
    let mut company = neighbour("company", 32768);
    company.send(steps);
    (cycles() - alone) / f64::from(seconds)
}

/// Runs a victim with a working set of this size alone, and then with `later` while the neighbours do their steps.
/// Returns each culprit with its cycles, worst first.
fn blame(
    exporter: &Exporter,
    (name, kibibytes, later): (&str, u32, &str),
    mut neighbours: Vec<(Chase, String)>,
) -> Vec<(String, f64)> {
    let mut victim = Chase::start(name, &format!("pin 0 set {kibibytes} load 32768"));
    victim.run(&victim_work(QUIET_SECONDS));
    victim.send(&format!("{later} {}", victim_work(DISTURBED_SECONDS)));
    for (neighbour, steps) in &mut neighbours {
        neighbour.send(steps);
    }
    // The guest's clock is its own, so this is not a race.
    sleep(Duration::from_secs(u64::from(DISTURBED_SECONDS) + 1));
    victim.wait();
    let scrape = exporter.scrape();
    let series = scrape.select(
        "cpucache_target_interference_cycles_total",
        &[("target", name)],
    );
    let mut blame: Vec<_> = series
        .iter()
        .map(|it| (it.label("culprit").to_owned(), it.value))
        .collect();
    blame.sort_by(|a, b| b.1.total_cmp(&a.1));
    println!("{name}: {blame:?}");
    blame
}

#[test]
#[ignore = "needs an emulated PMU"]
fn the_offender_is_named_and_the_innocent_are_not() {
    // On Zen 4 with the watchdog, some of the counters take turns.
    if !runs_on(&[TWO_DOMAINS]) && !long_runs_on(&[ZEN4]) {
        return;
    }
    let bursts = |work| {
        format!(
            "repeat {} [ {} sleep 1000 ]",
            DISTURBED_SECONDS / 2,
            steadily(1, work)
        )
    };
    let steady = |work| steadily(DISTURBED_SECONDS, work);
    let mut offences = vec![
        ("stream", steady("stream 6000")),
        ("bursts", bursts("store 6000")),
    ];
    if this_machine() == TWO_DOMAINS {
        offences.extend([
            ("load", steady("load 6000")),
            ("store", steady("store 6000")),
        ]);
    }
    let truths: Vec<_> = offences
        .iter()
        .map(|(_, steps)| true_loss_per_second(steps))
        .collect();

    let exporter = Exporter::start(TARGETS).unwrap();
    for ((offender, steps), truth) in offences.into_iter().zip(truths) {
        let victim = format!("of-{offender}");
        let blame = blame(
            &exporter,
            (&victim, 2048, ""),
            vec![(neighbour(offender, 32768), steps)],
        );
        let total: f64 = blame.iter().map(|(_, cycles)| cycles).sum();
        let truth = truth * f64::from(DISTURBED_SECONDS);
        println!("{victim}: {:.3} of the true loss", total / truth);
        assert_near(total, truth, 0.25);
        assert!(blame[0].0 == offender && blame[0].1 >= 0.9 * total);
    }
    if this_machine() != TWO_DOMAINS {
        return;
    }

    let two = vec![
        (neighbour("light", 32768), steady("store 2000")),
        (neighbour("heavy", 32768), steady("store 6000")),
    ];
    let of_two = blame(&exporter, ("of-two", 2048, ""), two);
    assert_eq!([&of_two[0].0, &of_two[1].0], ["heavy", "light"]);

    let innocent = |suffix| {
        let far = Chase::start(&format!("far-{suffix}"), "pin 2 set 32768");
        let busy = neighbour(&format!("busy-{suffix}"), 16);
        vec![(far, steady("store 6000")), (busy, steady("load 6000"))]
    };
    assert_eq!(blame(&exporter, ("unharmed", 2048, ""), innocent(1)), []);
    assert_eq!(
        blame(&exporter, ("growing", 2048, "set 32768"), innocent(2)),
        []
    );
    let offender = vec![(neighbour("harmless", 32768), steady("store 6000"))];
    assert_eq!(blame(&exporter, ("huge", 65536, ""), offender), []);
}
