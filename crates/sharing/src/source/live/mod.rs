//! Samples running programs.

mod plan;

use std::time::{Duration, Instant};

use cpucache_pmu::machine::Machine;
use cpucache_pmu::sample::{Body, Recorder};
use cpucache_pmu::{Error, Scope};
use cpucache_symbols::Programs;

use self::plan::Plan;
use super::Source;
use super::collector::Collector;
use crate::conflict::Resolution;
use crate::report::Report;

/// How often the buffers are read. A process's files must be opened within two of these, before it can exit.
const ROUND: Duration = Duration::from_millis(25);

/// A source, and why it is the one.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The best that can be had.
    pub source: Source,
    /// Why there is no better, as a clause. Absent for a hardware source.
    pub reason: Option<String>,
}

/// The source that [`Session::open`] would use for one of this user's processes. It opens the events to find out.
pub fn best_source(machine: &Machine) -> Choice {
    open_hardware(machine, &Scope::ThisThread).map_or_else(
        |reason| Choice {
            source: Source::Timer,
            reason: Some(reason),
        },
        |(plan, _)| Choice {
            source: plan.source,
            reason: None,
        },
    )
}

fn open_hardware(machine: &Machine, scope: &Scope) -> Result<(Plan, Recorder), String> {
    let plan = Plan::hardware(machine)?;
    let open = |scope| {
        Recorder::open(&plan.triggers, scope, &plan.options)
            .map_err(|error| plan.explain_refusal(&error))
    };
    // An older IBS driver opens on a cgroup too, but gives no addresses. It is known by its refusing a thread.
    if plan.source == Source::Ibs && matches!(scope, Scope::Cgroup(_)) {
        open(&Scope::ThisThread)?;
    }
    let recorder = open(scope)?;
    Ok((plan, recorder))
}

/// The samples of a [`Session`] that has ended, whose code has yet to be named.
pub struct Capture {
    collector: Collector,
    source: Source,
    lost: u64,
}

impl Capture {
    /// Reads the debug information and the perf maps.
    pub fn report(self) -> Report {
        self.collector
            .finish(self.source, Resolution::Fine, self.lost)
    }
}

/// Events that are open on a process, a command or a cgroup.
pub struct Session {
    choice: Choice,
    recorder: Recorder,
    collector: Collector,
    starts_by_itself: bool,
}

impl Session {
    /// Opens the best source that the machine has and the kernel allows.
    pub fn open(machine: &Machine, scope: &Scope) -> Result<Self, Error> {
        match open_hardware(machine, scope) {
            Ok((plan, recorder)) => Ok(Self::new(machine, scope, plan, recorder, None)),
            Err(reason) => Self::timer(machine, scope, Some(reason)),
        }
    }

    /// Opens the timer, even if the machine has better.
    pub fn open_timer(machine: &Machine, scope: &Scope) -> Result<Self, Error> {
        Self::timer(machine, scope, None)
    }

    fn timer(machine: &Machine, scope: &Scope, reason: Option<String>) -> Result<Self, Error> {
        let plan = Plan::timer(machine);
        let recorder = Recorder::open(&plan.triggers, scope, &plan.options)?;
        Ok(Self::new(machine, scope, plan, recorder, reason))
    }

    fn new(
        machine: &Machine,
        scope: &Scope,
        plan: Plan,
        recorder: Recorder,
        reason: Option<String>,
    ) -> Self {
        let mut collector = Collector::new(Programs::live());
        for (index, trigger) in plan.triggers.iter().enumerate() {
            collector.name_event(index, &trigger.name);
        }
        collector.spe.tables = plan.spe_tables;
        // Read before any sample, since a clock cannot convert ticks from before its base.
        collector.spe.clock = recorder.clock();
        let analysis = &mut collector.analysis;
        analysis.set_line_size(machine.line_size() as u64);
        if let Scope::Process(pid) | Scope::ProcessTree(pid) = *scope {
            analysis.programs.follow(pid);
        }
        let starts_by_itself = matches!(scope, Scope::Command(_));
        Self {
            choice: Choice {
                source: plan.source,
                reason,
            },
            recorder,
            collector,
            starts_by_itself,
        }
    }

    /// The source that was opened.
    pub fn choice(&self) -> &Choice {
        &self.choice
    }

    /// Samples until the time is up, all the threads have ended, or `interrupted` says so.
    pub fn record(
        self,
        duration: Duration,
        interrupted: impl FnMut() -> bool,
    ) -> Result<Report, Error> {
        self.capture(duration, interrupted).map(Capture::report)
    }

    /// As [`record`](Self::record), but leaves the names for later. A JVM writes its perf map only as it exits.
    pub fn capture(
        mut self,
        duration: Duration,
        mut interrupted: impl FnMut() -> bool,
    ) -> Result<Capture, Error> {
        let began = Instant::now();
        if !self.starts_by_itself {
            self.recorder.start()?;
        }
        while let Some(left) = duration
            .checked_sub(began.elapsed())
            .filter(|_| !interrupted())
        {
            if !self.recorder.wait(left.min(ROUND))? {
                break;
            }
            if self.choice.source == Source::Spe {
                self.recorder.flush_aux()?;
            }
            self.drain()?;
        }
        self.recorder.stop()?;
        self.drain()?;
        self.collector.flush();
        Ok(Capture {
            collector: self.collector,
            source: self.choice.source,
            lost: self.recorder.lost(),
        })
    }

    fn drain(&mut self) -> Result<(), Error> {
        let collector = &mut self.collector;
        self.recorder.drain(|entry| match entry.record.body {
            Body::Aux(_) => {
                collector.add_spe(&entry.aux.concat(), entry.cpu, entry.record.origin.tid)
            }
            // Only IBS without its filter samples the kernel.
            Body::Sample(_) if entry.record.in_kernel() => {}
            _ => collector.add(&entry.record, entry.trigger),
        })?;
        collector.finish_round();
        Ok(())
    }
}
