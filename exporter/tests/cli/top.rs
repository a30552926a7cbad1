//! `cpucache top`, through a pipe and in a real terminal.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::{fs, io, iter};

use tempfile::TempDir;

use crate::support::*;

/// A terminal on a tmux server of its own.
struct Terminal(TempDir);

impl Terminal {
    fn run(shell_command: &str) -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "120",
            "-y",
            "30",
            "sh",
            "-c",
            shell_command,
        ]);
        terminal
    }

    fn command(&self) -> Command {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"));
        tmux
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        stdout_of(self.command().args(arguments).run())
    }

    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    /// A capture can show a screen that is half drawn.
    #[track_caller]
    fn wait_until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        eventually(what, || {
            Some(self.tmux(&["capture-pane", "-p"])).filter(|screen| holds(screen))
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.command().arg("kill-server").run();
    }
}

#[test]
fn a_pipe_gets_plain_tables_in_which_names_stay_text() {
    if !privileged() {
        return;
    }
    let (program, name) = (Program::new(), unique_name());
    let mut workload = program.start_after(&format!("rename %1b[m{name}"));
    workload.send("repeat 99999 touch 100 sleep 5");
    let tables = stdout_of(
        cpucache()
            .args([
                "top",
                "-n",
                "3",
                "-i",
                "200ms",
                "--filter",
                &name.to_uppercase(),
            ])
            .run(),
    );
    // Each table has a header of its own, since a hardware counter gets its column only once it has counted.
    let lines: Vec<Vec<_>> = tables
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    let pid = workload.pid().to_string();
    let is_ours = |[_, row]: &&[Vec<&str>; 2]| row.get(1) == Some(&pid.as_str());
    let ours: Vec<HashMap<_, _>> = lines
        .array_windows()
        .filter(is_ours)
        .map(|[titles, row]| iter::zip(titles.clone(), row.clone()).collect())
        .collect();
    assert!(
        ours.len() == 3 && ours.iter().any(|row| row["FAULTS"] != "0"),
        "{tables}"
    );
    assert_eq!(ours[0]["NAME"], format!(r"\u{{1b}}[m{name}"));

    let (_, closed) = io::pipe().unwrap();
    let output = cpucache()
        .args(["top", "-i", "0.1", "--log-level", "error"])
        .start_with(Stdio::null(), closed)
        .finish();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}

#[test]
fn a_terminal_can_be_filtered_sorted_narrowed_and_is_restored() {
    if !privileged() || !installed("tmux") {
        return;
    }
    let program = Program::new();
    let mut workload = program.start();
    let terminal = Terminal::run(&format!(
        "'{}' top -i 200ms -s cpu; status=$?; stty -a; echo status=$status; sleep 600",
        binary()
    ));
    terminal.wait_for("▼CPU%");
    terminal.tmux(&["send-keys", "/", program.name(), "Enter", "Left", "Left"]);
    terminal.wait_for("▼SWITCH");
    terminal.wait_for(&format!("{} {program}", workload.pid()));
    terminal.tmux(&["send-keys", "h"]);
    terminal.wait_for("[threads]");
    workload.send("threads 3 rename pool-{} repeat 9999 touch 10 sleep 10");
    terminal.wait_for("\npool ");
    terminal.tmux(&["send-keys", "t"]);
    terminal.wait_for("PROCS");

    terminal.tmux(&["resize-window", "-x", "26", "-y", "12"]);
    terminal.wait_until("a narrow table that keeps its sorted column", |screen| {
        screen.contains("[targets] 1 shown")
            && screen.contains("▼SWITCH")
            && !screen.contains("FAULTS")
    });

    terminal.tmux(&[
        "resize-window",
        "-x",
        "120",
        "-y",
        "30",
        ";",
        "send-keys",
        "q",
    ]);
    let restored = terminal.wait_for("status=0");
    assert!(
        restored.contains(" icanon") && !restored.contains("SWITCH"),
        "{restored}"
    );
}

#[test]
fn the_last_of_a_number_of_updates_stays_on_a_terminal() {
    if !privileged() || !installed("tmux") {
        return;
    }
    let program = Program::new();
    let workload = program.start();
    let terminal = Terminal::run(&format!(
        "'{}' top -n 1 -i 100ms -f {program}; echo status=$?; sleep 600",
        binary()
    ));
    let screen = terminal.wait_for("status=0");
    assert!(
        screen.contains("CPU%") && screen.contains(&format!("{} {program}", workload.pid())),
        "{screen}"
    );
}

#[test]
fn a_configurations_limit_on_series_hides_no_process_and_its_pods_must_be_watched() {
    if !privileged() {
        return;
    }
    let program = Program::new();
    let workload = program.start();
    let top = |config: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, config).unwrap();
        cpucache()
            .args([
                "top",
                "-n",
                "1",
                "-i",
                "100ms",
                "--filter",
                program.name(),
                "--config",
            ])
            .arg(file.path())
            .run()
    };
    let table = stdout_of(top("max_processes: 0"));
    assert!(
        table
            .split_whitespace()
            .any(|cell| cell == workload.pid().to_string()),
        "{table}"
    );
    let refusal = refusal_of(top("targets: {name: p, kubernetes: {}}"));
    assert!(refusal.contains("no pods are being watched"), "{refusal}");
}

#[test]
fn an_interval_out_of_range_is_refused() {
    for interval in ["1ms", "0", "-1", "inf", "999d"] {
        let refusal = refusal_of(
            cpucache()
                .args(["top", &format!("--interval={interval}")])
                .run(),
        );
        assert!(refusal.contains("--interval"), "{refusal}");
    }
}
