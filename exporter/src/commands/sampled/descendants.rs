//! Ends a launched command together with all that it started.
//!
//! A process group would miss daemons, and would cut the command off from the terminal. So this process adopts the
//! orphans, and everything that the command started stays below it.

use std::io;
use std::process::{Child, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use procfs::process::{Process, StatFlags};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};

/// How long processes get to obey each signal.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

/// When dropped, ends every descendant that was started since it was made.
pub struct Descendants {
    /// A shell leaves some, such as the `tee` in `> >(tee log)`.
    inherited: Vec<u32>,
}

impl Descendants {
    pub fn adopt() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self {
            inherited: descendants(&[]),
        })
    }

    fn signal(&self, signal: Signal) {
        for pid in descendants(&self.inherited)
            .into_iter()
            .filter_map(|pid| Pid::from_raw(pid.cast_signed()))
        {
            let _ = kill_process(pid, signal);
        }
    }

    fn are_gone(&self) -> bool {
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        descendants(&self.inherited).is_empty()
    }
}

impl Drop for Descendants {
    fn drop(&mut self) {
        self.signal(Signal::TERM);
        // One that has changed its user may be out of reach for good.
        within_grace(|| self.are_gone().then_some(())).or_else(|| {
            within_grace(|| {
                self.signal(Signal::KILL);
                self.are_gone().then_some(())
            })
        });
    }
}

/// Sampling ends as a process starts to exit, a moment before it has a status.
pub fn status_if_ended(child: &mut Child) -> Option<ExitStatus> {
    let stat = Process::new(child.id().cast_signed())
        .and_then(|process| process.stat())
        .ok()?;
    (stat.flags & StatFlags::PF_EXITING.bits() != 0)
        .then(|| within_grace(|| child.try_wait().ok()?))?
}

fn within_grace<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            None if began.elapsed() < GRACE => thread::sleep(POLL),
            outcome => return outcome,
        }
    }
}

/// All below this process, but for those in `spared` and below them.
fn descendants(spared: &[u32]) -> Vec<u32> {
    cpucache_pmu::descendants(std::process::id(), spared).unwrap_or_default()
}
