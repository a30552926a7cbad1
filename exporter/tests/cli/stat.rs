//! `cpucache stat`, against work whose page faults are known.

use std::collections::HashMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::*;

fn stat(flags: &str) -> Command {
    let mut command = cpucache();
    command.arg("stat").args(flags.split_whitespace());
    command
}

fn report(flags: &str, steps: &str) -> Value {
    let program = Program::new();
    let mut command = stat(&format!("--json -o - {flags} --"));
    serde_json::from_str(&stdout_of(
        command
            .arg(program.path())
            .args(steps.split_whitespace())
            .run(),
    ))
    .unwrap()
}

fn attach(pid: u32) -> Running {
    let mut counting = stat(&format!("--json -p {pid}")).start();
    counting.wait_for_log("counting process");
    counting
}

fn counter<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["counters"]
        .as_array()
        .unwrap()
        .iter()
        .find(|counter| counter["name"] == name)
        .unwrap()
}

fn mean(report: &Value, name: &str) -> f64 {
    counter(report, name)["count"]["mean"]
        .as_f64()
        .unwrap_or_else(|| panic!("no {name} in {report}"))
}

#[test]
fn threads_and_children_are_counted_as_perf_counts_them() {
    let steps = "fork 2 threads 4 touch 3000";
    let faults = mean(&report("", steps), "page-faults");
    assert!((24_000.0..25_000.0).contains(&faults), "{faults}");
    if installed("perf") {
        let program = Program::new();
        let mut perf = Command::new("perf");
        perf.args(["stat", "-x,", "-e", "page-faults", "--", &program.path()])
            .args(steps.split_whitespace());
        let line = String::from_utf8(perf.run().stderr).unwrap();
        assert_near(
            faults,
            line.split(',').next().unwrap().parse().unwrap(),
            0.005,
        );
    }
}

#[test]
fn every_counter_has_a_count_or_a_reason_and_hits_are_accesses_less_misses() {
    let report = report("", "touch 1000 spin 20");
    for counter in report["counters"].as_array().unwrap() {
        assert_ne!(
            counter["count"].is_null(),
            counter["missing"]["advice"].is_null(),
            "{counter}"
        );
    }
    assert!(mean(&report, "task-clock") > 15e6);
    let levels = report["levels"].as_array().unwrap();
    assert_eq!(levels.len(), 3);
    for level in levels {
        let [accesses, hits, misses] =
            ["accesses", "hits", "misses"].map(|field| level[field].as_f64());
        assert_eq!(
            hits,
            accesses
                .zip(misses)
                .map(|(accesses, misses)| (accesses - misses).max(0.0))
        );
    }
    if levels[0]["accesses"].is_null() {
        skip("the cache counts need a PMU");
    }
}

#[test]
fn repeats_have_a_spread_and_units_of_work_divide_the_counts() {
    let report = report(
        "--repeat 3 --per 1e4 --only -e page-faults,minor-faults -e PAGE_FAULTS",
        "touch 20000",
    );
    assert_eq!(
        (
            &report["runs"],
            report["counters"].as_array().unwrap().len()
        ),
        (&3.into(), 2)
    );
    assert_near(mean(&report, "minor-faults"), 2.0, 0.01);
    assert!(
        counter(&report, "page-faults")["count"]["deviation"]
            .as_f64()
            .unwrap()
            < 0.01
    );
}

#[test]
fn the_command_keeps_its_output_and_its_status() {
    let output = stat("-- sh -c").arg("echo \x1b[31mout; exit 7").run();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(7), &b"\x1b[31mout\n"[..])
    );
    let table = String::from_utf8(output.stderr).unwrap();
    assert!(
        table.contains("page-faults") && !table.contains('\x1b'),
        "{table}"
    );

    let code = |command: &mut Command| command.run().status.code();
    assert_eq!(code(stat("-- sh -c").arg("kill -9 $$")), Some(137));
    assert_eq!(code(&mut stat("-- /no/such/program")), Some(127));
    assert_eq!(code(&mut stat("-- /dev/null")), Some(126));
}

