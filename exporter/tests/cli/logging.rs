//! The log: its level changes nothing but the log.

use std::io::Write;

use crate::support::*;

const LEVELS: [&str; 4] = ["debug", "info", "warning", "error"];

/// The port on which a process listens, from the kernel: the log may not tell.
pub fn listening_port(pid: u32) -> Option<u16> {
    let process = procfs::process::Process::new(pid as i32).ok()?;
    let sockets: Vec<_> = process
        .fd()
        .ok()?
        .filter_map(|descriptor| match descriptor.ok()?.target {
            procfs::process::FDTarget::Socket(inode) => Some(inode),
            _ => None,
        })
        .collect();
    let listener = process.tcp().ok()?.into_iter().find(|socket| {
        socket.state == procfs::net::TcpState::Listen && sockets.contains(&socket.inode)
    })?;
    Some(listener.local_address.port())
}

#[test]
fn serve_answers_scrapes_at_every_level() {
    if !privileged() {
        return;
    }
    for level in LEVELS {
        let exporter = Launch::new("targets: {name: t, comm: no-such-process}")
            .arg(format!("--log-level={level}"))
            .spawn();
        let port = eventually("a port", || listening_port(exporter.pid()));
        for path in ["readyz", "metrics"] {
            let answer = http().get(format!("http://127.0.0.1:{port}/{path}")).call();
            assert_eq!(answer.unwrap().status(), 200, "{level}: {path}");
        }
        exporter.signal(Signal::TERM);
        assert!(exporter.wait().success());
        assert_eq!(
            exporter.log().contains("listening on"),
            matches!(level, "debug" | "info")
        );
    }
}

#[test]
fn every_other_command_does_its_work_at_every_level() {
    if !privileged() {
        return;
    }
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/../config.example.yaml");
    let mut file = tempfile::NamedTempFile::new().unwrap();
    writeln!(file, "process_names: [{{comm: [bash]}}]").unwrap();
    let process_names = file.path().to_str().unwrap();
    let idle = Program::new().start();
    let pid = idle.pid().to_string();
    // Each with a piece of its result.
    let runs: [(&[&str], &str); _] = [
        (&["check", "--config", config], "init: 1 process"),
        (&["completions", "bash"], "--log-level"),
        (&["convert", process_names], "- 'bash'"),
        (&["doctor"], "page"),
        (&["events"], "page-faults"),
        (&["hotspots", "--json", "--", "true"], "functions"),
        (&["man"], ".TH"),
        (&["profile", "--json", &pid, "10", "30"], "page_faults"),
        (&["sharing", "--json", "--", "true"], "findings"),
        (&["stat", "--json", "-o", "-", "--", "true"], "page-faults"),
        (&["top", "-i", "0.1", "-n", "1"], "PID"),
        (&["why", "--json", "--", "true"], "causes"),
    ];
    for (arguments, result) in runs {
        let started = LEVELS.map(|level| {
            let mut command = cpucache();
            command.args(["--log-level", level]).args(arguments).start()
        });
        for (level, mut running) in LEVELS.into_iter().zip(started) {
            let output = stdout_of(running.finish());
            assert!(
                output.contains(result),
                "{arguments:?} at {level}: {output}"
            );
        }
    }
}
