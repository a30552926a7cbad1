//! The ceiling on the cost of reading counters, and the switches that need no read.
//!
//! These look at what the whole machine does, so `tests/system/stress/run` runs them one at a time.

use std::path::Path;
use std::time::Instant;

use crate::support::*;

const READS: &str = "cpucache_sampler_reads_total";
const READ_SECONDS: &str = "cpucache_sampler_read_seconds_total";
const SKIPPED: &str = "cpucache_sampler_skipped_reads_total";

/// Eight counters, so that a read is dear, of which one counts what `getrusage` does; and a target for each name.
fn costly(names: &[&str]) -> String {
    let clock = if Path::new("/sys/bus/event_source/devices/msr").exists() {
        "msr/tsc"
    } else {
        "software/config=0"
    };
    let events: Vec<_> = (1..8)
        .map(|distinct| format!("'{clock},config1={distinct}/'"))
        .collect();
    let targets: Vec<_> = names
        .iter()
        .map(|name| format!("{{name: {name}, comm: {name}}}"))
        .collect();
    format!(
        "events: [minor-faults, {}]\ntargets: [{}]\n",
        events.join(", "),
        targets.join(", ")
    )
}

/// Page faults as a counter saw them. `page_faults_total` needs no counter, and is never estimated.
fn counted_faults(scrape: &Scrape, target: &str) -> f64 {
    scrape.sum(
        "cpucache_target_events_total",
        &[("target", target), ("event", "minor-faults")],
    )
}

fn counted_share(scrape: &Scrape, target: &str) -> f64 {
    let counted = scrape.value(
        "cpucache_target_counted_seconds_total",
        &[("target", target), ("counter", "minor-faults")],
    );
    counted / scrape.target("cpu_seconds_total", target)
}

/// Two processes hand a CPU back and forth for ten seconds, with ten thousand brief ones between them.
/// Returns the worst relative error of the three estimates.
fn storm(period_ms: u32) -> Option<f64> {
    let (first, second, brief, calm) =
        (Program::new(), unique_name(), unique_name(), Program::new());
    let exporter = Exporter::start(&costly(&[first.name(), &second, &brief, calm.name()]))?;
    let (mut rally, mut bystander) = (
        first.start_after(&format!("pin {}", last_cpu())),
        calm.start_after("pin 0"),
    );
    let mut spawner = Program::named(&brief).start_after(&format!("pin {}", last_cpu()));
    let (start, before) = (Instant::now(), exporter.scrape());
    let (earlier, stolen) = (
        [rally.usage(), spawner.usage(), bystander.usage()],
        stolen_seconds(),
    );

    spawner.send("fork 10000 touch 30");
    bystander.send("repeat 100 touch 2000 sleep 90");
    let rallied = rally.run(&format!("rally 10000 1 {second} 10 {period_ms}")) - earlier[0];
    let (spawned, stood_by) = (spawner.wait() - earlier[1], bystander.wait() - earlier[2]);
    let (after, seconds) = (exporter.scrape(), start.elapsed().as_secs_f64());
    let gain = |family, target| after.target(family, target) - before.target(family, target);
    let faults = |target| counted_faults(&after, target) - counted_faults(&before, target);

    assert!(
        after.value(SKIPPED, &[]) > 0.0 && counted_share(&after, &second) < 0.9,
        "the budget was not reached"
    );
    // One second's budget may be saved up, and the other CPUs read too.
    let spent = after.value(READ_SECONDS, &[]) - before.value(READ_SECONDS, &[]);
    assert!(
        spent < 0.02 * (seconds + 1.0) * 1.25,
        "{spent} s of reading in {seconds} s"
    );
    assert_near(
        gain("context_switches_total", first.name()),
        rallied.switches,
        0.001,
    );
    assert_near(
        gain("context_switches_total", &second),
        rally.children().switches,
        0.001,
    );
    let charged: f64 = [first.name(), &second, &brief]
        .map(|target| gain("cpu_seconds_total", target))
        .iter()
        .sum();
    let used: f64 = [rallied, rally.children(), spawned, spawner.children()]
        .iter()
        .map(|it| it.cpu_seconds)
        .sum();
    assert!(
        (0.9 * used..1.1 * used + stolen_seconds() - stolen).contains(&charged),
        "{charged} s for {used} s"
    );
    if last_cpu() > 0 {
        // It has a hundred slices, and the kernel may miss the switch to a few.
        assert_near(counted_share(&after, calm.name()), 1.0, 0.05);
        assert_near(faults(calm.name()), stood_by.faults, 0.03);
    }

    let errors = [
        faults(first.name()) / rallied.faults - 1.0,
        faults(&second) / rally.children().faults - 1.0,
        faults(&brief) / (spawned.faults + spawner.children().faults) - 1.0,
    ];
    println!(
        "errors {errors:.4?} with {:.3} counted",
        counted_share(&after, &second)
    );
    errors.into_iter().map(f64::abs).reduce(f64::max)
}

