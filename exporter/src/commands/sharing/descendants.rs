//! Ends a launched command together with all that it started.
//!
//! A process group would miss daemons, and would cut the command off from the terminal. So this process adopts the
//! orphans, and everything that the command started stays below it.

use std::collections::HashMap;
use std::io;
use std::process::{Child, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use procfs::process::{Process, StatFlags, all_processes};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};

/// How long processes get to obey each signal.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(10);

/// Ends every descendant when dropped.
pub struct Descendants(());

impl Descendants {
    pub fn adopt() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self(()))
    }
}

impl Drop for Descendants {
    fn drop(&mut self) {
        let began = Instant::now();
        signal_all(Signal::TERM);
        // One that has changed its user may be out of reach for good.
        while any_left() && began.elapsed() < 2 * GRACE {
            if began.elapsed() > GRACE {
                signal_all(Signal::KILL);
            }
            thread::sleep(POLL);
        }
    }
}

/// Sampling ends as a process starts to exit, a moment before it has a status.
pub fn status_if_ended(child: &mut Child) -> anyhow::Result<Option<ExitStatus>> {
    let stat = Process::new(child.id().cast_signed())?.stat()?;
    let is_ending = stat.flags & StatFlags::PF_EXITING.bits() != 0 && stat.num_threads <= 1;
    Ok(if is_ending { Some(child.wait()?) } else { None })
}

fn any_left() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            waited => return waited.is_ok(),
        }
    }
}

fn signal_all(signal: Signal) {
    let mut children = HashMap::<_, Vec<_>>::new();
    for stat in all_processes().into_iter().flatten().flatten().filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    let mut due = children.remove(&getpid().as_raw_pid()).unwrap_or_default();
    while let Some(pid) = due.pop() {
        due.extend(children.remove(&pid).into_iter().flatten());
        let _ = Pid::from_raw(pid).map(|pid| kill_process(pid, signal));
    }
}
