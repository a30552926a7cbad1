//! A private PID namespace, in which a test can choose pids.

use std::process::Command;

use super::{Exporter, Launch, Program, Workload, installed, privileged};

/// Everything in it is killed when it is dropped.
pub struct PidNamespace {
    /// The workload with pid 1.
    pub init: Workload,
    holder: u32,
}

impl PidNamespace {
    pub fn new(init: &Program) -> Option<Self> {
        (privileged() && installed("unshare") && installed("nsenter")).then_some(())?;
        let init = Workload::spawn(Command::new("unshare").args([
            "-pf",
            "--mount-proc",
            &init.path(),
            "listen",
        ]));
        Some(Self {
            holder: init.launcher_pid(),
            init,
        })
    }

    /// Starts an exporter inside. It cannot be sent signals, as its pid is that of `nsenter`.
    pub fn exporter(&self, config: &str) -> Exporter {
        let pids = format!("--pid=/proc/{}/ns/pid_for_children", self.holder);
        let mounts = format!("--mount=/proc/{}/ns/mnt", self.holder);
        Launch::under(&["nsenter", &pids, &mounts, "--wd=."], config)
            .start()
            .unwrap()
    }
}
