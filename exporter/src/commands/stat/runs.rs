//! Runs a command, or waits for a process or cgroup, while something measures it.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use cpucache_pmu::Scope;
use cpucache_sampler::run::watch_process;

use crate::commands::child;
use crate::commands::interrupt::Interrupt;
use crate::commands::measurement::{Measurement, Run};
use crate::commands::subject::Subject;

/// Something that has started to measure.
pub trait Meter {
    type Result;

    fn finish(self) -> anyhow::Result<Self::Result>;
}

impl Meter for Measurement {
    type Result = Run;

    fn finish(self) -> anyhow::Result<Run> {
        Self::finish(self)
    }
}

pub struct Ending {
    /// How a command's last run ended.
    pub status: Option<ExitStatus>,
    /// False if a command failed or was interrupted.
    pub is_complete: bool,
}

/// A command runs `repeat` times. Anything else is measured once, for `limit` at most. There is at least
/// one result.
pub fn measure<M: Meter>(
    subject: &Subject,
    repeat: u32,
    limit: Option<Duration>,
    start: impl Fn(&Scope) -> anyhow::Result<M>,
) -> anyhow::Result<(Vec<M::Result>, Ending)> {
    let mut interrupt = Interrupt::catch()?;
    let (meter, exit_notice) = match subject {
        Subject::Command(words) => return repeat_command(words, repeat, start, &mut interrupt),
        Subject::Process(pid) => {
            let exit_notice = watch_process(*pid)?;
            // Each thread takes a descriptor for each counter.
            cpucache_pmu::raise_descriptor_limit();
            let meter = start(&Scope::ProcessTree(*pid)).or_else(|error| {
                let alone = start(&Scope::Process(*pid))?;
                tracing::warn!(
                    "the children that process {pid} already has are left out: {error:#}"
                );
                anyhow::Ok(alone)
            })?;
            (meter, Some(exit_notice))
        }
        Subject::Cgroup(folder) => {
            // So does each CPU.
            cpucache_pmu::raise_descriptor_limit();
            (start(&Scope::Cgroup(folder.clone()))?, None)
        }
    };
    if limit.is_none() {
        let or_exit = if exit_notice.is_some() {
            "it exits or "
        } else {
            ""
        };
        tracing::info!("counting {subject} until {or_exit}Ctrl-C is pressed");
    }
    wait(
        exit_notice.as_ref().map(AsFd::as_fd),
        limit.unwrap_or(Duration::MAX),
        &mut interrupt,
    )?;
    Ok((
        vec![meter.finish()?],
        Ending {
            status: None,
            is_complete: true,
        },
    ))
}

fn wait(
    exit_notice: Option<BorrowedFd<'_>>,
    limit: Duration,
    interrupt: &mut Interrupt,
) -> anyhow::Result<()> {
    let start = Instant::now();
    while let Some(left) = limit.checked_sub(start.elapsed()) {
        if interrupt.wait(exit_notice, left)? || interrupt.signal().is_some() {
            break;
        }
    }
    Ok(())
}

fn repeat_command<M: Meter>(
    words: &[OsString],
    repeat: u32,
    start: impl Fn(&Scope) -> anyhow::Result<M>,
    interrupt: &mut Interrupt,
) -> anyhow::Result<(Vec<M::Result>, Ending)> {
    let mut results = Vec::new();
    loop {
        let held = child::hold(words)?;
        let meter = start(&Scope::Command(held.pid()))?;
        let mut child = child::release(held)?;
        child::wait_unreaped(&child, interrupt)?;
        let result = meter.finish()?;
        let status = child.wait()?;
        let cut_short = !status.success() || interrupt.signal().is_some();
        // A run that broke off did other work than the rest, and would spoil their mean.
        if cut_short && !results.is_empty() {
            tracing::warn!(
                "run {} of {repeat} was cut short ({status}), and is left out",
                results.len() + 1
            );
        } else {
            results.push(result);
        }
        if cut_short || results.len() == repeat as usize {
            return Ok((
                results,
                Ending {
                    status: Some(status),
                    is_complete: !cut_short,
                },
            ));
        }
    }
}
