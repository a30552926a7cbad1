//! The source that follows a process with the eBPF sampler.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use cpucache_pmu::plan::Request;
use procfs::process::{Process, StatFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::runner::first_readable;
use super::{Failure, ProcessSnapshot, Source};
use crate::{Column, Rule, Sampler, Settings, TargetRow, Template};

/// Why a process cannot be followed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProcessError {
    /// No process has this id.
    #[error("there is no process {0}")]
    Missing(u32),
    /// The process has ended, and waits for its parent to notice.
    #[error("process {0} has already exited")]
    Exited(u32),
    /// The id is a thread's.
    #[error("{0} is a thread of process {1}; give the process's id")]
    Thread(u32, u32),
    /// The id is a kernel thread's.
    #[error("{0} is a kernel thread, and only user-space processes can be followed")]
    KernelThread(u32),
    /// The kernel will not report the process's exit.
    #[error("cannot watch process {0} for its exit")]
    Watch(u32, #[source] io::Error),
    /// The sampler failed.
    #[error(transparent)]
    Sampler(#[from] crate::Error),
}

/// A descriptor that turns readable when a running user-space process exits.
pub fn watch_process(pid: u32) -> Result<OwnedFd, ProcessError> {
    let id = i32::try_from(pid)
        .ok()
        .and_then(Pid::from_raw)
        .ok_or(ProcessError::Missing(pid))?;
    if let Ok(process) = Process::new(id.as_raw_pid()) {
        if let Some(group) = process
            .status()
            .ok()
            .map(|status| status.tgid as u32)
            .filter(|&group| group != pid)
        {
            return Err(ProcessError::Thread(pid, group));
        }
        if process
            .stat()
            .is_ok_and(|stat| stat.flags & StatFlags::PF_KTHREAD.bits() != 0)
        {
            return Err(ProcessError::KernelThread(pid));
        }
    }
    let notice = pidfd_open(id, PidfdFlags::empty()).map_err(|cause| match cause {
        rustix::io::Errno::SRCH => ProcessError::Missing(pid),
        _ => ProcessError::Watch(pid, cause.into()),
    })?;
    if has_exited(&notice) {
        Err(ProcessError::Exited(pid))
    } else {
        Ok(notice)
    }
}

fn has_exited(notice: &OwnedFd) -> bool {
    matches!(
        first_readable(&[notice.as_fd()], Duration::ZERO),
        Ok(Some(_))
    )
}

/// Follows all the threads of a process with the eBPF sampler. Needs CAP_BPF and CAP_PERFMON.
pub struct ProcessSource {
    pid: u32,
    exit_notice: OwnedFd,
    sampler: Sampler,
    has_told_of_estimates: bool,
}

impl ProcessSource {
    /// Starts counting from zero; with `children`, the process's descendants too.
    pub fn attach(pid: u32, children: bool, counters: Request) -> Result<Self, ProcessError> {
        let exit_notice = watch_process(pid)?;
        let rule = Rule {
            pids: vec![pid],
            children,
            per_process: false,
            ..Rule::named(Template::fixed("process"))
        };
        // Whoever asks about one process wants its exact counts, so no read is skipped.
        let settings = Settings {
            rules: vec![rule],
            counters,
            overhead_budget: None,
            // Only the target's totals are shown. This also keeps the ledger small, which each row must walk.
            max_processes: 0,
            ..Settings::default()
        };
        Ok(Self {
            pid,
            exit_notice,
            sampler: Sampler::start(settings)?,
            has_told_of_estimates: false,
        })
    }
}

impl Source for ProcessSource {
    fn snapshot(&mut self) -> Result<ProcessSnapshot, Failure> {
        // Asked first, so that the totals of a process found dead are final.
        let alive = !has_exited(&self.exit_notice);
        let mut snapshot = self.sampler.snapshot()?;
        let target = snapshot
            .targets
            .pop()
            .ok_or(ProcessError::Exited(self.pid))?;
        if !self.has_told_of_estimates
            && let Some(estimated) = estimated(&target, &snapshot.columns)
        {
            tracing::warn!(
                "these counters did not run all the time, so their counts are estimates: {estimated}"
            );
            self.has_told_of_estimates = true;
        }
        let (taken, elapsed, columns) = (snapshot.taken, snapshot.elapsed, snapshot.columns);
        Ok(ProcessSnapshot {
            taken,
            elapsed,
            pid: self.pid,
            alive,
            columns,
            totals: target.totals,
        })
    }

    fn exit_notice(&self) -> Option<BorrowedFd<'_>> {
        Some(self.exit_notice.as_fd())
    }
}

/// Names the counts that are shown although their counters missed over a hundredth of the time.
fn estimated(target: &TargetRow, columns: &[Column]) -> Option<String> {
    let enough = target.totals.cpu_time.mul_f64(0.99);
    let all = columns
        .iter()
        .zip(&target.totals.counts)
        .zip(&target.counted);
    let scaled = all.filter(|((_, count), counted)| {
        count.is_some() && counted.is_some_and(|time| time < enough)
    });
    let names: Vec<_> = scaled
        .map(|((column, _), _)| column.measure.to_string())
        .collect();
    (!names.is_empty()).then(|| names.join(", "))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use cpucache_pmu::Measure;

    use super::*;
    use crate::Totals;

    #[test]
    fn only_counts_that_are_shown_and_scaled_are_called_estimates() {
        let columns =
            [Measure::Cycles, Measure::Instructions, Measure::PageFaults].map(|measure| Column {
                measure,
                event: String::new(),
                unavailable: None,
            });
        let after = |counted_ms: [u64; 3]| {
            let cpu_time = Duration::from_secs(1);
            let totals = Totals {
                cpu_time,
                context_switches: 0,
                counts: vec![Some(5), None, Some(5)],
            };
            let counted = counted_ms
                .map(|time| Some(Duration::from_millis(time)))
                .into();
            estimated(
                &TargetRow {
                    name: "t".into(),
                    since: SystemTime::now(),
                    processes: 1,
                    totals,
                    counted,
                },
                &columns,
            )
        };
        assert_eq!(after([1000, 0, 995]), None);
        assert_eq!(after([500, 0, 1000]).as_deref(), Some("cycles"));
    }
}
