//! Opens the counters as `serve` would, and reports the state of each.

use std::time::Duration;
use std::{io, thread};

use cpucache_pmu::machine::Machine;
use cpucache_pmu::plan::{CpuCounters, Error, Plan, Planned};
use cpucache_pmu::{RawCount, Reason, Unavailable};
use cpucache_sampler::Settings;
use serde::Serialize;

/// Long enough for the kernel to rotate the counters, if another program's compete with them.
const WATCH: Duration = Duration::from_millis(100);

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
    let counters = match CpuCounters::open(machine, &settings.counters, &settings.exclude_cpus) {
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
    if counters.uses_the_pmu() {
        thread::sleep(WATCH);
    }
    let readings = counters.read()?;
    // A counter whose turn has not come has not been enabled yet.
    let share = |slot: usize| match readings[slot] {
        RawCount { enabled: 0, .. } => counters.share(slot),
        RawCount {
            enabled, running, ..
        } => counters.share(slot) * running as f64 / enabled as f64,
    };
    let state = |planned: Planned| {
        let hardware: Vec<_> = planned
            .slots()
            .filter(|&slot| counters.slots()[slot].is_hardware)
            .collect();
        let mut state = CounterState::new(planned);
        if state.advice.is_none() {
            state.counted_share = hardware.iter().map(|&slot| share(slot)).reduce(f64::min);
            if !hardware.iter().all(|&slot| counters.is_proven(slot)) {
                state.state = "unproven";
            }
        }
        state
    };
    Ok(counters.measures().into_iter().map(state).collect())
}
