//! `cpucache sharing`. The whole set of workloads runs in `tests/system/sharing`.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

const WORKLOADS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../crates/sharing/tests/workloads"
);

/// A compiled workload, and the right to keep two CPUs busy.
struct Contender {
    folder: TempDir,
    path: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl Contender {
    fn build(name: &str) -> Option<Self> {
        static TURN: Mutex<()> = Mutex::new(());
        if rustix::thread::sched_getaffinity(None).unwrap().count() < 2 {
            skip("needs two CPUs");
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        compile(name, &path, "-O2");
        Some(Self {
            folder,
            path,
            _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner),
        })
    }

    fn sample(&self, options: &str) -> Output {
        sharing(&format!("--timer -d 100 {options} --"))
            .env("SIDE_BY_SIDE_MS", "300")
            .arg(&self.path)
            .run()
    }

    /// Starts it for as long as a test can take.
    fn start(&self) -> Running {
        let running = Command::new(&self.path)
            .env("SIDE_BY_SIDE_MS", patience().as_millis().to_string())
            .start();
        let threads = || {
            fs::read_dir(format!("/proc/{}/task", running.pid()))
                .unwrap()
                .count()
        };
        eventually("the workload's threads", || (threads() == 3).then_some(()));
        running
    }
}

fn compile(name: &str, to: &Path, option: &str) {
    let words = format!("-g {option} -pthread -Wl,--build-id harness.c {name}.c -o");
    stdout_of(
        Command::new("cc")
            .current_dir(WORKLOADS)
            .args(words.split(' '))
            .arg(to)
            .run(),
    );
}

fn sharing(arguments: &str) -> Command {
    let mut command = cpucache();
    command.arg("sharing").args(arguments.split_whitespace());
    command
}

/// On a loaded machine, a short run may never see both threads at once.
fn first_nonempty(mut attempt: impl FnMut() -> Output) -> String {
    eventually("a finding", || {
        Some(stdout_of(attempt())).filter(|findings| !findings.is_empty())
    })
}

#[track_caller]
fn assert_atomic_counters(findings: &str) {
    let pattern = r"^FS\|1\|0x\w+\|count_hits@atomic_counters\|9\|0x\w+\|count_misses@atomic_counters\|13\|SS\|0x\w+00\|adjacent;\+0x0/\+0x8;8B/8B\n$";
    assert!(
        regex::Regex::new(pattern)
            .unwrap()
            .is_match(&findings.replace(" (deleted)", "")),
        "{findings}"
    );
}

#[test]
fn adjacent_counters_are_found_without_privileges_and_fail_a_job() {
    let Some(contender) = Contender::build("atomic_counters") else {
        return;
    };
    let mut command = isolated("env");
    if rustix::process::geteuid().is_root() && installed("setpriv") {
        command.args(["setpriv", "--bounding-set=-all", "--inh-caps=-all"]);
    }
    command
        .arg(binary())
        .args([
            "sharing",
            "--timer",
            "-d",
            "100",
            "-F",
            "--fail-on-false-sharing",
        ])
        .arg(&contender.path);
    let output = command.run();
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    assert_atomic_counters(&String::from_utf8(output.stdout).unwrap());
}

#[test]
fn padded_counters_pass_with_plenty_of_samples() {
    let Some(contender) = Contender::build("padded") else {
        return;
    };
    let report: Value = serde_json::from_str(&stdout_of(
        contender.sample("--json --fail-on-false-sharing"),
    ))
    .unwrap();
    assert_eq!(
        (&report["source"], &report["findings"]),
        (&"timer".into(), &Value::Array(Vec::new()))
    );
    assert!(
        report["samples"]["with_address"].as_u64() > Some(50),
        "{report}"
    );
}

#[test]
fn the_gate_does_not_pass_a_run_that_could_not_see() {
    if !installed("taskset") {
        return;
    }
    let cpu = rustix::thread::sched_getcpu();
    let busy = "i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done";
    let on_one_cpu = format!("exec taskset -c {cpu} sh -c '{busy} & {busy}; wait'");
    let gate = |options: &str| sharing(&format!("--timer --fail-on-false-sharing {options}"));
    let output = gate("-d 100 --json -- sh -c").arg(on_one_cpu).run();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(4), "{report}");
    // The shell may have been sampled on another CPU before it ran `taskset`.
    let cause = report["inconclusive"]["cause"].as_str().unwrap();
    assert!(
        ["one_cpu", "too_little_overlap"].contains(&cause),
        "{report}"
    );

