//! `cpucache stat`, against work whose page faults are known.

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
    let refusal = refusal_of(as_nobody(&format!("stat -p {}", std::process::id())));
    assert!(refusal.contains("CAP_"), "{refusal}");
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
