//! Samples running programs.

use std::time::{Duration, Instant, SystemTime};

use cpucache_pmu::{Error, Scope};
use cpucache_symbols::Programs;

use crate::collector::Collector;
use crate::source::{Settings, Source};

/// An event that is open on a process, a command, a cgroup or CPUs.
pub struct Session {
    source: Source,
    collector: Collector,
    is_command: bool,
    is_pinned: bool,
}

impl Session {
    /// Opens the event. A command's begins at its exec, and any other in [`Session::record`].
    pub fn open(settings: &Settings, scope: &Scope) -> Result<Self, Error> {
        let source = Source::open(settings, scope)?;
        let mut programs = Programs::live();
        if let Scope::Process(pid) | Scope::ProcessTree(pid) = *scope {
            programs.follow(pid);
        }
        Ok(Self {
            collector: Collector::new(programs, source.sampling.clone()),
            source,
            is_pinned: settings.pinned,
            is_command: matches!(scope, Scope::Command(_)),
        })
    }

    /// What was opened.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Samples until the time is up, all the threads have ended, or `interrupted` says so.
    pub fn record(
        mut self,
        duration: Duration,
        mut interrupted: impl FnMut() -> bool,
    ) -> Result<Collector, Error> {
        let (started, clock) = (SystemTime::now(), Instant::now());
        let mut collector = self.collector;
        let ended = self.source.run(duration, |recorder| {
            recorder.drain(|entry| collector.add(&entry.record))?;
            collector.finish_round();
            Ok::<_, Error>(!interrupted())
        })?;
        collector.flush();
        collector.set_time(started, clock.elapsed());
        let recorder = &self.source.recorder;
        let counted_share = if self.is_pinned {
            1.0
        } else {
            recorder.counted_share()
        };
        collector.set_coverage(recorder.lost(), counted_share);
        collector.whole_run = ended && self.is_command;
        Ok(collector)
    }
}