    let asleep = Command::new("sleep").arg("1000").start();
    let output = gate(&format!("-d 0.1 -p {}", asleep.pid())).run();
    assert_eq!(output.status.code(), Some(4));
    assert!(String::from_utf8_lossy(&output.stdout).contains("\nInconclusive. "));
}

#[test]
fn the_text_names_the_lines_the_variable_the_bytes_and_a_fix() {
    let Some(contender) = Contender::build("writer_beside_reader") else {
        return;
    };
    let text = stdout_of(contender.sample("-f"));
    for expected in [
        "Source: timer. It has no snoop evidence",
        "False sharing #1",
        "/writer_beside_reader.c:11\n    updates 8 bytes at +0x0 (server+0x0)",
        "/writer_beside_reader.c:15\n    reads 8 bytes at +0x20 (server+0x20)",
        "  WWWWWWWW ........ ........ ........ ........ ",
        "  ........ ........ ........ ........ rrrrrrrr ",
        "Try: Move what is only read",
    ] {
        assert!(text.contains(expected), "no `{expected}` in:\n{text}");
    }
}

#[test]
fn an_access_inside_a_lock_is_charged_to_its_caller_even_in_a_static_program() {
    let Some(contender) = Contender::build("contended_lock") else {
        return;
    };
    compile("contended_lock", &contender.path, "-static");
    let report: Value = serde_json::from_str(&stdout_of(contender.sample("--json"))).unwrap();
    for side in report["findings"][0]["sides"].as_array().unwrap() {
        assert_eq!(side["location"]["function"], "deposit", "{side}");
    }
}

#[test]
fn each_verdict_can_be_asked_for_alone() {
    let Some(contender) = Contender::build("one_counter") else {
        return;
    };
    assert!(stdout_of(contender.sample("-F --ts")).starts_with("TS|1|"));
    assert_eq!(
        stdout_of(contender.sample("-F --fs --fail-on-false-sharing")),
        ""
    );
}

#[test]
fn a_process_whose_program_only_its_container_sees_is_named_after_it_has_gone() {
    if !privileged() || !installed("unshare") {
        return;
    }
    let Some(contender) = Contender::build("atomic_counters") else {
        return;
    };
    let hidden = contender.folder.path().join("hidden");
    fs::create_dir(&hidden).unwrap();
    let script = r#"mount -t tmpfs none "$1" && cp "$2" "$1" && exec "$1/atomic_counters""#;
    let mut command = sharing("--timer -F -d 100 -- unshare --mount --pid --fork sh -c");
    // The program can be opened only while it runs.
    command.env("SIDE_BY_SIDE_MS", "300");
    assert_atomic_counters(&stdout_of(
        command
            .args([script, "sh"])
            .arg(&hidden)
            .arg(&contender.path)
            .run(),
    ));
}

#[test]
fn a_running_process_is_sampled_though_its_program_was_deleted() {
    let Some(contender) = Contender::build("atomic_counters") else {
        return;
    };
    let running = contender.start();
    fs::remove_file(&contender.path).unwrap();
    assert_atomic_counters(&first_nonempty(|| {
        sharing(&format!("--timer -F -d 0.3 -p {}", running.pid())).run()
    }));
}

#[test]
fn a_cgroup_is_sampled_by_its_path_or_its_folder() {
    if !privileged() {
        return;
    }
    let mounts = procfs::process::Process::myself()
        .unwrap()
        .mountinfo()
        .unwrap()
        .0;
    let version_1 = mounts
        .iter()
        .find(|mount| mount.super_options.contains_key("perf_event"));
    let Some(mount) = version_1.or(mounts.iter().find(|mount| mount.fs_type == "cgroup2")) else {
        return skip("needs the perf_event cgroup controller");
    };
    let Ok(folder) = tempfile::tempdir_in(&mount.mount_point) else {
        return skip("needs a writable cgroup");
    };
    let Some(contender) = Contender::build("atomic_counters") else {
        return;
    };
    let running = contender.start();
    fs::write(
        folder.path().join("cgroup.procs"),
        running.pid().to_string(),
    )
    .unwrap();
    let path = Path::new("/").join(folder.path().file_name().unwrap());
    for (option, name) in [("-c", &*path), ("--cgroupName", folder.path())] {
        assert_atomic_counters(&first_nonempty(|| {
            sharing("--timer -F -d 0.3").arg(option).arg(name).run()
        }));
    }
    drop(running);
    eventually("the cgroup's removal", || {
        fs::remove_dir(folder.path()).ok()
    });
}

