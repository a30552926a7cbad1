//! What `serve` exports with its default settings, held against known work and against perf.

use std::process::Command;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::chase::Chase;
use crate::machine::*;
use crate::perf;
use crate::support::*;

const TARGETS: &str = "targets: [{name: '{{comm}}', comm: [l2, llc, memory]}]";
/// A minute of brief wake-ups, which a fixed rotation of counters would always meet at the same turn.
const WAKE_UPS: &str = "every 40 1500 [ load 3000 ]";
const LOADS: f64 = 1500.0 * 3000.0;
/// Each working set is named after the level that serves it.
const WORKING_SETS: [(&str, u32); 3] = [("l2", 64), ("llc", 1024), ("memory", 16384)];

fn chase(cpu: usize, (name, kibibytes): (&str, u32)) -> Vec<String> {
    Chase::command(name, &format!("pin {cpu} set {kibibytes} {WAKE_UPS}"))
}

fn run(words: &[String]) {
    stdout_of(Command::new(&words[0]).args(&words[1..]).run());
}

fn reads(scrape: &Scrape, target: &str, level: &str, kind: &str) -> f64 {
    let labels = [("target", target), ("level", level), ("kind", kind)];
    scrape.value("cpucache_target_reads_total", &labels)
}

/// LLC misses, instructions and cycles for the chase through memory. The codes are the vendors', not the catalogue's.
fn as_perf_counts(cpu: usize) -> [f64; 3] {
    let (pmu, llc_misses) = match (this_machine().as_str(), cpu) {
        (ALDER_LAKE, 0) => ("cpu_core", "event=0xd1,umask=0x20"),
        (ALDER_LAKE, _) => ("cpu_atom", "event=0xd1,umask=0x80"),
        (ZEN2 | ZEN4, _) => ("cpu", "event=0x43,umask=0x48"),
        _ => ("cpu", "event=0xd1,umask=0x20"),
    };
    let cycles = if is_amd() { "event=0x76" } else { "event=0x3c" };
    let events = [llc_misses, "event=0xc0", cycles].map(|terms| format!("{pmu}/{terms}/u"));
    // perf would scale its counts by any time on the other kind of core, so the command must start on this one.
    let allowed = sched_getaffinity(None).unwrap();
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).unwrap();
    let command = chase(cpu, WORKING_SETS[2]);
    let counts = perf::stat(events.each_ref().map(String::as_str), &command);
    sched_setaffinity(None, &allowed).unwrap();
    counts
}

#[test]
#[ignore = "needs an emulated PMU"]
fn default_settings_give_true_counts_at_every_level() {
    if !runs_on(EVERY_CPU) {
        return;
    }
    let cpus = 0..=last_cpu();
    let runs = cpus.clone().count() as f64;
    let by_perf: Vec<_> = cpus.clone().map(as_perf_counts).collect();
    let [misses, instructions, cycles] =
        [0, 1, 2].map(|event| by_perf.iter().map(|counts| counts[event]).sum());
    assert_near(misses, runs * LOADS, 0.001);

    let exporter = Exporter::start(TARGETS).unwrap();
    for cpu in cpus {
        for working_set in WORKING_SETS {
            run(&chase(cpu, working_set));
        }
    }
    let scrape = exporter.scrape();
    println!("{}", scrape.excerpt("cpucache_target_reads"));

    assert_near(reads(&scrape, "memory", "llc", "miss"), misses, 0.001);
    assert_near(scrape.target("cycles_total", "memory"), cycles, 0.001);
    assert_near(
        scrape.target("instructions_total", "memory"),
        instructions,
        0.001,
    );
    for (missed_levels, (target, kibibytes)) in (1..).zip(WORKING_SETS) {
        for (depth, level) in ["l1", "l2", "llc"].into_iter().enumerate() {
            for (kind, is_due) in [
                ("access", depth <= missed_levels),
                ("miss", depth < missed_levels),
            ] {
                // The set-up flushes each line, which the emulator takes for an access.
                let flushes = if (level, kind) == ("l1", "access") {
                    kibibytes * 16
                } else {
                    0
                };
                let accesses = runs * (LOADS + f64::from(flushes));
                let share = reads(&scrape, target, level, kind) / accesses;
                // Where counters take turns, these are estimates. The exporter also evicts some lines as it runs.
                let expected = if is_due { 0.9..1.1 } else { 0.0..0.1 };
                assert!(
                    expected.contains(&share),
                    "{share} {level} {kind} for each load from {target}"
                );
            }
        }
    }
}
