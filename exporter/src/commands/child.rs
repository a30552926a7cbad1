//! Runs the user's command under measurement, with a shell's exit statuses.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Context;
use cpucache_pmu::Held;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

use super::interrupt::Interrupt;

/// The command could not be run.
#[derive(Debug, thiserror::Error)]
#[error("cannot run `{program}`: {cause}")]
pub struct StartError {
    program: String,
    cause: io::Error,
}

impl StartError {
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.cause.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        })
    }
}

/// A command that waits before its exec.
pub struct HeldCommand {
    held: Held,
    program: String,
}

impl HeldCommand {
    pub fn pid(&self) -> u32 {
        self.held.pid()
    }
}

/// Forks a process for a program and its arguments.
pub fn hold(words: &[OsString]) -> anyhow::Result<HeldCommand> {
    hold_with_stdout(words, Stdio::inherit())
}

/// Likewise, with another standard output than ours.
pub fn hold_with_stdout(words: &[OsString], stdout: Stdio) -> anyhow::Result<HeldCommand> {
    let (program, arguments) = words.split_first().context("there is no command to run")?;
    let mut command = Command::new(program);
    command.args(arguments).stdout(stdout);
    let program = program.to_string_lossy().into_owned();
    match Held::spawn(command) {
        Ok(held) => Ok(HeldCommand { held, program }),
        Err(cause) => Err(StartError { program, cause }.into()),
    }
}

/// Lets the command run.
pub fn release(HeldCommand { held, program }: HeldCommand) -> Result<Child, StartError> {
    held.release()
        .map_err(|cause| StartError { program, cause })
}

/// Waits for the command's end, and passes on the signals that it would otherwise miss. It stays in `/proc` until
/// the caller reaps it.
pub fn wait_unreaped(child: &Child, interrupt: &mut Interrupt) -> anyhow::Result<()> {
    let pid = Pid::from_child(child);
    let ended =
        pidfd_open(pid, PidfdFlags::empty()).context("cannot watch the command for its end")?;
    while !interrupt.wait(Some(ended.as_fd()), Duration::MAX)? {
        for signal in interrupt
            .take()
            .filter(|it| !it.by_terminal)
            .filter_map(|it| Signal::from_named_raw(it.signal))
        {
            // A command that has changed its user is out of reach, as it would be for the sender.
            let _ = kill_process(pid, signal);
        }
    }
    Ok(())
}

/// The command's own status, or 128 plus the signal that ended it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(
        status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
    )
}
