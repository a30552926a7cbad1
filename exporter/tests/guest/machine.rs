//! The machine changes under a running exporter.

use std::time::Duration;
use std::{fs, thread};

use rustix::thread::sched_setaffinity;
use rustix::time::{ClockId, clock_gettime, clock_settime};

use crate::guest::{Setting, assert_disposable, first_cpu};
use crate::support::*;

const FAULTS: &str = "page_faults_total";

fn config(program: &Program, rest: &str) -> String {
    format!("targets: [{{name: t, comm: {program}}}]\n{rest}")
}

/// What the target gains while a workload runs some steps, and what the kernel says that the workload gained.
fn gain(exporter: &Exporter, workload: &mut Workload, steps: &str) -> (f64, f64) {
    let (usage, before) = (workload.run(""), exporter.scrape().target(FAULTS, "t"));
    let faults = (workload.run(steps) - usage).faults;
    (exporter.scrape().target(FAULTS, "t") - before, faults)
}

#[track_caller]
fn assert_counts(exporter: &Exporter, workload: &mut Workload, steps: &str) {
    let (counted, truth) = gain(exporter, workload, steps);
    assert_near(counted, truth, 0.01);
}

#[test]
#[ignore = "needs a guest"]
fn hotplug_and_reload_work_after_capabilities_are_dropped() {
    let _paranoid = Setting::kernel("perf_event_paranoid", 2);
    let program = Program::new();
    let offline_at_start = Setting::second_cpu_offline();
    let exporter = Exporter::start(&config(&program, "")).unwrap();
    let (read_files, perfmon, bpf) = (1 << 2, 1 << 38, 1 << 39);
    assert_eq!(
        exporter.process().status().unwrap().capprm,
        read_files | perfmon | bpf
    );
    let mut workload = program.start();
    assert_counts(&exporter, &mut workload, "touch 2000");

    drop(offline_at_start);
    // The second absence is too short for the exporter to see the CPU missing.
    for absence in [None, Some(Duration::from_secs(3)), Some(Duration::ZERO)] {
        if let Some(absence) = absence {
            let _offline = Setting::second_cpu_offline();
            if !absence.is_zero() {
                thread::sleep(absence);
                assert_counts(&exporter, &mut workload, "pin 0 touch 2000");
            }
        }
        thread::sleep(Duration::from_secs(3));
        let instructions = || {
            exporter
                .scrape()
                .sum("cpucache_target_instructions_total", &[])
        };
        let before = instructions();
        assert_counts(&exporter, &mut workload, "pin 1 touch 2000");
        assert_eq!(
            instructions() > before,
            cfg!(target_arch = "aarch64"),
            "only the arm64 guest has a PMU"
        );
    }
    let (usage, scrape) = (workload.run(""), exporter.scrape());
    assert_near(scrape.target(FAULTS, "t"), usage.faults, 0.01);
    assert_near(
        scrape.target("cpu_seconds_total", "t"),
        usage.cpu_seconds,
        0.25,
    );

    assert!(
        exporter
            .reload(&config(&program, "events: [minor-faults]"))
            .contains("reloaded")
    );
    assert_counts(&exporter, &mut workload, "touch 2000");
    assert_near(exporter.scrape().target("events_total", "t"), 2000.0, 0.01);
}

#[test]
#[ignore = "needs a guest"]
fn an_excluded_cpu_is_neither_counted_nor_interrupted() {
    let calls_to_second_cpu = || -> u64 {
        let table = fs::read_to_string("/proc/interrupts").unwrap();
        let row = table
            .lines()
            .find(|row| row.ends_with("Function call interrupts"))
            .unwrap();
        row.split_whitespace().nth(2).unwrap().parse().unwrap()
    };
    let program = Program::new();
    let _workers = Setting::kernel_threads_on_first_cpu();
    sched_setaffinity(None, &first_cpu()).unwrap();
    let exporter = Exporter::start(&config(&program, "exclude_cpus: 1")).unwrap();
    let mut workload = program.start();
    assert_counts(&exporter, &mut workload, "touch 2000");
    workload.run("pin 1");
    assert_eq!(gain(&exporter, &mut workload, "touch 2000").0, 0.0);

    // The scheduler calls on an idle CPU for help.
    workload.send("spin 1000000");
    exporter.scrape();
    let before = calls_to_second_cpu();
    for _ in 0..6 {
        exporter.scrape();
    }
    let calls = calls_to_second_cpu() - before;
    assert!(calls < 3, "six scrapes sent the CPU {calls} calls");
}

#[test]
#[ignore = "needs a guest"]
fn a_step_of_the_wall_clock_changes_no_count_and_expires_nothing() {
    assert_disposable();
    let program = Program::new();
    let exporter = Exporter::start(&config(&program, "keep_exited: 1h")).unwrap();
    let (mut workload, exited) = (program.start(), program.start());
    let pid = exited.pid();
    exporter.scrape();
    drop(exited);
    for days in [400, -800, 400] {
        let before = exporter.scrape();
        let mut now = clock_gettime(ClockId::Realtime);
        now.tv_sec += days * 86_400;
        clock_settime(ClockId::Realtime, now).unwrap();
        assert_counts(&exporter, &mut workload, "touch 1000");
        let after = exporter.scrape();
        let seconds =
            after.target("cpu_seconds_total", "t") - before.target("cpu_seconds_total", "t");
        assert!((0.0..5.0).contains(&seconds), "{seconds} s of CPU time");
        assert_eq!(after.process(FAULTS, pid), before.process(FAULTS, pid));
    }
}

#[test]
#[ignore = "needs a guest"]
fn pids_that_wrap_around_inherit_nothing() {
    // After a wrap, pids start again from 300.
    let _next_pid = Setting::kernel("ns_last_pid", 300);
    let _few_pids = Setting::kernel("pid_max", 340);
    let (program, other) = (Program::new(), Program::new());
    let first_holder = other.start();
    let targets = format!(
        "targets: [{{name: old, pids: {}}}, {{name: t, comm: {program}}}]",
        first_holder.pid()
    );
    let exporter = Exporter::start(&targets).unwrap();
    drop(first_holder);
    let before = exporter.scrape();

    let mut parent = program.start();
    let own = parent.run("fork 200 touch 50");
    let after = exporter.scrape();
    assert!(parent.children().faults >= 200.0 * 50.0);
    assert_near(
        after.target(FAULTS, "t"),
        own.faults + parent.children().faults,
        0.01,
    );
    assert_eq!(after.target(FAULTS, "old"), before.target(FAULTS, "old"));
    assert_eq!(after.target("processes", "t"), 1.0);
}

#[test]
#[ignore = "needs a guest"]
fn the_most_counters_pass_the_verifier_and_each_counts() {
    // Page faults under other names. The amd64 guest has no other built-in counter.
    let room = 31;
    let events: Vec<_> = (1..=room)
        .map(|distinct| format!("software/config=2,config1={distinct}/"))
        .collect();
    let program = Program::new();
    let exporter = Exporter::exact(&config(&program, &format!("events: {events:?}"))).unwrap();
    program.start().run("touch 2000");
    let scrape = exporter.scrape();
    scrape.assert_touched("t", 2000);
    let counts: Vec<_> = scrape
        .select("cpucache_target_events_total", &[])
        .iter()
        .map(|it| it.value)
        .collect();
    assert_eq!(counts, vec![scrape.faults("t"); room]);
}
