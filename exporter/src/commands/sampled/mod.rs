//! Starts and ends the subject of a command that samples.

mod descendants;
mod perf_map;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cpucache_pmu::Scope;
use cpucache_sampler::run::watch_process;
use signal_hook::consts::SIGINT;

use self::descendants::Descendants;
use self::perf_map::TemporaryPerfMap;
use super::child::{self, HeldCommand};
use super::interrupt::Interrupt;
use super::subject::Subject;

/// What is being sampled. If that is a command, dropping this ends it and all that it started.
pub struct Sampled {
    pub scope: Scope,
    interrupt: Interrupt,
    held: Option<HeldCommand>,
    child: Option<Child>,
    _descendants: Option<Descendants>,
    /// Dropped after the processes that write it have ended.
    _perf_map: Option<TemporaryPerfMap>,
}

impl Sampled {
    /// A command waits before its exec. With `divert_output` it prints to standard error, and leaves standard output
    /// to a report that programs read.
    pub fn prepare(subject: &Subject, divert_output: bool) -> anyhow::Result<Self> {
        let words = match subject {
            Subject::Command(words) => words,
            Subject::Cgroup(folder) => return Self::attach(Scope::Cgroup(folder.clone())),
            Subject::Process(pid) => {
                watch_process(*pid)?;
                return Self::attach(Scope::ProcessTree(*pid));
            }
        };
        let interrupt = Interrupt::catch()?;
        let descendants = Descendants::adopt()?;
        let stdout = if divert_output {
            io::stderr().into()
        } else {
            Stdio::inherit()
        };
        let mut words = words.clone();
        let writes_perf_map = perf_map::request(&mut words);
        let held = child::hold_with_stdout(&words, stdout)?;
        // After the fork, so that the command keeps its own limit.
        cpucache_pmu::raise_descriptor_limit();
        Ok(Self {
            scope: Scope::Command(held.pid()),
            _perf_map: writes_perf_map
                .then(|| TemporaryPerfMap::create(held.pid()))
                .flatten(),
            interrupt,
            held: Some(held),
            child: None,
            _descendants: Some(descendants),
        })
    }

    /// For what is running already.
    pub fn attach(scope: Scope) -> anyhow::Result<Self> {
        cpucache_pmu::raise_descriptor_limit();
        Ok(Self {
            scope,
            interrupt: Interrupt::catch()?,
            held: None,
            child: None,
            _descendants: None,
            _perf_map: None,
        })
    }

    /// Lets a command run.
    pub fn release(&mut self) -> anyhow::Result<()> {
        self.child = self.held.take().map(child::release).transpose()?;
        Ok(())
    }

    pub fn is_interrupted(&mut self) -> bool {
        self.interrupt.signal().is_some()
    }

    /// Ends a command. Gives its status if it had failed by itself.
    pub fn end(mut self) -> Option<ExitStatus> {
        let status = descendants::status_if_ended(self.child.as_mut()?)?;
        (!status.success() && !self.is_interrupted()).then_some(status)
    }
}

/// Opens a `perf.data` file, or for `-` standard input.
pub fn open_recording(path: &Path) -> io::Result<File> {
    if path != "-" {
        return File::open(path);
    }
    // Ctrl-C reaches `perf record` too, which then ends the stream. Only a second one ends this.
    let pressed = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, pressed.clone())?;
    signal_hook::flag::register(SIGINT, pressed)?;
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}
