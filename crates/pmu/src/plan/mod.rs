//! Which counters to open for a request, and when each is on.
//!
//! ```
//! use cpucache_pmu::machine::Machine;
//! use cpucache_pmu::plan::{Plan, Request};
//!
//! let plan = Plan::new(&Machine::detect(), &Request::default())?;
//! for planned in plan.measures() {
//!     println!("{}: {:?}", planned.measure, planned.slot);
//! }
//! # Ok::<(), cpucache_pmu::plan::Error>(())
//! ```

mod budget;
mod cpu_counters;
mod one_cpu;
mod ratios;
mod scaling;
mod schedule;
#[cfg(test)]
mod tests;
mod trial;
mod zeros;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use budget::Budget;
pub use cpu_counters::CpuCounters;
pub use one_cpu::SlotMasks;
use schedule::Priority;
pub(crate) use schedule::{Schedule, WhenFull, random_turn};
pub(crate) use trial::Fit;
pub(crate) use zeros::Zero;

use crate::event::{self, Class, Encoding, Event, NameError, Rate};
use crate::machine::Machine;
use crate::{BuiltIn, Kind, Level, Measure, Reason, Unavailable};

/// The most distinct counters in a plan.
pub const MAX_SLOTS: usize = 32;
/// The most further events in a request, counting those that this machine lacks.
const MAX_EVENTS: usize = 256;

/// What to count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The built-in counters to use: by default, all.
    pub built_ins: BTreeSet<BuiltIn>,
    /// Further events, by name.
    pub events: Vec<String>,
    /// Events that replace the catalogue's choice for a cache level.
    pub cache_events: BTreeMap<(Level, Kind), String>,
    /// Whether hardware events also count while the kernel runs.
    pub include_kernel: bool,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            built_ins: BuiltIn::ALL.into(),
            events: Vec::new(),
            cache_events: BTreeMap::new(),
            include_kernel: false,
        }
    }
}

impl Request {
    /// The built-in measures, then the further events.
    pub fn measures(&self) -> impl Iterator<Item = Measure> {
        let built_in = self.built_ins.iter().flat_map(|it| it.measures());
        let further = self.events.iter().map(|name| event::label(name).to_owned());
        built_in.chain(further.map(Measure::Event))
    }

    fn event_name(&self, measure: &Measure) -> String {
        match measure {
            Measure::Reads(level, kind) => self.cache_events.get(&(*level, *kind)).cloned(),
            Measure::Event(label) => self.named(label).next().cloned(),
            _ => None,
        }
        .unwrap_or_else(|| measure.to_string())
    }

    fn named(&self, label: &str) -> impl Iterator<Item = &String> {
        let events = self.events.iter();
        events.filter(move |name| event::label(name) == label)
    }

    fn check(&self) -> Result<(), Error> {
        if self.events.len() > MAX_EVENTS {
            return Err(Error::TooMany);
        }
        for name in &self.events {
            let label = event::label(name);
            if self.named(label).any(|other| other != name) {
                return Err(Error::SameName(label.to_owned()));
            }
        }
        Ok(())
    }
}

/// Why there is no plan, or its counters cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An event's name is bad.
    #[error(transparent)]
    Name(#[from] NameError),
    /// There are too many events.
    #[error(
        "too many events: at most {MAX_SLOTS} distinct counters, built-in ones included, and {MAX_EVENTS} names"
    )]
    TooMany,
    /// Two events have one `name=`.
    #[error("two different events are both called `{}`. Give each its own `name=`.", .0.escape_debug())]
    SameName(String),
    /// The kernel's list of CPUs is unreadable.
    #[error(transparent)]
    Cpus(#[from] io::Error),
    /// No CPU is left to count on.
    #[error("`exclude_cpus` lists every online CPU, which leaves nothing to count")]
    NoCpus,
    /// A counter that is needed did not open.
    #[error("cannot open the counter `{event}` on CPU {cpu}: {cause}\n  {}", advice.replace('\n', "\n  "))]
    Open {
        /// The event's name.
        event: String,
        /// The CPU.
        cpu: u32,
        /// What the kernel answered.
        cause: io::Error,
        /// What to do about it.
        advice: String,
    },
}

/// A measure, and the counter behind it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Planned {
    /// What is counted.
    pub measure: Measure,
    /// The name of the event; empty if this machine has none.
    pub event: String,
    /// What to multiply the counter's count by: the size of a cache line for `llc_fill`, and otherwise 1.
    pub scale: u64,
    /// The counter's index among the slots, or why there is none.
    pub slot: Result<usize, Unavailable>,
    /// The slot of a second counter, whose count is added.
    pub addend: Option<usize>,
}

impl Planned {
    /// The slots whose counts add up to the measure. The one that is likelier to take turns comes first.
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.addend
            .into_iter()
            .chain(self.slot.as_ref().ok().copied())
    }
}

/// One distinct counter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The name of the event.
    pub event: String,
    /// Whether it takes one of the PMU's counters.
    pub is_hardware: bool,
    /// Whether it stands still in the idle task and in kernel threads.
    pub stands_still_in_idle: bool,
    /// Whether it advances while kernel code reads it.
    pub counts_in_kernel_hook: bool,
    priority: Priority,
    resolved: Event,
}

