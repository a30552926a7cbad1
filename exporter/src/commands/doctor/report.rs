//! The facts that `doctor` gathers. The JSON is this, field for field.

use cpucache_pmu::machine::{Cache, Machine, format_cpu_list};
use cpucache_pmu::plan::Plan;
use cpucache_sampler::{Error, Sampler, Settings};
use serde::Serialize;
use tracing::subscriber::{NoSubscriber, with_default};

use super::counters::{self, CounterState};
use super::verify::Verification;

#[derive(Serialize)]
pub struct Diagnosis {
    pub cpu: Cpu,
    pub hypervisor: Option<&'static str>,
    pub pmus: Vec<Pmu>,
    pub nmi_watchdog: bool,
    pub kernel: Option<String>,
    pub btf: bool,
    pub capabilities: Vec<&'static str>,
    pub paranoid: Option<i32>,
    /// Whether the eBPF sampler really started.
    pub can_serve: bool,
    pub counters: Vec<CounterState>,
    /// `None` if no hardware counter ran.
    pub multiplexed: Option<bool>,
    /// Whether this CPU has room for all the counters at once, if nobody else uses any.
    pub should_fit: bool,
    pub sharing: Sharing,
    pub problems: Vec<Problem>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Vec<Verification>>,
}

#[derive(Serialize)]
pub struct Cpu {
    pub id: Option<String>,
    pub model: Option<String>,
    pub vendor: &'static str,
    pub family: &'static str,
    pub online: String,
    pub smt: bool,
    pub caches: Vec<Cache>,
    pub line_bytes: usize,
}

#[derive(Serialize)]
pub struct Pmu {
    pub name: String,
    pub cpus: Option<String>,
}

#[derive(Serialize)]
pub struct Sharing {
    pub source: String,
    pub reason: Option<String>,
}

#[derive(Serialize)]
pub struct Problem {
    /// Counters, or `serve`.
    pub affects: Vec<String>,
    pub advice: String,
}

impl Diagnosis {
    pub fn examine(machine: &Machine, settings: &Settings) -> anyhow::Result<Self> {
        cpucache_sampler::raise_limits();
        // The sampler's log would repeat this report. It is dropped before the counters are tried, to leave them room.
        let failure = with_default(NoSubscriber::new(), || {
            Sampler::start(settings.clone()).err()
        });
        let can_serve = failure.is_none();
        let counters = counters::examine(machine, settings)?;

        let mut problems = Vec::new();
        // The counters' own advice tells of a failure to open them.
        if let Some(failure) = failure.filter(|failure| !matches!(failure, Error::Counters(_))) {
            let advice = format!("{:#}", anyhow::Error::new(failure)).replace("\n  ", "\n");
            problems.push(Problem {
                affects: vec!["serve".to_owned()],
                advice,
            });
        }
        problems.extend(
            cpucache_sampler::pid_namespace_warning().map(|warning| Problem {
                affects: vec!["serve".to_owned()],
                advice: warning.to_owned(),
            }),
        );
        for counter in &counters {
            let Some(advice) = &counter.advice else {
                continue;
            };
            match problems
                .iter_mut()
                .find(|problem| problem.advice == *advice)
            {
                Some(problem) => problem.affects.push(counter.counter.clone()),
                None => problems.push(Problem {
                    affects: vec![counter.counter.clone()],
                    advice: advice.clone(),
                }),
            }
        }

        let pmu = |pmu: &cpucache_pmu::machine::Pmu| Pmu {
            name: pmu.name().to_owned(),
            cpus: pmu.cpus().as_deref().map(format_cpu_list),
        };
        let sharing = cpucache_sharing::best_source(machine);
        Ok(Self {
            cpu: Cpu::of(machine)?,
            hypervisor: machine.hypervisor(),
            pmus: machine.core_pmus().iter().map(pmu).collect(),
            nmi_watchdog: machine.nmi_watchdog(),
            kernel: machine.kernel_release(),
            btf: machine.has_btf(),
            capabilities: capabilities(machine),
            paranoid: machine.paranoid(),
            can_serve,
            multiplexed: counters
                .iter()
                .filter_map(CounterState::takes_turns)
                .reduce(|a, b| a || b),
            should_fit: Plan::new(machine, &settings.counters)?.fits(machine),
            counters,
            sharing: Sharing {
                source: sharing.source.to_string(),
                reason: sharing.reason,
            },
            problems,
            verify: None,
        })
    }
}

impl Cpu {
    fn of(machine: &Machine) -> anyhow::Result<Self> {
        Ok(Self {
            id: machine.cpu_id().map(ToString::to_string),
            model: machine.model_name(),
            vendor: machine.vendor(),
            family: machine.family(),
            online: format_cpu_list(&machine.online_cpus()?),
            smt: machine.smt(),
            caches: machine.caches(),
            line_bytes: machine.line_size(),
        })
    }
}

fn capabilities(machine: &Machine) -> Vec<&'static str> {
    let held = machine.capabilities();
    let all = [
        ("CAP_BPF", held.bpf),
        ("CAP_PERFMON", held.perfmon),
        ("CAP_SYS_ADMIN", held.sys_admin),
    ];
    all.into_iter()
        .filter(|(_, is_held)| *is_held && !held.namespaced)
        .map(|(name, _)| name)
        .collect()
}
