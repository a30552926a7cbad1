//! Starts processes and reads what they have used.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use procfs::process::{FDTarget, Process};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::thread::{CpuSet, sched_setaffinity};

const TIMEOUT: Duration = Duration::from_secs(120);

/// Keeps this thread, and what it starts, on these CPUs.
pub fn pin(cpus: impl IntoIterator<Item = usize>) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.into_iter().for_each(|cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// The CPU time of all a process's threads, past ones too, from the scheduler's nanosecond count.
pub fn cpu_seconds(pid: u32) -> io::Result<f64> {
    let (mut clock, mut time) = (
        0,
        libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        },
    );
    // SAFETY: each call writes only to the variable that it is given.
    let failed = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) != 0
            || libc::clock_gettime(clock, &mut time) != 0
    };
    if failed {
        Err(io::Error::other("the process has ended"))
    } else {
        Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
    }
}

/// The CPU time of the children that a process has waited for, in whole ticks.
pub fn children_cpu_seconds(pid: u32) -> anyhow::Result<f64> {
    let stat = Process::new(pid as i32)?.stat()?;
    Ok((stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64)
}

/// Wall-clock time.
pub fn seconds_to(work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

/// The wall-clock time that a command takes to end successfully.
pub fn seconds_to_run(command: &mut Command) -> anyhow::Result<f64> {
    seconds_to(|| output(command).map(drop))
}

/// Runs a command to its successful end.
pub fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs a workload that reports before each batch of `size` pieces of work. Returns the CPU seconds of each batch's
/// average piece, children included.
pub fn batch_seconds(workload: &mut Command, size: usize) -> anyhow::Result<Vec<f64>> {
    let nanoseconds = |report: &str| -> f64 {
        report
            .split(' ')
            .filter_map(|field| field.split_once("cpu_ns=")?.1.parse::<f64>().ok())
            .sum()
    };
    let totals: Vec<_> = output(workload)?.lines().map(nanoseconds).collect();
    Ok(totals
        .windows(2)
        .map(|pair| (pair[1] - pair[0]) / 1e9 / size as f64)
        .collect())
}

/// A process group, which is killed when this is dropped.
pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    /// Its output goes to a new file in `folder`.
    pub fn start(command: &mut Command, folder: &Path) -> anyhow::Result<Self> {
        let log = folder.join(format!("{}.log", fastrand::u64(..)));
        let file = File::create(&log)?;
        command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file);
        Ok(Self {
            child: command
                .spawn()
                .with_context(|| format!("cannot run {command:?}"))?,
            log,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> io::Result<String> {
        fs::read_to_string(&self.log)
    }

    pub fn wait_until(
        &mut self,
        what: &str,
        mut holds: impl FnMut(&Self) -> bool,
    ) -> anyhow::Result<()> {
        let start = Instant::now();
        while !holds(self) {
            if self.child.try_wait()?.is_some() || start.elapsed() > TIMEOUT {
                bail!("gave up waiting for {what}:\n{}", self.log()?);
            }
            // Polling then adds a thirtieth at most to what is being timed.
            sleep(Duration::from_millis(1).max(start.elapsed() / 30));
        }
        Ok(())
    }

    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.child), signal)?)
    }

    pub fn cpu_seconds(&self) -> io::Result<f64> {
        cpu_seconds(self.pid())
    }

    /// The CPU seconds that it uses while `work` runs.
    pub fn cpu_during(&self, work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<f64> {
        let before = self.cpu_seconds()?;
        work()?;
        Ok(self.cpu_seconds()? - before)
    }

    fn procfs(&self) -> procfs::ProcResult<Process> {
        Process::new(self.pid() as i32)
    }

    /// Now, and at most.
    pub fn resident_bytes(&self) -> anyhow::Result<[f64; 2]> {
        let status = self.procfs()?.status()?;
        let (now, peak) = status
            .vmrss
            .zip(status.vmhwm)
            .context("the process has ended")?;
        Ok([now, peak].map(|kibibytes| (kibibytes * 1024) as f64))
    }

    /// How many perf events it holds open.
    pub fn counters(&self) -> anyhow::Result<usize> {
        Ok(self.descriptors("[perf_event]")?.len())
    }

    /// What the kernel says that its eBPF maps hold.
    pub fn map_bytes(&self) -> anyhow::Result<f64> {
        self.sum_over_objects("bpf-map", "map_id:", "memlock:")
    }

    /// How long its eBPF programs have run while the kernel was told to time them.
    pub fn program_seconds(&self) -> anyhow::Result<f64> {
        Ok(self.sum_over_objects("bpf-prog", "prog_id:", "run_time_ns:")? / 1e9)
    }

    /// Several descriptors can stand for one object.
    fn sum_over_objects(&self, kind: &str, id: &str, amount: &str) -> anyhow::Result<f64> {
        let mut objects = HashMap::new();
        for descriptor in self.descriptors(kind)? {
            let info = fs::read_to_string(format!("/proc/{}/fdinfo/{descriptor}", self.pid()))?;
            let field = |name| {
                info.lines()
                    .find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
            };
            let (id, amount) = field(id)
                .zip(field(amount))
                .with_context(|| format!("no {id} or {amount} in {info}"))?;
            objects.insert(id, amount);
        }
        Ok(objects.values().sum::<u64>() as f64)
    }

    fn descriptors(&self, kind: &str) -> anyhow::Result<Vec<i32>> {
        let all = self.procfs()?.fd()?.flatten();
        Ok(all
            .filter(|it| matches!(&it.target, FDTarget::AnonInode(name) if name == kind))
            .map(|it| it.fd)
            .collect())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.signal(Signal::KILL);
        _ = self.child.wait();
    }
}
