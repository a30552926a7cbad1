//! Opens the counters as `serve` would, and gives them work until each has shown whether it counts.

use std::io;
use std::time::{Duration, Instant};

use cpucache_pmu::machine::Machine;
use cpucache_pmu::plan::{CpuCounters, Error, Plan, Planned};
use cpucache_pmu::{RawCount, Reason, Unavailable};
use cpucache_sampler::Settings;
use serde::Serialize;

use super::chase::Chase;

/// Time for a group to be split three times over.
const PATIENCE: Duration = Duration::from_secs(4);
/// Time for groups that take turns to show it.
const LEAST: Duration = Duration::from_millis(100);

#[derive(Serialize)]
pub struct CounterState {
    pub counter: String,
    pub event: Option<String>,
    /// `counting`, `unproven`, or the reason that it is unavailable.
    pub state: &'static str,
    /// The share of the time for which a hardware counter ran.
    pub counted_share: Option<f64>,
    #[serde(skip)]
    pub advice: Option<String>,
}

impl CounterState {
    fn new(
        Planned {
            measure,
            event,
            slot,
            ..
        }: Planned,
    ) -> Self {
        let (reason, advice) = slot
            .err()
            .map(|why| (why.reason.as_str(), why.advice))
            .unzip();
        let event = Some(event).filter(|event| !event.is_empty());
        Self {
            counter: measure.to_string(),
            event,
            state: reason.unwrap_or("counting"),
            counted_share: None,
            advice,
        }
    }

    pub fn takes_turns(&self) -> Option<bool> {
        self.counted_share.map(|share| share < 0.99)
    }
}

pub fn examine(machine: &Machine, settings: &Settings) -> anyhow::Result<Vec<CounterState>> {
    let mut counters = match CpuCounters::open(machine, &settings.counters, &settings.exclude_cpus)
    {
        Err(Error::Open { cause, advice, .. }) => {
            let is_denied = cause.kind() == io::ErrorKind::PermissionDenied;
            let reason = if is_denied {
                Reason::NoPermission
            } else {
                Reason::NoSuchEvent
            };
            let refusal = Unavailable { reason, advice };
            let refused = |planned: &Planned| {
                CounterState::new(Planned {
                    slot: planned.slot.clone().and(Err(refusal.clone())),
                    ..planned.clone()
                })
            };
            return Ok(Plan::new(machine, &settings.counters)?
                .measures()
                .iter()
                .map(refused)
                .collect());
        }
        opened => opened?,
    };
    let readings = exercise(machine, &mut counters)?;
    let state = |planned: Planned| {
        let slot = planned.slot.clone().ok();
        let mut state = CounterState::new(planned);
        if let Some(slot) = slot.filter(|&slot| counters.slots()[slot].is_hardware) {
            let RawCount {
                enabled, running, ..
            } = readings[slot];
            state.counted_share = (enabled > 0).then(|| running as f64 / enabled as f64);
            if !counters.is_proven(slot) {
                state.state = "unproven";
            }
        }
        state
    };
    Ok(counters.measures().into_iter().map(state).collect())
}

fn exercise(machine: &Machine, counters: &mut CpuCounters) -> io::Result<Vec<RawCount>> {
    if !counters.slots().iter().any(|slot| slot.is_hardware) {
        return counters.read();
    }
    let started = Instant::now();
    // Fresh pages come from memory, so even the last level misses.
    let chase = Chase::new(16 << 20, machine.line_size());
    loop {
        chase.run(100_000);
        counters.maintain();
        let readings = counters.read()?;
        counters.judge(
            &readings
                .iter()
                .map(|reading| reading.count)
                .collect::<Vec<_>>(),
        );
        let is_open_question = |planned: &Planned| {
            planned
                .slot
                .as_ref()
                .is_ok_and(|&slot| !counters.is_proven(slot))
        };
        let is_decided = counters.is_settled() && !counters.measures().iter().any(is_open_question);
        if started.elapsed() >= if is_decided { LEAST } else { PATIENCE } {
            return Ok(readings);
        }
    }
}
