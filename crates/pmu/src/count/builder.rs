//! Chooses what to count, and for whom.

use std::time::Duration;

use cpucache_text::same_word;

use super::formula::Metric;
use super::open::Opener;
use super::turns::Turns;
use super::{Counter, Counters, Counts};
use crate::machine::Machine;
use crate::plan::{self, Fit, Plan, Planned, Request, WhenFull, Zero};
use crate::{Error, Measure, RawCount, Scope, event};

/// Chooses what to count, and for whom.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    /// Each counter's name and meaning.
    wanted: Vec<(String, Measure)>,
    /// The events that have a `name=`, in full.
    labelled: Vec<String>,
    /// Events that others will open beside these.
    reserved: Vec<String>,
    metrics: Vec<Metric>,
    request: Request,
    scope: Scope,
}

impl Builder {
    /// Adds an event by any [name](crate::event). A repeated one is counted once.
    pub fn event(mut self, name: &str) -> Self {
        if event::label(name) != name {
            self.labelled.push(name.to_owned());
        }
        let measure = measure_named(name);
        let name = if matches!(measure, Measure::PageFaults) {
            name.trim().to_owned()
        } else {
            measure.to_string()
        };
        if !self.wanted.iter().any(|(known, _)| same_word(known, &name)) {
            self.wanted.push((name, measure));
        }
        self
    }

    /// Adds several events.
    pub fn events(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        names
            .into_iter()
            .fold(self, |builder, name| builder.event(name.as_ref()))
    }

    /// Adds the accesses and misses of each cache level (`l1_access` to `llc_miss`), `llc_fill`, `memory_stall`,
    /// `cycles`, `instructions` and the metric `instructions_per_cycle`.
    pub fn hierarchy(self) -> Self {
        let request = Request::default();
        let hardware = request
            .measures()
            .filter(|measure| *measure != Measure::PageFaults);
        self.events(hardware.map(|measure| measure.to_string()))
            .metric(Metric::instructions_per_cycle())
    }

    /// Adds a metric and the events that it needs. It replaces an earlier metric of the same name.
    pub fn metric(mut self, metric: Metric) -> Self {
        self = self.events(metric.events());
        self.metrics
            .retain(|earlier| !same_word(earlier.name(), metric.name()));
        self.metrics.push(metric);
        self
    }

    /// Takes a request's further events, its choice of cache events and whether to count the kernel.
    pub fn request(self, request: Request) -> Self {
        Self {
            request: request.clone(),
            ..self
        }
        .events(request.events)
    }

    /// Lets hardware events count in the kernel too, which needs CAP_PERFMON or `kernel.perf_event_paranoid` below 2.
    pub fn include_kernel(mut self) -> Self {
        self.request.include_kernel = true;
        self
    }

    /// Keeps a place on the PMU for an event that the caller will sample in the same scope.
    pub fn leave_room_for(mut self, event: &str) -> Self {
        self.reserved.push(event.to_owned());
        self
    }

    /// Counts for other threads, a process, or CPUs. The counts are sums over the whole scope.
    pub fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// Opens the counters, stopped. A name that no machine knows is an error; an event that this one lacks is not.
    pub fn open(self) -> Result<Counters, Error> {
        let machine = Machine::detect();
        let request = Request {
            events: self.labelled,
            ..self.request
        };
        let plan = Plan::of(
            &machine,
            &request,
            self.wanted.iter().map(|(_, measure)| measure.clone()),
        )?;
        let mut reserved = Vec::new();
        for name in &self.reserved {
            let event = event::resolve(&machine, name, false).map_err(plan::Error::from)?;
            reserved.extend(event.iter().flat_map(|event| event.parts().cloned()));
        }
        let fit = Fit::find(&machine, &plan, WhenFull::AllTakeTurns, &reserved);
        let zeros = Zero::of_each(plan.slots(), &fit.self_tests);
        let opened = Opener::new(&machine, &plan, &fit.schedules, &self.scope).open()?;
        let counter = |((name, _), planned): ((String, _), &Planned)| {
            let Planned {
                measure,
                event,
                scale,
                addend,
                ..
            } = planned;
            let described = event::describe(&name);
            let refusal = planned
                .slots()
                .find_map(|slot| opened.refused[slot].clone());
            let slot = refusal.map_or(planned.slot.clone(), Err);
            let left_kernel_out = slot
                .as_ref()
                .is_ok_and(|&slot| opened.left_kernel_out[slot]);
            Counter {
                measure: measure.clone(),
                event: if left_kernel_out {
                    format!("{event}:u")
                } else {
                    event.clone()
                },
                unit: described.map_or("events", |described| described.unit),
                description: described.map_or("", |described| &described.about),
                left_kernel_out,
                scale: *scale,
                addend: *addend,
                zero: slot.as_ref().map_or(Zero::True, |&slot| zeros[slot]),
                slot: slot.as_ref().ok().copied(),
                unavailable: slot.err(),
                name,
            }
        };
        let counters = self
            .wanted
            .into_iter()
            .zip(plan.measures())
            .map(counter)
            .collect();
        let turns = (!opened.rotations.is_empty()).then(|| Turns::spawn(opened.rotations));
        Ok(Counters {
            groups: opened.groups,
            turns: turns
                .transpose()
                .map_err(|e| Error::system("start a thread for the counters' turns", e))?,
            begins_at_exec: matches!(self.scope, Scope::Command(_)),
            running_since: None,
            elapsed: Duration::ZERO,
            baseline: vec![RawCount::default(); plan.slots().len()],
            counts: Counts::new(counters, self.metrics, plan.slots().len()),
        })
    }
}

/// The built-in measure with this name, or else a further event.
pub fn measure_named(name: &str) -> Measure {
    let name = name.trim();
    let built_in = Request::default()
        .measures()
        .find(|measure| same_word(&measure.to_string(), name));
    built_in.unwrap_or_else(|| Measure::Event(event::label(name).to_owned()))
}

/// The events with portable names that the calling thread can count on this machine.
///
/// ```
/// for counter in cpucache_pmu::count::supported() {
///     println!("{} ({}): {}", counter.name, counter.unit, counter.description);
/// }
/// ```
pub fn supported() -> Vec<Counter> {
    let try_out = |name| {
        Counters::builder()
            .event(name)
            .open()
            .ok()?
            .enabled()
            .next()
            .cloned()
    };
    event::descriptions()
        .iter()
        .filter_map(|described| try_out(&described.name))
        .collect()
}