/// A hypervisor that stops the CPU inside a counted window can spoil one storm. A bias would spoil them all.
fn assert_storm_is_estimated(period_ms: u32) {
    assert!((0..3).any(|_| storm(period_ms).is_none_or(|error| error < 0.03)));
}

#[test]
#[ignore = "takes the whole machine"]
fn above_the_budget_each_process_reads_within_three_percent() {
    assert_storm_is_estimated(0);
}

#[test]
#[ignore = "takes the whole machine"]
fn a_period_as_long_as_the_budgets_epoch_does_not_bias_the_estimate() {
    assert_storm_is_estimated(20);
}

#[test]
#[ignore = "takes the whole machine"]
fn rare_long_runs_in_a_storm_keep_their_events() {
    let (program, partner) = (Program::new(), unique_name());
    let Some(exporter) = Exporter::start(&costly(&[program.name(), &partner])) else {
        return;
    };
    let mut workload = program.start_after(&format!("pin {}", last_cpu()));
    for bursts in ["5000/10000", "100/1000"] {
        let (before, earlier) = (exporter.scrape(), workload.usage());
        let used = workload.run(&format!("rally 4000 {bursts} {partner} 0 0")) - earlier;
        let after = exporter.scrape();
        assert!(after.value(SKIPPED, &[]) - before.value(SKIPPED, &[]) > used.switches / 2.0);
        let counted =
            counted_faults(&after, program.name()) - counted_faults(&before, program.name());
        println!("{counted} of {} faults with {bursts}", used.faults);
        assert_near(counted, used.faults, 0.03);
    }
}

#[test]
#[ignore = "takes the whole machine"]
fn below_the_budget_and_without_one_nothing_is_skipped() {
    for (budget, steps) in [
        ("0.02", "repeat 500 touch 10 sleep 1"),
        ("off", "rally 1500 1 PARTNER 1 0"),
    ] {
        let (program, partner) = (Program::new(), unique_name());
        let config = format!(
            "{}overhead_budget: {budget}\n",
            costly(&[program.name(), &partner])
        );
        let Some(exporter) = Exporter::start(&config) else {
            return;
        };
        let mut workload = program.start_after(&format!("pin {}", last_cpu()));
        let (before, earlier) = (exporter.scrape(), workload.usage());
        let used = workload.run(&steps.replace("PARTNER", &partner)) - earlier;
        let after = exporter.scrape();
        assert_eq!(after.value(SKIPPED, &[]), 0.0);
        // The slice after a switch that the kernel did not report is estimated.
        let has_missed = after.value("cpucache_sampler_missed_switches_total", &[]) > 0.0;
        assert_near(
            counted_share(&after, program.name()),
            1.0,
            if has_missed { 0.05 } else { 1e-6 },
        );
        after.assert_faults(
            counted_faults(&after, program.name()) - counted_faults(&before, program.name()),
            near(used.faults, 0.002),
        );
    }
}

#[test]
#[ignore = "takes the whole machine"]
fn a_process_that_spins_on_after_a_storm_loses_nothing() {
    let program = Program::new();
    let Some(exporter) = Exporter::start(&costly(&[program.name(), "partner"])) else {
        return;
    };
    let mut workload = program.start_after(&format!("pin {}", last_cpu()));
    workload.send("rally 1000 1 partner 1 0 touch 1000000");
    let used = workload.wait();
    assert_near(
        counted_faults(&exporter.scrape(), program.name()),
        used.faults,
        0.01,
    );
}

#[test]
#[ignore = "takes the whole machine"]
fn no_counter_is_read_unless_the_owner_changes() {
    let program = Program::new();
    let (name, stranger) = (program.name(), unique_name());
    for (case, target, steps) in [
        (
            "to idle and back",
            format!("comm: {name}"),
            "repeat 5000 sleep 0.05".to_owned(),
        ),
        (
            "between threads",
            format!("comm: {name}"),
            "threads 4 repeat 2000 sleep 0.01".to_owned(),
        ),
        (
            "between unfollowed tasks",
            format!("comm: {stranger}"),
            format!("rally 300 0 {name} 0 0"),
        ),
        (
            "within a group",
            format!("comm: {name}, per_process: false"),
            format!("rally 3000 0 {name} 0 0"),
        ),
    ] {
        let Some(exporter) = Exporter::exact(&format!(
            "events: [minor-faults]\ntargets: [{{name: t, {target}}}]\n"
        )) else {
            return;
        };
        let mut workload = program.start_after(&format!("pin {}", last_cpu()));
        let (before, earlier) = (exporter.scrape(), workload.usage());
        workload.send(&steps);
        // A new process has an account of its own until the exporter has looked at it.
        exporter.scrape();
        let switches = (workload.wait() - earlier).switches;
        let reads = exporter.scrape().value(READS, &[]) - before.value(READS, &[]);
        assert!(
            reads < switches / 5.0,
            "{reads} reads in {switches} switches {case}"
        );
    }
}
