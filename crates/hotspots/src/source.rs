//! Chooses the event to sample, and opens it.

use std::time::{Duration, Instant};

use cpucache_pmu::event::{self, Class};
use cpucache_pmu::machine::Machine;
use cpucache_pmu::sample::{Fields, Options, Rate, Recorder, Trigger};
use cpucache_pmu::{Error, Scope};

use crate::collector::Sampling;
use crate::profile::{Metric, Precision, Unit};

/// Gives the exact instruction. From Sapphire Rapids on, 3 needs the first counter, which cannot sample loads.
const PRECISE_IP: u8 = 2;
/// The most that the kernel lets any user lock for each CPU, by default.
const RING_BYTES: usize = 512 << 10;
/// How often the rings are read. A process's files can be opened only while it lives.
const ROUND: Duration = Duration::from_millis(25);

/// What to sample, and how often.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Any [name](cpucache_pmu::event). Without one it is `llc_miss`, or the timer where that cannot be sampled.
    pub event: Option<String>,
    /// Whether to use the timer even where there is a PMU.
    pub timer: bool,
    /// The timer's period is in nanoseconds.
    pub rate: Rate,
    /// How much of the stack each sample copies, which limits the depth of call stacks.
    pub stack_bytes: u16,
    /// Whether a hardware event takes its counter ahead of other programs'. If not, it may take turns with theirs,
    /// and its counts are scaled up.
    pub pinned: bool,
}

impl Settings {
    /// What is sampled if no event is named.
    pub const DEFAULT_EVENT: &str = "llc_miss";
    /// Samples in a second of CPU time. It is prime, so as not to keep step with the program or the scheduler.
    pub const FREQUENCY: u64 = 349;
    /// The default of [`Settings::stack_bytes`].
    pub const STACK_BYTES: u16 = 8192;

    fn timer(&self) -> (Trigger, Options) {
        let period = match self.rate {
            Rate::Period(nanoseconds) => nanoseconds,
            Rate::Frequency(hertz) => 1_000_000_000 / hertz.max(1),
        };
        cpucache_recording::timer(period, self.stack_bytes / 8 * 8)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            event: None,
            timer: false,
            rate: Rate::Frequency(Self::FREQUENCY),
            stack_bytes: Self::STACK_BYTES,
            pinned: true,
        }
    }
}

/// An opened event.
#[derive(Debug)]
pub struct Source {
    /// Holds the samples, with the mappings, names, forks and exits that explain them.
    pub recorder: Recorder,
    /// What the samples mean.
    pub sampling: Sampling,
    /// Why the timer stands in for `llc_miss`, if it does.
    pub fallback_reason: Option<String>,
    starts_by_itself: bool,
}

impl Source {
    /// Opens the event, stopped.
    pub fn open(settings: &Settings, scope: &Scope) -> Result<Self, Error> {
        if settings.timer {
            return Self::timer(settings, scope);
        }
        if let Some(name) = &settings.event {
            return Self::event(name, settings, scope);
        }
        Self::event(Settings::DEFAULT_EVENT, settings, scope).or_else(|error| {
            Ok(Self {
                fallback_reason: Some(error.to_string()),
                ..Self::timer(settings, scope)?
            })
        })
    }

    /// Samples until the time is up, all the threads have ended or `drain` returns false. Calls `drain` whenever the
    /// rings are due to be read, and once after the end. Returns whether all the threads ended.
    pub fn run<E: From<Error>>(
        &mut self,
        duration: Duration,
        mut drain: impl FnMut(&mut Recorder) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let began = Instant::now();
        if !self.starts_by_itself {
            self.recorder.start()?;
        }
        let mut is_alive = true;
        while let Some(left) = duration.checked_sub(began.elapsed()) {
            is_alive = self.recorder.wait(left.min(ROUND))?;
            if !is_alive || !drain(&mut self.recorder)? {
                break;
            }
        }
        self.recorder.stop()?;
        drain(&mut self.recorder)?;
        Ok(!is_alive)
    }

    fn timer(settings: &Settings, scope: &Scope) -> Result<Self, Error> {
        let (trigger, options) = settings.timer();
        let (Rate::Period(period) | Rate::Frequency(period)) = trigger.rate;
        Self::new(&[trigger], options, Sampling::timer(period), scope)
    }

    fn event(name: &str, settings: &Settings, scope: &Scope) -> Result<Self, Error> {
        let mut triggers = Trigger::named(name, settings.rate)?;
        let machine = Machine::detect();
        let event = event::resolve(&machine, name, false)
            .ok()
            .and_then(Result::ok)
            .expect("it has just been resolved");
        let is_hardware = event.class() == Class::Hardware;

        let (_, mut options) = settings.timer();
        let period = match settings.rate {
            Rate::Period(period) => period,
            // Only here: a software event with a fixed period and this field fires at every occurrence.
            Rate::Frequency(_) => {
                options.fields |= Fields::PERIOD;
                1
            }
        };
        let sampling = Sampling {
            metric: Metric {
                event: name.trim().to_owned(),
                unit: match event.scale {
                    _ if triggers[0].code.is_clock() => Unit::Nanoseconds,
                    1 => Unit::Events,
                    _ => Unit::Bytes,
                },
            },
            precision: if is_hardware {
                Precision::MaySkid
            } else {
                Precision::Exact
            },
            period,
            scale: event.scale,
        };
        for trigger in &mut triggers {
            trigger.pinned = is_hardware && settings.pinned;
        }
        if is_hardware {
            let precise = |trigger: &Trigger| Trigger {
                precise_ip: PRECISE_IP,
                ..trigger.clone()
            };
            let precise: Vec<_> = triggers.iter().map(precise).collect();
            // The kernel refuses if this CPU or event has no precise sampling. Each sample says if it was exact.
            if let Ok(source) = Self::new(&precise, options.clone(), sampling.clone(), scope) {
                return Ok(source);
            }
        }
        Self::new(&triggers, options, sampling, scope)
    }

    fn new(
        triggers: &[Trigger],
        options: Options,
        sampling: Sampling,
        scope: &Scope,
    ) -> Result<Self, Error> {
        let open = |ring_bytes| {
            let options = Options {
                ring_bytes,
                ..options.clone()
            };
            Recorder::open(triggers, scope, &options)
        };
        let recorder = match open(RING_BYTES.max(64 * usize::from(options.user_stack_bytes))) {
            // The user's other rings may have taken most of what may be locked.
            Err(Error::System { .. }) => open(RING_BYTES / 4),
            opened => opened,
        }?;
        Ok(Self {
            recorder,
            sampling,
            fallback_reason: None,
            starts_by_itself: matches!(scope, Scope::Command(_)),
        })
    }
}