impl Slot {
    fn new(event: Event) -> Self {
        let (class, user_only) = (event.class(), event.encodings[0].1.exclude_kernel);
        let is_hardware = class == Class::Hardware;
        Self {
            event: event.name.clone(),
            is_hardware,
            stands_still_in_idle: is_hardware && user_only || class == Class::PageFault,
            counts_in_kernel_hook: is_hardware && !user_only || class == Class::Clock,
            priority: Priority::Ordinary,
            resolved: event,
        }
    }

    pub(crate) fn encoding(&self, pmu: Option<usize>) -> Option<Encoding> {
        self.resolved.encoding(pmu)
    }

    pub(crate) fn class(&self) -> Class {
        self.resolved.class()
    }
}

/// The counters for a request. Making one opens nothing and takes no privilege.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    measures: Vec<Planned>,
    slots: Vec<Slot>,
}

/// A measure, the name of its event, and the event.
type Resolved = (Measure, String, Result<Event, Unavailable>);

impl Plan {
    /// Plans all of [`Request::measures`].
    pub fn new(machine: &Machine, request: &Request) -> Result<Self, Error> {
        Self::of(machine, request, request.measures())
    }

    /// Plans only the given measures. A repeated one is planned once.
    pub fn of(
        machine: &Machine,
        request: &Request,
        measures: impl IntoIterator<Item = Measure>,
    ) -> Result<Self, Error> {
        Self::with_trial(machine, request, measures, |_| Ok(None))
    }

    /// Plans the measures whose events `trial` finds nothing against.
    pub(crate) fn with_trial(
        machine: &Machine,
        request: &Request,
        measures: impl IntoIterator<Item = Measure>,
        trial: impl Fn(&Event) -> Result<Option<Unavailable>, Error>,
    ) -> Result<Self, Error> {
        request.check()?;
        let mut resolved: Vec<Resolved> = Vec::new();
        for measure in measures {
            if resolved.len() > MAX_EVENTS + MAX_SLOTS {
                return Err(Error::TooMany);
            }
            if resolved.iter().any(|(earlier, ..)| *earlier == measure) {
                continue;
            }
            let (name, event) = match event::resolve(
                machine,
                &request.event_name(&measure),
                request.include_kernel,
            )? {
                Ok(event) => (
                    Vec::from_iter(event.parts().map(|part| &*part.name)).join(" + "),
                    trial(&event)?.map_or(Ok(event), Err),
                ),
                Err(unavailable) => (String::new(), Err(unavailable)),
            };
            resolved.push((measure, name, event));
        }

        Self::with_slots(resolved.clone()).or_else(|_| {
            // The user's own events go ahead of these two.
            for (measure, _, event) in &mut resolved {
                if matches!(measure, Measure::LlcFill | Measure::MemoryStall) && event.is_ok() {
                    *event = Err(Unavailable {
                        reason: Reason::NeverScheduled,
                        advice: format!(
                            "At most {MAX_SLOTS} counters can be open. Ask for fewer `events`."
                        ),
                    });
                }
            }
            Self::with_slots(resolved)
        })
    }

    fn with_slots(resolved: Vec<Resolved>) -> Result<Self, Error> {
        let mut plan = Self::default();
        for (measure, name, event) in resolved {
            let scale = event.as_ref().map_or(1, |event| event.scale);
            let addend = event.as_ref().ok().and_then(|event| event.parts().nth(1));
            let addend = addend.map(|event| plan.slot_for(&measure, event.clone()));
            let slot = event.map(|event| plan.slot_for(&measure, event));
            plan.measures.push(Planned {
                measure,
                event: name,
                scale,
                addend,
                slot,
            });
        }
        if plan.slots.len() > MAX_SLOTS {
            return Err(Error::TooMany);
        }
        Ok(plan)
    }

    /// Each measure, in the order asked for.
    pub fn measures(&self) -> &[Planned] {
        &self.measures
    }

    /// The distinct counters.
    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// Whether the catalogue has room for every counter at once, if nobody else uses the PMU.
    pub fn fits(&self, machine: &Machine) -> bool {
        let events = || self.slots.iter().map(|slot| &slot.resolved);
        Budget::of_each_pmu(machine)
            .iter()
            .all(|budget| budget.fits(events()))
    }

    /// The slots that take no hardware counter.
    pub(crate) fn software_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(|&slot| !self.slots[slot].is_hardware)
    }

    /// Each core PMU's schedule, going by the catalogue alone.
    fn expected_schedules(&self, machine: &Machine) -> Vec<Schedule> {
        let schedule = |budget: Budget| {
            self.schedule(budget.pmu, WhenFull::LeaveOutTheRest, |slots| {
                budget.fits(slots.iter().map(|&slot| &self.slots[slot].resolved))
            })
        };
        Budget::of_each_pmu(machine)
            .into_iter()
            .map(schedule)
            .collect()
    }

    /// The slot for a measure's event. Measures with the same event share one.
    fn slot_for(&mut self, measure: &Measure, event: Event) -> usize {
        let mut rate = event.rate;
        if matches!(measure, Measure::Reads(..)) {
            rate = rate.max(Rate::Occasional);
        }
        let earlier = self
            .slots
            .iter()
            .position(|slot| slot.resolved.encodings == event.encodings);
        let index = earlier.unwrap_or_else(|| {
            self.slots.push(Slot::new(event));
            self.slots.len() - 1
        });
        let slot = &mut self.slots[index];
        slot.resolved.rate = slot.resolved.rate.max(rate);
        slot.priority = slot.priority.min(Priority::of(measure));
        index
    }
}
