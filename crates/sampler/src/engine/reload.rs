//! Starts the engine, and changes its settings.
//!
//! What is slow or can block is prepared by a [`Reloader`] on the caller's thread: compiling the rules, reading the
//! host's files and command lines, opening counters and loading programs. The engine only swaps in the result.

use std::sync::Arc;
use std::time::Instant;

use cpucache_pmu::machine::Machine;

use super::Engine;
use super::collect::{Flushed, Scans};
use crate::counting::counters::Counters;
use crate::counting::{Accounting, Limits, Moment};
use crate::kernel::{Kernel, Notice, ProgramConfig, Sizes};
use crate::process::{CmdlineReader, NewRules, ProgramId, Tracker};
use crate::{Error, Health, Settings};

pub struct Reloader {
    machine: Arc<Machine>,
    /// The settings in force.
    settings: Settings,

    cmdlines: CmdlineReader,
}

/// Settings that are ready for [`Engine::reload`].
pub struct Reload {
    rules: NewRules,
    config: ProgramConfig,
    limits: Limits,
    trim_heap: bool,
    /// Whether the rules may need what earlier reports left out.
    needs_scan: bool,
    /// The number of counters and the maps' sizes are fixed when the programs are loaded.
    replacement: Option<Replacement>,
}

/// A kernel side that is counting and has reported every process, but whose counts are not used yet.
struct Replacement {
    kernel: Kernel,
    counters: Counters,
    scan: Vec<Notice>,
}

impl Reloader {
    /// Loads the programs, finds the running processes, and starts every count at zero.
    pub fn start(settings: Settings) -> Result<(Self, Engine), Error> {
        let mut rules = NewRules::new(&settings)?;
        Error::check_capabilities()?;
        let machine = Arc::new(Machine::detect());
        let (kernel, counters) = load(&machine, &settings, program_config(&rules, &settings))?;
        let now = Moment::now();
        let mut engine = Engine {
            machine: machine.clone(),
            kernel,
            counters,
            tracker: Tracker::new(&settings.host_root),
            accounting: Accounting::default(),
            started: now,
            collected: now.instant,
            trimmed: settings.trim_heap.then_some(now.instant),
            scans: Scans::new(now.instant),
            past_health: Health::default(),
            health: Health::default(),
        };
        engine.scan()?;
        let mut cmdlines = CmdlineReader::default();
        rules.read_cmdlines(engine.programs(), &mut cmdlines);
        engine.apply_rules(rules, Limits::of(&settings))?;
        engine.counters.install(&mut engine.kernel)?;
        engine.counters.explain();
        Flushed::new(&mut engine.kernel)?.discard(&mut engine.kernel)?;
        engine.started = Moment::now();
        Ok((
            Self {
                machine,
                settings,
                cmdlines,
            },
            engine,
        ))
    }

    /// Prepares new settings, and gives them to `apply`. Unusable ones change nothing.
    pub fn reload(
        &mut self,
        settings: Settings,
        programs: Vec<ProgramId>,
        apply: impl FnOnce(Reload) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut rules = NewRules::new(&settings)?;
        let has_other_rules = settings.rules != self.settings.rules;
        if has_other_rules {
            rules.read_cmdlines(programs, &mut self.cmdlines);
        }
        let config = program_config(&rules, &settings);
        let needs_other_programs = settings.counters != self.settings.counters
            || settings.exclude_cpus != self.settings.exclude_cpus
            || Sizes::new(settings.max_processes)? != Sizes::new(self.settings.max_processes)?;
        let replacement =
            needs_other_programs.then(|| Replacement::new(&self.machine, &settings, config));
        apply(Reload {
            rules,
            config,
            limits: Limits::of(&settings),
            trim_heap: settings.trim_heap,
            needs_scan: has_other_rules && (config.exe || config.cmdline || config.user),
            replacement: replacement.transpose()?,
        })?;
        self.settings = settings;

        Ok(())
    }
}

impl Replacement {
    fn new(machine: &Machine, settings: &Settings, config: ProgramConfig) -> Result<Self, Error> {
        let (mut kernel, counters) = load(machine, settings, config)?;
        counters.install(&mut kernel)?;
        let mut scan = Vec::new();
        kernel.scan(&mut |notice| scan.push(notice))?;
        Ok(Self {
            kernel,
            counters,
            scan,
        })
    }
}

impl Engine {
    pub fn programs(&self) -> Vec<ProgramId> {
        self.tracker.programs()
    }

    pub fn reload(&mut self, reload: Reload) -> Result<(), Error> {
        match reload.replacement {
            Some(replacement) => self.replace_kernel(replacement)?,
            None => {
                self.collect()?;
                self.kernel.configure(reload.config)?;
                if reload.needs_scan {
                    self.scan()?;
                }
            }
        }
        self.trimmed = reload.trim_heap.then(Instant::now);
        self.apply_rules(reload.rules, reload.limits)?;
        // A process that is running learns of its new owner at a flush.
        self.collect()?;
        self.trim_heap();
        Ok(())
    }

    fn apply_rules(&mut self, rules: NewRules, limits: Limits) -> Result<(), Error> {
        let now = Moment::now();
        self.accounting.limits = limits;
        self.tracker.apply(rules, now.instant);
        self.announce(now);
        self.accounting.drop_removed_targets(now);
        self.redirect()
    }

    fn replace_kernel(&mut self, mut new: Replacement) -> Result<(), Error> {
        // Back to back, so that one takes over where the other ends.
        let (first, last) = (
            Flushed::new(&mut new.kernel)?,
            Flushed::new(&mut self.kernel)?,
        );
        let last = last.drain(&mut self.kernel);
        self.account_for(last)?;
        first.discard(&mut new.kernel)?;
        self.take_over(new)
    }

    /// The old kernel side's last ledger has been posted.
    fn take_over(
        &mut self,
        Replacement {
            kernel,
            counters,
            scan,
        }: Replacement,
    ) -> Result<(), Error> {
        let old_columns = self.counters.columns();
        let origin = |new: &crate::Column| {
            old_columns
                .iter()
                .position(|old| old.measure == new.measure)
        };
        let origins: Vec<_> = counters.columns().iter().map(origin).collect();
        self.accounting.restart(&origins);
        self.kernel = kernel;
        self.past_health = self.health;

        // A process that exited during the reload has left the tracker. The scan brings it back and matches it,
        // before its exit arrives from the new ring.
        let now = Moment::now();
        self.tracker.begin_scan();
        scan.into_iter()
            .for_each(|notice| self.tracker.receive(notice, now.instant));
        self.tracker.end_scan(true, now.instant);
        self.read_notices(now);

        let earlier = std::mem::replace(&mut self.counters, counters);
        self.counters.succeed(earlier);
        self.counters.install(&mut self.kernel)
    }
}

fn load(
    machine: &Machine,
    settings: &Settings,
    config: ProgramConfig,
) -> Result<(Kernel, Counters), Error> {
    let counters = Counters::open(machine, settings)?;
    let (shape, sizes) = (counters.shape(), Sizes::new(settings.max_processes)?);
    let kernel = Kernel::load(machine, &shape, sizes, &settings.exclude_cpus, config)?;
    Ok((kernel, counters))
}

fn program_config(rules: &NewRules, settings: &Settings) -> ProgramConfig {
    ProgramConfig {
        exe: rules.needs_exe(),
        cmdline: rules.needs_cmdline(),
        user: rules.needs_user(),
        threads: settings.rules.iter().any(|rule| rule.per_thread),
        overhead_budget: settings.overhead_budget,
    }
}
