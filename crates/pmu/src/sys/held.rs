//! A command that waits before its exec, so that events can attach to it first.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::panic::resume_unwind;
use std::process::{self, Child, Command};
use std::thread::{self, JoinHandle};

/// A process that has been forked for a command and has not yet run it. Dropping it ends the process.
///
/// ```
/// use std::process::Command;
///
/// let held = cpucache_pmu::Held::spawn(Command::new("true"))?;
/// let pid = held.pid(); // attach counters here
/// let mut child = held.release()?;
/// assert_eq!(child.id(), pid);
/// assert!(child.wait()?.success());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Held {
    pid: u32,
    gate: UnixStream,
    /// `Command::spawn` returns only after the exec, so it waits on a thread of its own.
    spawner: Option<JoinHandle<io::Result<Child>>>,
}

impl Held {
    /// Forks a process for `command`.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (gate, mut child_end) = UnixStream::pair()?;
        let parent_end = gate.as_raw_fd();
        let wait_at_gate = move || {
            // SAFETY: this is the forked copy of the descriptor, which nothing here will use or drop. Left open, it
            // would hide the parent's death.
            unsafe { libc::close(parent_end) };
            child_end.write_all(&process::id().to_ne_bytes())?;
            child_end.read_exact(&mut [0])
        };
        // SAFETY: the closure makes only async-signal-safe calls, and allocates nothing.
        unsafe { command.pre_exec(wait_at_gate) };
        let spawner = thread::Builder::new().spawn(move || command.spawn())?;
        let mut held = Self {
            pid: 0,
            gate,
            spawner: Some(spawner),
        };
        let mut pid = [0; 4];
        if let Err(silence) = held.gate.read_exact(&mut pid) {
            return Err(held.join().err().unwrap_or(silence));
        }
        held.pid = u32::from_ne_bytes(pid);
        Ok(held)
    }

    /// The process's id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Lets the command run. A program that is missing or not executable is reported here.
    pub fn release(mut self) -> io::Result<Child> {
        // If the process was killed meanwhile, the caller learns that from its exit status.
        let _ = self.gate.write_all(&[1]);
        self.join()
    }

    fn join(&mut self) -> io::Result<Child> {
        let _ = self.gate.shutdown(Shutdown::Write);
        self.spawner
            .take()
            .expect("joined once")
            .join()
            .unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.spawner.is_some()
            && let Ok(mut killed) = self.join()
        {
            let _ = killed.wait();
        }
    }
}
