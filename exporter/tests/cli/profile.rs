//! `cpucache profile`, against a process whose page faults are known.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

/// 12,500 page faults, in time slices so short that little is lost if the kernel fails to report a switch to one.
const WORK: &str = "repeat 100 touch 125 sleep 0.01";

/// A `profile` that has attached, in a folder of its own.
struct Profile {
    process: Running,
    folder: TempDir,
}

impl Profile {
    fn start(arguments: &str) -> Self {
        Self::spawn(
            cpucache().arg("profile").args(arguments.split_whitespace()),
            Stdio::piped(),
        )
    }

    fn spawn(command: &mut Command, stdout: impl Into<Stdio>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut process = command
            .current_dir(&folder)
            .start_with(Stdio::null(), stdout);
        process.wait_for_log("following process");
        Self { process, folder }
    }

    fn only_file(&self) -> PathBuf {
        let files: Vec<_> = fs::read_dir(&self.folder)
            .unwrap()
            .map(|file| file.unwrap().path())
            .collect();
        let [file] = &files[..] else {
            panic!("{files:?}")
        };
        file.clone()
    }
}

/// One column of a file in which every row is whole.
fn column(file: &Path, name: &str) -> Vec<f64> {
    let text = fs::read_to_string(file).unwrap();
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split(',').collect()).collect();
    assert!(
        text.ends_with('\n') && rows.iter().all(|row| row.len() == rows[0].len()),
        "{text}"
    );
    let place = rows[0].iter().position(|title| *title == name).unwrap();
    rows[1..]
        .iter()
        .map(|row| row[place].parse().unwrap())
        .collect()
}

#[test]
fn counts_start_at_zero_and_the_last_row_has_the_totals_at_the_exit() {
    if !privileged() {
        return;
    }
    let program = Program::new();
    let mut workload = program.start_after("touch 9000");
    let mut profile = Profile::start(&format!(
        "--csv-log --terminal-log {} 3600000",
        workload.pid()
    ));
    workload.run("fork 1 touch 7000");
    workload.run(&format!("threads 4 {WORK}"));
    workload.send("leave");
    let table = stdout_of(profile.process.finish());
    assert!(
        table.lines().count() == 2 && table.contains("page_faults"),
        "{table}"
    );

    let file = profile.only_file();
    let name = regex::Regex::new(&format!(r"/\d{{8}}T\d{{6}}_{}\.csv$", workload.pid())).unwrap();
    assert!(name.is_match(file.to_str().unwrap()), "{file:?}");
    let header = "time,pid,l1_read_accesses,l1_read_misses,l2_read_accesses,l2_read_misses,llc_read_accesses,llc_read_misses,";
    assert!(fs::read_to_string(&file).unwrap().starts_with(header));
    assert_eq!(column(&file, "pid"), [f64::from(workload.pid())]);
    assert_near(column(&file, "page_faults")[0], 50_000.0, 0.01);
}

#[test]
fn every_signal_that_can_be_caught_saves_the_buffered_rows() {
    if !privileged() {
        return;
    }
    let program = Program::new();
    let mut workload = program.start();
    let arguments = format!(
        "--csv-log --csv-path a/b --csv-filename c --csv-flush-samples 999999 {} 10",
        workload.pid()
    );
    let profiles = [Signal::INT, Signal::TERM, Signal::QUIT]
        .map(|signal| (Profile::start(&arguments), signal));
    workload.run(&format!("repeat 4 {WORK}"));
    for (mut profile, signal) in profiles {
        profile.process.signal(signal);
        assert_eq!(stdout_of(profile.process.finish()), "");
        let faults = column(&profile.folder.path().join("a/b/c"), "page_faults");
        assert!(faults.is_sorted());
        assert_near(*faults.last().unwrap(), 50_000.0, 0.01);
    }
}

#[test]
fn json_deltas_sum_to_the_total_with_the_children() {
    if !privileged() {
        return;
    }
    let program = Program::new();
    let mut workload = program.start();
    let mut profile = Profile::start(&format!(
        "--json --delta --children -e minor-faults {} 50",
        workload.pid()
    ));
    workload.run(&format!("fork 4 sleep 30 {WORK}"));
    workload.send("leave");
    let rows: Vec<Value> = stdout_of(profile.process.finish())
        .lines()
        .map(|it| serde_json::from_str(it).unwrap())
        .collect();
    for name in ["page_faults", "minor-faults"] {
        assert_near(
            rows.iter().map(|row| row[name].as_f64().unwrap()).sum(),
            50_000.0,
            0.01,
        );
    }
}

#[test]
fn the_duration_ends_it_and_the_log_level_is_heeded() {
    if !privileged() {
        return;
    }
    let mut command = cpucache();
    command.args([
        "profile",
        "--json",
        &std::process::id().to_string(),
        "10",
        "205",
    ]);
    let output = command.env("CACHE_PROFILER_LOG_LEVEL", "Error").run();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let rows = stdout_of(output);
    assert!(rows.lines().count() <= 21, "{rows}");
    let last: Value = serde_json::from_str(rows.lines().last().unwrap()).unwrap();
    assert!(last["elapsed_seconds"].as_f64().unwrap() >= 0.205);
}

