//! Workloads that share an LRU cache, by Che's approximation: a line stays for one eviction age after its last use,
//! and that age is the one at which the lines in use just fill the cache.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::interference::{Interference, Interval, Usage};

/// Working sets are in multiples of the cache, which has this many lines.
const CACHE_LINES: f64 = 524_288.0;
const CYCLES_PER_SECOND: f64 = 3e9;
const STEP: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    RandomLoads,
    /// In order, so that LRU keeps all of the set or none.
    CyclicLoads,
    /// They fill the cache and are no loads.
    Stores,
    /// The prefetcher hides all but a few from the load events.
    Stream,
}

#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    Always,
    From(f64),
    /// From a time on: so many seconds on, then as many off.
    Bursts(f64, f64),
}

impl Schedule {
    fn is_on(self, time: f64) -> bool {
        match self {
            Self::Always => true,
            Self::From(start) => time >= start,
            Self::Bursts(start, length) => time >= start && ((time - start) / length) % 2.0 < 1.0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: Arc<str>,
    pub domain: u32,
    pub pattern: Pattern,
    pub runs: Schedule,
    pub cores: f64,
    pub working_set: f64,
    /// Another working set and rate of accesses, and when it has those.
    pub other_phase: Option<(Schedule, f64, f64)>,
    pub accesses_per_instruction: f64,
    /// The share of accesses that go to new data, and miss in any cache.
    pub compulsory: f64,
    pub base_cycles_per_instruction: f64,
    pub miss_cycles: f64,
}

impl Workload {
    pub fn new(name: &str, pattern: Pattern, working_set: f64, runs: Schedule) -> Self {
        Self {
            name: name.into(),
            domain: 0,
            pattern,
            runs,
            cores: 2.0,
            working_set,
            other_phase: None,
            accesses_per_instruction: 0.01,
            compulsory: 0.02,
            base_cycles_per_instruction: 0.7,
            miss_cycles: 150.0,
        }
    }

    /// Its lines, and its accesses per instruction.
    fn phase(&self, time: f64) -> (f64, f64) {
        match self.other_phase {
            Some((when, working_set, rate)) if when.is_on(time) => {
                (working_set * CACHE_LINES, rate)
            }
            _ => (
                self.working_set * CACHE_LINES,
                self.accesses_per_instruction,
            ),
        }
    }

    /// What it does in one second at this miss ratio.
    fn rates(&self, time: f64, miss_ratio: f64) -> (Usage, f64) {
        let (_, accesses_per_instruction) = self.phase(time);
        let (seen_as_loads, stall) = match self.pattern {
            Pattern::RandomLoads | Pattern::CyclicLoads => (1.0, 1.0),
            Pattern::Stores => (0.0, 0.2),
            Pattern::Stream => (0.03, 0.15),
        };
        let waiting = stall * accesses_per_instruction * (15.0 + miss_ratio * self.miss_cycles);
        let cycles = if self.runs.is_on(time) {
            self.cores * CYCLES_PER_SECOND
        } else {
            0.0
        };
        let instructions = cycles / (self.base_cycles_per_instruction + waiting);
        let accesses = instructions * accesses_per_instruction;
        let usage = Usage {
            cycles,
            instructions,
            llc_accesses: accesses * seen_as_loads,
            llc_misses: accesses * seen_as_loads * miss_ratio,
            llc_fills: accesses * miss_ratio,
        };
        (usage, accesses)
    }

    /// The lines that it holds and its miss ratio, if it makes so many accesses in one eviction age.
    fn footprint(&self, time: f64, accesses: f64) -> (f64, f64) {
        let (lines, _) = self.phase(time);
        let laps = accesses * (1.0 - self.compulsory) / lines;
        let (held, hit_ratio) = match self.pattern {
            Pattern::RandomLoads => (1.0 - (-laps).exp(), 1.0 - (-laps).exp()),
            _ => (laps.min(1.0), (5.0 * (laps - 0.8)).clamp(0.0, 1.0)),
        };
        (
            lines * held + accesses * self.compulsory,
            1.0 - hit_ratio * (1.0 - self.compulsory),
        )
    }
}

/// For each step of time, what each workload does per second.
fn simulate(workloads: &[Workload], seconds: f64) -> Vec<Vec<Usage>> {
    let mut miss_ratios = vec![1.0; workloads.len()];
    let step = |index: usize| {
        let time = index as f64 * STEP;
        let rates: Vec<_> = workloads
            .iter()
            .zip(&miss_ratios)
            .map(|(it, &ratio)| it.rates(time, ratio))
            .collect();
        for domain in 0..2 {
            let members: Vec<_> = (0..workloads.len())
                .filter(|&it| workloads[it].domain == domain)
                .collect();
            let footprint =
                |member: usize, age: f64| workloads[member].footprint(time, rates[member].1 * age);
            let (mut short, mut long) = (1e-4_f64, 100.0_f64);
            for _ in 0..12 {
                let age = (short * long).sqrt();
                let held: f64 = members.iter().map(|&member| footprint(member, age).0).sum();
                *(if held > CACHE_LINES {
                    &mut long
                } else {
                    &mut short
                }) = age;
            }
            // A cache takes a moment to reach its steady state.
            for &member in &members {
                miss_ratios[member] += 0.6 * (footprint(member, short).1 - miss_ratios[member]);
            }
        }
        rates.into_iter().map(|(usage, _)| usage).collect()
    };
    (0..(seconds / STEP) as usize).map(step).collect()
}

/// The first workload is the victim.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub workloads: Vec<Workload>,
    pub seconds: f64,
}

impl Scenario {
    /// The share of its cycles that the victim would have saved, for the same instructions, without these neighbours.
    pub fn true_loss(&self, culprits: &[&str]) -> f64 {
        let mut others = self.workloads.clone();
        others.retain(|workload| !culprits.contains(&&*workload.name));
        let (together, apart) = (
            simulate(&self.workloads, self.seconds),
            simulate(&others, self.seconds),
        );
        let steps = together
            .iter()
            .zip(&apart)
            .map(|(together, apart)| (together[0], apart[0]));
        let lost = steps.map(|(together, apart)| {
            together.cycles - together.instructions * apart.cycles_per_instruction()
        });
        lost.sum::<f64>() * STEP / self.victim_cycles()
    }

