//! A user other than root, at each paranoid level.

use std::env;
use std::os::unix::process::CommandExt;

use rustix::fs::{XattrFlags, removexattr, setxattr};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::guest::{Setting, assert_disposable};
use crate::support::*;

/// What `setcap cap_bpf,cap_perfmon+ep` does to the binary.
struct FileCapabilities;

impl FileCapabilities {
    fn grant() -> Self {
        assert_disposable();
        let (revision_2_effective, perfmon_and_bpf) =
            (0x0200_0001_u32, 1 << (38 - 32) | 1 << (39 - 32));
        let value = [revision_2_effective, 0, 0, perfmon_and_bpf, 0].map(u32::to_le_bytes);
        setxattr(
            binary(),
            "security.capability",
            value.as_flattened(),
            XattrFlags::empty(),
        )
        .unwrap();
        Self
    }
}

impl Drop for FileCapabilities {
    fn drop(&mut self) {
        removexattr(binary(), "security.capability").unwrap();
    }
}

fn serve_as_nobody(config: &str) -> Launch {
    Launch::under(
        &[
            &env::var("CPUCACHE_WORKLOAD").unwrap(),
            "user",
            &NOBODY.to_string(),
            "exec",
        ],
        config,
    )
}

#[test]
#[ignore = "needs a guest"]
fn cap_bpf_and_cap_perfmon_are_enough() {
    let (_capabilities, _paranoid) = (
        FileCapabilities::grant(),
        Setting::kernel("perf_event_paranoid", 2),
    );
    // What the error on Linux 5.10 advises.
    setrlimit(
        Resource::Memlock,
        Rlimit {
            current: Some(64 << 20),
            maximum: Some(64 << 20),
        },
    )
    .unwrap();
    let program = Program::new();
    let exporter = serve_as_nobody(&format!("targets: [{{name: t, exe: {program}}}]"))
        .start()
        .unwrap();
    let status = exporter.process().status().unwrap();
    assert_eq!((status.euid, status.capeff), (NOBODY, 1 << 38 | 1 << 39));
    let mut roots_process = program.start();
    let usage = roots_process.run("touch 5000");
    assert_near(
        exporter.scrape().target("page_faults_total", "t"),
        usage.faults,
        0.01,
    );
}

#[test]
#[ignore = "needs a guest"]
fn debians_level_3_refuses_those_capabilities_and_the_error_says_so() {
    let (_capabilities, _paranoid) = (
        FileCapabilities::grant(),
        Setting::kernel("perf_event_paranoid", 3),
    );
    let exporter = serve_as_nobody("targets: [{name: t, comm: x}]\nevents: [minor-faults]").spawn();
    assert_eq!(exporter.wait().code(), Some(1));
    assert!(
        exporter
            .log()
            .contains("is 3, at which Debian's kernel asks for CAP_SYS_ADMIN.\n  Set it to 2")
    );
}

#[test]
#[ignore = "needs a guest"]
fn at_level_3_root_keeps_cap_sys_admin_so_that_a_reload_can_open_counters() {
    let _paranoid = Setting::kernel("perf_event_paranoid", 3);
    let program = Program::new();
    let config = format!("targets: [{{name: t, comm: {program}}}]");
    let exporter = Exporter::start(&config).unwrap();
    assert_eq!(
        exporter.process().status().unwrap().capeff,
        1 << 2 | 1 << 21 | 1 << 38 | 1 << 39
    );
    exporter.reload(&format!("{config}\nevents: [minor-faults]"));
    let usage = program.start().run("touch 5000");
    assert_near(
        exporter.scrape().target("events_total", "t"),
        usage.faults,
        0.01,
    );
}

#[test]
#[ignore = "needs a guest"]
fn doctor_gives_the_advice_that_works_at_each_paranoid_level() {
    for (level, advice) in [
        (3, Some("Set it to 2 and grant CAP_PERFMON, or set it to 0")),
        (2, Some("Grant that capability, or set it to 0.")),
        (1, Some("Grant that capability, or set it to 0.")),
        (0, None),
        (-1, None),
    ] {
        let _paranoid = Setting::kernel("perf_event_paranoid", level);
        let output = cpucache().args(["doctor", "--json"]).uid(NOBODY).run();
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let faults = &report["counters"][10];
        assert_eq!(
            (&faults["counter"], &report["paranoid"]),
            (&"page_faults".into(), &level.into())
        );
        assert_eq!(
            faults["state"],
            if advice.is_some() {
                "no_permission"
            } else {
                "counting"
            },
            "at {level}"
        );
        let problems = report["problems"].to_string();
        assert!(
            problems.contains("CAP_BPF") && problems.contains(advice.unwrap_or_default()),
            "{problems}"
        );
    }
}