#[test]
fn a_closed_pipe_ends_it_quietly_with_the_file_complete() {
    if !privileged() {
        return;
    }
    let (_, closed) = io::pipe().unwrap();
    let arguments = [
        "profile",
        "--csv-log",
        "--terminal-log",
        &std::process::id().to_string(),
        "10",
    ];
    let mut profile = Profile::spawn(cpucache().args(arguments), closed);
    let output = profile.process.finish();
    // A counter can turn out to be silent or scaled at any time.
    let is_about_counters =
        |line: &str| line.contains("not counting") || line.contains("are estimates");
    let is_quiet = String::from_utf8_lossy(&output.stderr)
        .lines()
        .all(is_about_counters);
    assert!(output.status.success() && is_quiet, "{output:?}");
    assert!(!column(&profile.only_file(), "page_faults").is_empty());
}

#[test]
fn a_reader_that_stalls_cannot_keep_a_signal_from_saving_the_file() {
    if !privileged() {
        return;
    }
    let (_reader, mut full) = io::pipe().unwrap();
    let room = rustix::pipe::fcntl_getpipe_size(&full).unwrap();
    io::copy(&mut io::repeat(0).take(room as u64), &mut full).unwrap();
    let arguments = [
        "profile",
        "--csv-log",
        "--json",
        &std::process::id().to_string(),
        "10",
    ];
    let mut profile = Profile::spawn(cpucache().args(arguments), full);
    profile.process.signal(Signal::TERM);
    assert!(refusal_of(profile.process.finish()).contains("stalled"));
    assert_eq!(column(&profile.only_file(), "page_faults").len(), 1);
}

#[test]
fn rows_that_find_no_room_are_printed_and_the_file_stays_whole() {
    if !privileged() || !installed("prlimit") {
        return;
    }
    let mut command = isolated("prlimit");
    command.args([
        "--fsize=1000",
        &binary(),
        "profile",
        "--csv-log",
        "--csv-flush-samples=3",
        "--terminal-log",
    ]);
    let mut profile = Profile::spawn(
        command.args([&std::process::id().to_string(), "10"]),
        Stdio::piped(),
    );
    let output = profile.process.finish();
    // The header comes again when a hardware counter gets its column.
    let taken = String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter(|line| !line.contains("seconds"))
        .count();
    let refusal = refusal_of(output);
    assert!(
        refusal.contains("cannot write ./") && refusal.contains("File too large"),
        "{refusal}"
    );
    let printed = refusal.lines().filter(|line| line.contains("Z,")).count();
    assert_eq!(
        (column(&profile.only_file(), "pid").len() + printed, printed),
        (taken, 3)
    );
}

#[test]
fn an_existing_file_is_never_overwritten() {
    if !privileged() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("old.csv"), "earlier").unwrap();
    let arguments = [
        "profile",
        "--csv-log",
        "--csv-filename=old.csv",
        &std::process::id().to_string(),
        "10",
        "10",
    ];
    assert!(
        refusal_of(cpucache().args(arguments).current_dir(&folder).run())
            .contains("already exists")
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("old.csv")).unwrap(),
        "earlier"
    );
}

#[test]
fn flags_and_units_mean_what_bare_milliseconds_do() {
    if !privileged() {
        return;
    }
    let program = Program::new();
    let workload = program.start();
    let pid = workload.pid();
    for arguments in [
        format!("-p {pid} -i 50ms -d 0.2"),
        format!("{pid} 50ms 200ms"),
        format!("{pid} 50 200"),
    ] {
        let rows = stdout_of(
            cpucache()
                .args(["profile", "--json"])
                .args(arguments.split(' '))
                .run(),
        );
        let last: Value = serde_json::from_str(rows.lines().last().unwrap()).unwrap();
        assert!(
            rows.lines().count() <= 5
                && (0.2..50.0).contains(&last["elapsed_seconds"].as_f64().unwrap()),
            "{rows}"
        );
    }
}

#[test]
fn bad_arguments_are_refused_and_leave_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let exited = Command::new("true").start();
    let process = procfs::process::Process::new(exited.pid() as i32).unwrap();
    eventually("a zombie", || {
        (process.stat().unwrap().state == 'Z').then_some(())
    });
    let thread = std::thread::scope(|scope| {
        let refuse_own_id = || {
            let id = rustix::thread::gettid().as_raw_pid().to_string();
            refusal_of(cpucache().args(["profile", &id, "10"]).run())
        };
        scope.spawn(refuse_own_id).join().unwrap()
    });
    assert!(
        thread.contains(&format!("is a thread of process {}", std::process::id())),
        "{thread}"
    );
    for (arguments, cause) in [
        ("--csv-log 2147483647 10", "there is no process"),
        (
            &format!("--csv-log {} 10", exited.pid()),
            "has already exited",
        ),
        ("1 0", "INTERVAL_MS"),
        ("1 10 0", "DURATION_MS"),
        ("-p 1 -i 10us", "at least 1ms"),
        ("-p 1 -d soon", "with a unit"),
        ("-p 1 2", "cannot be used with"),
        ("-i 1s 1 10", "cannot be used with"),
        ("-i 1s", "--pid"),
        ("--csv-path runs 1 10", "--csv-log"),
        ("--csv-log --csv-filename ../up.csv 1 10", "--csv-path"),
        (
            "--csv-log --csv-flush-samples 0 1 10",
            "--csv-flush-samples",
        ),
    ] {
        let refusal = refusal_of(
            cpucache()
                .arg("profile")
                .args(arguments.split(' '))
                .current_dir(&folder)
                .run(),
        );
        assert!(refusal.contains(cause), "{arguments}: {refusal}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