    /// The share of the victim's cycles that is blamed on each culprit, largest first. Each count of each interval is
    /// off by up to `noise`.
    pub fn blame(&self, noise: f64, random: &mut fastrand::Rng) -> Vec<(String, f64)> {
        let mut interference = Interference::default();
        let steps = simulate(&self.workloads, self.seconds);
        let (mut rest, mut end) = (&steps[..], Duration::ZERO);
        while let Some(part) = rest.split_off(..random.usize(4..=6).min(rest.len().max(1))) {
            let length = Duration::from_secs_f64(part.len() as f64 * STEP);
            end += length;
            let mut domains: BTreeMap<u32, Vec<_>> = BTreeMap::new();
            for (index, workload) in self.workloads.iter().enumerate() {
                let mut measure = |count: fn(&Usage) -> f64, noise: f64| {
                    let total: f64 = part.iter().map(|step| count(&step[index]) * STEP).sum();
                    total * (1.0 + noise * (random.f64() - random.f64()))
                };
                let usage = Usage {
                    cycles: measure(|it| it.cycles, noise / 2.0),
                    instructions: measure(|it| it.instructions, noise / 2.0),
                    llc_accesses: measure(|it| it.llc_accesses, noise),
                    llc_misses: measure(|it| it.llc_misses, noise),
                    llc_fills: measure(|it| it.llc_fills, noise),
                };
                domains
                    .entry(workload.domain)
                    .or_default()
                    .push((workload.name.clone(), usage));
            }
            for (domain, targets) in domains {
                interference.observe(domain, &targets, Interval { end, length });
            }
            interference.expire(end);
        }
        let of_victim = interference
            .losses
            .shown(end)
            .filter(|(victim, ..)| **victim == self.workloads[0].name);
        let shares = of_victim.map(|(_, culprit, loss)| {
            (
                culprit.to_string(),
                loss.cycles as f64 / self.victim_cycles(),
            )
        });
        let mut shares: Vec<_> = shares.collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares
    }

    fn victim_cycles(&self) -> f64 {
        self.workloads[0].cores * CYCLES_PER_SECOND * self.seconds
    }
}