/// In pieces, it would mingle with what the command's daemons write.
#[test]
fn a_report_or_an_error_goes_out_in_one_write() {
    for (command, end) in [("true", "elapsed"), ("/no/such/command", "(os error 2)\n")] {
        // Each write to it is one datagram.
        let (ours, theirs) = UnixDatagram::pair().unwrap();
        ours.set_read_timeout(Some(patience())).unwrap();
        let mut stat = isolated("sh");
        stat.args(["-c", r#"exec "$0" stat -- "$1" 2>&1"#, &binary(), command]);
        let _counting = stat.start_with(Stdio::null(), OwnedFd::from(theirs));
        let mut first = vec![0; 1 << 16];
        let size = ours.recv(&mut first).expect("a message");
        let first = String::from_utf8_lossy(&first[..size]);
        assert!(first.contains(end), "{first}");
    }
}

#[test]
fn a_run_that_fails_ends_the_repeats_and_stays_out_of_the_mean() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = stat("--json -o - --repeat 9 -- sh -c");
    let output = command
        .arg("mkdir a || mkdir b || exit 3")
        .current_dir(&folder)
        .run();
    assert_eq!(output.status.code(), Some(3));
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["runs"],
        2
    );
    assert!(String::from_utf8_lossy(&output.stderr).contains("run 3 of 9 was cut short"));
}

#[test]
fn a_signal_reaches_the_command_and_the_report_still_comes() {
    let mut counting = stat("-- sh -c").arg("echo ready; exec sleep 600").start();
    counting.next_line();
    counting.signal(Signal::TERM);
    let output = counting.finish();
    assert_eq!(output.status.code(), Some(143));
    assert!(String::from_utf8_lossy(&output.stderr).contains("page-faults"));
}

#[test]
fn a_running_process_is_counted_from_the_attachment_to_a_signal_or_its_exit() {
    let program = Program::new();
    for exits in [false, true] {
        let mut workload = program.start_after("touch 9000");
        let mut counting = attach(workload.pid());
        workload.run("threads 2 touch 5000");
        if exits {
            workload.send("leave");
        } else {
            counting.signal(Signal::INT);
        }
        let report = serde_json::from_str(&stdout_of(counting.finish())).unwrap();
        assert_near(mean(&report, "page-faults"), 10_000.0, 0.02);
    }
    let idle = program.start();
    assert!(stdout_of(stat(&format!("-p {} -d 10ms", idle.pid())).run()).contains("elapsed"));
}

#[test]
fn a_running_process_is_counted_with_the_descendants_that_it_already_has() {
    let program = Program::new();
    let mut grandchild = program.start_after("fork 1 rename a)%20S%201 fork 1");
    let parent = |pid| {
        procfs::process::Process::new(pid)
            .unwrap()
            .stat()
            .unwrap()
            .ppid
    };
    let mut counting = attach(parent(parent(grandchild.pid() as i32)) as u32);
    grandchild.run("touch 10000");
    grandchild.send("leave");
    let report = serde_json::from_str(&stdout_of(counting.finish())).unwrap();
    assert_near(mean(&report, "page-faults"), 10_000.0, 0.02);
}

#[test]
fn without_root_own_commands_are_counted_and_nothing_is_a_false_zero() {
    if !privileged() {
        return;
    }
    if fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")
        .unwrap()
        .trim()
        != "2"
    {
        return skip("needs kernel.perf_event_paranoid = 2");
    }
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let copy = folder.path().join("cpucache");
    // A copy made in this process would stay busy for as long as another test's fork holds it open.
    stdout_of(Command::new("cp").arg(binary()).arg(&copy).run());
    let as_nobody = |words: &str| {
        Command::new(&copy)
            .args(words.split(' '))
            .uid(NOBODY)
            .gid(NOBODY)
            .run()
    };

    let report = serde_json::from_str(&stdout_of(as_nobody(
        "stat --json -o - -e context-switches sleep 0.01",
    )))
    .unwrap();
    assert!(mean(&report, "page-faults") > 0.0 && mean(&report, "task-clock") > 0.0);
    assert_eq!(
        counter(&report, "context-switches")["missing"]["reason"],
        "no_permission"
    );
    // The sleep's wake-up is one wait, however short.
    assert!(mean(&report, "runqueue_wait") > 0.0 && mean(&report, "migrations") < 10.0);
    let refusal = refusal_of(as_nobody(&format!("stat -p {}", std::process::id())));
    assert!(refusal.contains("CAP_"), "{refusal}");
}