#[test]
fn perfs_timer_recordings_give_the_finding_until_the_program_is_rebuilt() {
    if !installed("perf") {
        return;
    }
    let Some(contender) = Contender::build("atomic_counters") else {
        return;
    };
    let record = |options: &str, stdout: Stdio| {
        let words = format!("record -q -N -e cpu-clock:u --user-regs --no-bpf-event {options}");
        let mut perf = Command::new("perf");
        perf.current_dir(&contender.folder)
            .args(words.split(' '))
            .arg(&contender.path);
        perf.start_with(Stdio::null(), stdout)
    };
    let read = |input: &str, stdin: Stdio| {
        sharing("-F -i")
            .arg(input)
            .current_dir(&contender.folder)
            .start_with(stdin, Stdio::piped())
            .finish()
    };
    let (reader, writer) = io::pipe().unwrap();
    let mut streaming = record("-z -o -", writer.into());
    assert_atomic_counters(&stdout_of(read("-", reader.into())));
    stdout_of(streaming.finish());
    stdout_of(record("-o perf.data", Stdio::null()).finish());
    assert_atomic_counters(&stdout_of(read("perf.data", Stdio::null())));

    compile("atomic_counters", &contender.path, "-O0");
    let rebuilt = read("perf.data", Stdio::null());
    assert!(
        rebuilt.stdout.is_empty()
            && String::from_utf8_lossy(&rebuilt.stderr).contains("changed since it ran")
    );
}

#[test]
fn a_command_and_its_daemons_are_ended_when_the_time_is_up_or_at_ctrl_c() {
    // Should the daemon be missed, it ends with the tests.
    let script = format!(
        "(setsid tail -f /dev/null --pid {} & echo daemon $! >&2); exec sleep 1000",
        std::process::id()
    );
    // The shell must have started the daemon by the time that the duration is over.
    for (duration, signal) in [("3", None), ("1000", Some(Signal::INT))] {
        let mut sampling = sharing(&format!("--json -d {duration} -- sh -c"))
            .arg(&script)
            .start();
        let daemon = format!(
            "/proc/{}",
            sampling.wait_for_log("daemon ").rsplit(' ').next().unwrap()
        );
        signal
            .into_iter()
            .for_each(|signal| sampling.signal(signal));
        let report: Value = serde_json::from_str(&stdout_of(sampling.finish())).unwrap();
        assert!(report["findings"].is_array() && !Path::new(&daemon).exists());
    }
}

#[test]
fn a_reader_that_the_shell_started_is_not_ended_with_the_command() {
    let script = r#"exec "$0" sharing -d 0.1 -- sleep 1000 > >(cat)"#;
    assert!(
        stdout_of(isolated("bash").args(["-c", script, &binary()]).run()).contains("Inconclusive.")
    );
}

#[test]
fn each_refusal_names_its_cause() {
    for (arguments, cause) in [
        ("", "required"),
        ("-p 1 -i x", "cannot be used with"),
        ("-d 0 -p 1", "--duration"),
        ("-d nan -p 1", "--duration"),
        ("-p 2147483647", "no process 2147483647"),
        ("-c /no/such/cgroup", "no cgroup"),
        ("-i /no/such/file", "`/no/such/file`: No such file"),
        ("-i /dev/zero", "perf c2c record"),
        ("-- false", "the command failed (exit status: 1)"),
    ] {
        let message = refusal_of(sharing(arguments).run());
        assert!(message.contains(cause), "{arguments}: {message}");
    }
    let missing = sharing("-- /no/such/program").run();
    assert_eq!(missing.status.code(), Some(127));
    assert!(
        String::from_utf8_lossy(&missing.stderr)
            .contains("cannot run `/no/such/program`: No such file")
    );
}
