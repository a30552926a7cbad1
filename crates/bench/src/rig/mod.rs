//! The machine, the programs under test, and the loads put on them.

pub mod crowd;
pub mod exporter;
pub mod process;
pub mod receiver;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use procfs::{CpuInfo, Current};
use rustix::thread::{CpuSet, sched_getaffinity};

use exporter::Exporter;

/// The name of the processes that cpucache is told to follow.
pub const FOLLOWED: &str = "followed";
/// Page faults and seven more.
const COUNTERS: usize = 8;
/// What cpucache reads from the scheduler, and perf has no event for.
const SCHEDULER_ACCOUNTS: [&str; 2] = ["schedstat", "sched"];

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    pub cpucache: PathBuf,
    /// The tests' workload
    #[arg(long)]
    pub workload: PathBuf,
    #[arg(long)]
    pub process_exporter: PathBuf,
    #[arg(long)]
    pub redis_server: PathBuf,
    /// A perf that has --bpf-counters
    #[arg(long)]
    pub perf_bpf: Option<PathBuf>,
    #[arg(long, env = "SCRATCH")]
    pub scratch: PathBuf,
    /// Fewer rounds, and at most 1,000 processes
    #[arg(long)]
    pub quick: bool,
}

pub struct Rig {
    pub options: Options,
    /// Timed work runs here, and everything else on the other CPUs.
    pub cpu: usize,
    /// What cpucache and perf both count.
    pub events: Vec<String>,
    /// Those of `events` that cpucache does not count by default.
    pub padding: Vec<String>,
}

impl Rig {
    pub fn new(options: Options) -> anyhow::Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cpus: Vec<_> = (0..CpuSet::MAX_CPU)
            .filter(|cpu| allowed.is_set(*cpu))
            .collect();
        let cpu = cpus
            .pop()
            .filter(|_| !cpus.is_empty())
            .context("two CPUs are needed")?;
        process::pin(cpus)?;
        let mut rig = Self {
            options,
            cpu,
            events: Vec::new(),
            padding: Vec::new(),
        };
        rig.choose_events()?;
        Ok(rig)
    }

    /// With a PMU, cpucache's own choice. Without one, clocks stand in for the hardware counters.
    fn choose_events(&mut self) -> anyhow::Result<()> {
        let page = Exporter::cpucache(self, &Self::config_without_padding(""))?.page()?;
        let available = page
            .lines()
            .filter(|it| it.starts_with("cpucache_counter_available{") && it.ends_with(" 1"));
        let events: BTreeSet<_> = available
            .filter_map(|it| it.split_once("event=\"")?.1.split('"').next())
            .filter(|event| !SCHEDULER_ACCOUNTS.contains(event))
            .collect();
        self.events = events.into_iter().map(String::from).collect();
        if self.events.len() == 1 {
            let has_tsc = Path::new("/sys/bus/event_source/devices/msr").exists();
            let clock = if has_tsc {
                "msr/tsc"
            } else {
                "software/config=0"
            };
            // The kernel ignores config1 here. It keeps cpucache from sharing one counter among them.
            self.padding = (1..COUNTERS)
                .map(|number| format!("{clock},config1={number}/"))
                .collect();
            self.events.extend(self.padding.clone());
            let opened = Exporter::cpucache(self, &self.config(""))?
                .process
                .counters()?;
            // Page faults take no counter.
            let expected = self.padding.len() * CpuInfo::current()?.num_cores();
            ensure!(
                opened == expected,
                "cpucache opened {opened} counters over all CPUs, not {expected}"
            );
        }
        Ok(())
    }

    pub fn has_pmu(&self) -> bool {
        self.padding.is_empty()
    }

    /// Follows the processes named [`FOLLOWED`] with the default counters. `more` may go on with the list of targets.
    pub fn config_without_padding(more: &str) -> String {
        format!("targets:\n- {{name: {FOLLOWED}, comm: [{FOLLOWED}]}}\n{more}\n")
    }

    /// Likewise, with all of [`Rig::events`].
    pub fn config(&self, more: &str) -> String {
        Self::config_without_padding(more) + &self.events_setting()
    }

    pub fn events_setting(&self) -> String {
        if self.has_pmu() {
            String::new()
        } else {
            format!("events: {:?}\n", self.padding)
        }
    }

    pub fn rounds(&self, full: usize) -> usize {
        if self.options.quick {
            full.div_ceil(5)
        } else {
            full
        }
    }

    /// The size of the largest crowd.
    pub fn most_processes(&self) -> usize {
        if self.options.quick { 1000 } else { 10_000 }
    }

    /// Writes a scratch file.
    pub fn file(&self, name: &str, text: &str) -> anyhow::Result<PathBuf> {
        let path = self.options.scratch.join(name);
        fs::write(&path, text)?;
        Ok(path)
    }

    /// The workload, pinned to the timed CPU under this name.
    pub fn workload(&self, name: &str, steps: &str) -> Command {
        let mut command = Command::new(&self.options.workload);
        command
            .args(["pin", &self.cpu.to_string(), "rename", name])
            .args(steps.split(' '));
        command
    }

    /// The command, while `perf stat` with these flags counts [`Rig::events`].
    pub fn under_perf_stat(&self, flags: &[&str], command: &Command) -> Command {
        let mut perf = Command::new("perf");
        perf.args(["stat", "-o", "/dev/null", "-e", &self.events.join(",")])
            .args(flags)
            .args(self.has_pmu().then_some("--all-user"))
            .arg(command.get_program())
            .args(command.get_args());
        perf
    }

    pub fn describe(&self) -> anyhow::Result<String> {
        let (cpus, system) = (CpuInfo::current()?, rustix::system::uname());
        let version = |program: &Path| process::output(Command::new(program).arg("--version"));
        Ok(format!(
            "{}, {} CPUs, {} PMU, Linux {}; {}, {}.\nCounters: `{}`.",
            cpus.model_name(0).unwrap_or(std::env::consts::ARCH),
            cpus.num_cores(),
            if self.has_pmu() { "with a" } else { "no" },
            system
                .release()
                .to_string_lossy()
                .split('-')
                .next()
                .unwrap_or_default(),
            version(&self.options.cpucache)?.trim(),
            version(Path::new("perf"))?.trim(),
            self.events.join("`, `"),
        ))
    }
}