/// Four busy processes on one CPU wait about three times as long as they run.
#[test]
fn threads_that_have_ended_waited_for_a_cpu_as_long_as_the_scheduler_says() {
    let program = Program::new();
    // Each child prints the kernel's own account as its last act, and then lingers.
    let script = "for i in 1 2 3 4; do sh -c 'i=0; while [ $i -lt 60000 ]; do i=$((i+1)); done; read a </proc/$$/schedstat; echo $a >&2; sleep 0.3' & done; wait";
    let output = stat("--json -o - --")
        .arg(program.path())
        .args([
            "pin",
            &last_cpu().to_string(),
            "exec",
            "/bin/sh",
            "-c",
            script,
        ])
        .run();
    let own_waits = String::from_utf8_lossy(&output.stderr)
        .lines()
        .map(|line| line.split(' ').nth(1).unwrap().parse::<f64>().unwrap())
        .sum::<f64>();
    let report: Value = serde_json::from_str(&stdout_of(output)).unwrap();
    if counter(&report, "runqueue_wait")["count"].is_null() {
        return skip(
            "needs the scheduler's accounts, and a machine quiet enough to read them in time",
        );
    }
    let (wait, cpu) = (mean(&report, "runqueue_wait"), mean(&report, "task-clock"));
    // The shell and the sleeps wait too.
    assert!(
        (own_waits..2.0 * own_waits).contains(&wait) && wait > cpu,
        "{own_waits} {report}"
    );
    assert_near(
        report["time_split"]["waiting_for_cpu"].as_f64().unwrap(),
        wait / (wait + cpu),
        1e-9,
    );
}

#[test]
fn a_running_process_gains_only_the_migrations_since_the_attachment() {
    let last = last_cpu();
    if last == 0 {
        return skip("needs two CPUs");
    }
    let (program, there_and_back) = (Program::new(), format!("pin {last} pin 0 ").repeat(10));
    let mut workload = program.start_after(&there_and_back);
    let mut counting = attach(workload.pid());
    workload.run(&there_and_back);
    counting.signal(Signal::INT);
    let report = serde_json::from_str(&stdout_of(counting.finish())).unwrap();
    assert_eq!(mean(&report, "migrations"), 20.0);
}

#[test]
fn the_waits_of_threads_too_brief_to_read_are_absent_and_not_too_low() {
    let report = report("", "repeat 300 threads 1 spin 0.1");
    assert_eq!(
        counter(&report, "runqueue_wait")["missing"]["reason"],
        "brief_threads",
        "{report}"
    );
    assert!(report["time_split"].is_null());
}

#[test]
fn a_cgroup_is_counted_with_those_below_it_and_without_outsiders() {
    let Some(cgroup) = Cgroup::scratch() else {
        return;
    };
    let (program, below) = (Program::new(), cgroup.child("below"));
    let (mut inside, mut outside) = (program.start(), program.start());
    below.add(inside.pid());
    let probe = stat(&format!("-c {} -d 1ms", cgroup.path())).run();
    if String::from_utf8_lossy(&probe.stderr).contains("the hierarchy that perf events follow") {
        return skip("needs perf events to follow cgroup v2");
    }
    let mut counting = stat(&format!("--json --cgroup {}", cgroup.path())).start();
    counting.wait_for_log("counting cgroup");
    outside.run("touch 7000");
    inside.run("touch 10000");
    counting.signal(Signal::INT);
    let report: Value = serde_json::from_str(&stdout_of(counting.finish())).unwrap();
    assert_near(mean(&report, "page-faults"), 10_000.0, 0.02);
    assert_eq!(report["cgroup"], cgroup.folder());
}

/// Each thread's name and one of its counts. All counters of the threads must add up to the totals.
fn by_thread(report: &Value, name: &str) -> HashMap<String, f64> {
    let threads = report["threads"].as_array().unwrap();
    for total in ["page-faults", "task-clock"] {
        let sum = threads
            .iter()
            .map(|thread| thread["counts"][total].as_f64().unwrap())
            .sum();
        assert_near(sum, mean(report, total), 0.001);
    }
    let entry = |thread: &Value| {
        (
            thread["name"].as_str().unwrap().to_owned(),
            thread["counts"][name].as_f64().unwrap(),
        )
    };
    threads.iter().map(entry).collect()
}

#[test]
fn a_pools_threads_are_one_row_though_they_have_ended() {
    if !privileged() {
        return;
    }
    let report = report(
        "--per-thread",
        "touch 2000 fork 2 threads 12 rename pool-{} sleep 1 touch 1000",
    );
    let faults = by_thread(&report, "page-faults");
    assert_near(faults["pool"], 24_000.0, 0.02);
}

/// Each of its workers prints its own CPU time, in nanoseconds, as its last act.
const JAVA: &str = r#"
public class Pools {
    public static void main(String[] arguments) throws Exception {
        for (int i = 0; i < 12; i++) {
            String name = (i % 3 == 0 ? "db-writer-" : "http-worker-") + i;
            Thread thread = new Thread(() -> {
                var clock = java.lang.management.ManagementFactory.getThreadMXBean();
                while (clock.getCurrentThreadCpuTime() < 60_000_000) {}
                System.err.println(name + " " + clock.getCurrentThreadCpuTime());
            }, name);
            thread.start();
            thread.join();
        }
    }
}
"#;

#[test]
fn a_jvms_pools_have_the_cpu_time_that_the_jvm_gives_them() {
    if !privileged() || !installed("javac") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("Pools.java"), JAVA).unwrap();
    let stolen = stolen_seconds();
    let output = stat("--per-thread --json -o - -- java Pools.java")
        .current_dir(&folder)
        .run();
    let stolen = 1e9 * (stolen_seconds() - stolen);
    let printed = String::from_utf8_lossy(&output.stderr).into_owned();
    let cpu = by_thread(
        &serde_json::from_str(&stdout_of(output)).unwrap(),
        "task-clock",
    );
    for pool in ["db-writer", "http-worker"] {
        let lines = printed.lines().filter(|line| line.starts_with(pool));
        let own: f64 = lines
            .map(|line| line.split_once(' ').unwrap().1.parse::<f64>().unwrap())
            .sum();
        assert!(
            (0.9 * own..1.1 * own + stolen).contains(&cpu[pool]),
            "{pool}: {own} {cpu:?}"
        );
    }
    assert!(cpu.keys().any(|name| name.contains("Compiler")), "{cpu:?}");
}

#[test]
fn a_gate_passes_fails_or_says_that_it_could_not_measure() {
    let (folder, program) = (tempfile::tempdir().unwrap(), Program::new());
    let run = |flags: &str, steps: &str| {
        let output = stat(&format!("{flags} -- {} {steps}", program.path()))
            .current_dir(&folder)
            .run();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    };
    let faults = "--only -e page-faults --repeat 4";
    run(&format!("{faults} --json -o old.json"), "touch 5000");
    let gate = format!("{faults} --baseline old.json --fail-above 5%");
    for (flags, steps, status, words) in [
        ("", "touch 5100", 0, "The gate passed"),
        ("", "touch 2000", 0, "changed"),
        ("", "touch 6000", 3, "The gate failed: page-faults +1"),
        ("--json -o new.json", "touch 6000", 3, "The gate failed"),
        (
            "-e minor-faults",
            "touch 5000",
            4,
            "could not compare minor-faults",
        ),
        ("--per 10", "touch 5000", 4, "--per to both"),
        ("", "touch 9000 exec /bin/false", 1, "Against the baseline"),
    ] {
        let outcome = run(&format!("{gate} {flags}"), steps);
        assert!(
            outcome.0 == status && outcome.1.contains(words),
            "{flags} {steps}: {outcome:?}"
        );
    }
    assert_eq!(run("--baseline old.json", "touch 6000").0, 0);
    assert_eq!(run("--baseline lost.json --fail-above 5%", "touch 1").0, 4);

    // Without a PMU, equal page faults and a generous limit still prove nothing of the caches.
    run("--json -o all.json", "touch 5000");
    let all: Value =
        serde_json::from_slice(&fs::read(folder.path().join("all.json")).unwrap()).unwrap();
    if counter(&all, "cycles")["count"].is_null() {
        let (status, message) = run("--baseline all.json --fail-above 1000000%", "touch 5000");
        assert!(status == 4 && message.contains("no_pmu"), "{message}");
    }
}

#[test]
fn bad_input_is_refused_before_the_command_runs_and_spares_an_earlier_report() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("old"), "earlier").unwrap();
    for (flags, cause) in [
        ("-e brnach-misses -o old", "branch-misses"),
        ("--per 0", "above 0"),
        ("--per NaN", "above 0"),
        ("--repeat 0", "--repeat"),
        ("--cache-event l9_miss=r1", "l1_access"),
        ("--only -e ,", "no event"),
        ("-o missing/report", "missing/report"),
        ("-p 1", "cannot be used with"),
        ("--fail-above 5%", "--baseline"),
        ("--baseline old --fail-above 0.05", "write the sign"),
        ("--baseline old --fail-above=-5%", "such as 5%"),
        ("--baseline old -o old", "not a report in JSON"),
    ] {
        let refusal = refusal_of(
            stat(&format!("{flags} -- touch ran"))
                .current_dir(&folder)
                .run(),
        );
        assert!(refusal.contains(cause), "{flags}: {refusal}");
    }
    assert!(!folder.path().join("ran").exists());
    assert_eq!(
        fs::read_to_string(folder.path().join("old")).unwrap(),
        "earlier"
    );
    assert!(refusal_of(stat("-p 2147483647").run()).contains("there is no process"));
}
