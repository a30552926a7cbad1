//! Checks each cache event against work whose accesses are known to be served by one level.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use anyhow::Context;
use cpucache_pmu::count::Counters;
use cpucache_pmu::machine::{Cache, Machine};
use cpucache_pmu::plan::Request;
use cpucache_pmu::{BuiltIn, Kind, Level, Measure, Reason};
use cpucache_sampler::Settings;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::Serialize;

use super::working_set::WorkingSet;

const ACCESSES: usize = 1 << 17;
/// A chase is four times the size of the cache that it is to miss, so at least three loads in four should.
const LEAST_WHEN_DUE: f64 = 0.5;
const MOST_WHEN_NOT_DUE: f64 = 0.25;
/// A set that should fit in a cache is tried in this many places. One in ten has pages that crowd some of a small
/// cache's sets, and so misses it.
const PLACEMENTS: usize = 4;
/// Where each chase's loads are served from, by depth.
const SOURCES: [&str; 4] = ["l1", "l2", "llc", "memory"];

/// The result for one type of core.
#[derive(Serialize)]
pub struct Verification {
    pub cpu: u32,
    pub chases: Vec<Run>,
    pub verdicts: Vec<Check>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Chase,
    Stores,
    Stream,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Serialize)]
pub struct Run {
    pub access: Access,
    pub served_by: &'static str,
    pub bytes: usize,
    pub nanoseconds_per_load: f64,
    /// Each counter that could be read.
    pub counts_per_load: BTreeMap<String, f64>,
}

#[derive(Serialize)]
pub struct Check {
    pub counter: String,
    /// `None` if the counter is unavailable.
    pub passed: Option<bool>,
    pub detail: String,
}

impl Verification {
    /// At least one event was checked, and none failed.
    pub fn passed(&self) -> bool {
        self.verdicts
            .iter()
            .filter_map(|verdict| verdict.passed)
            .reduce(|a, b| a && b)
            .unwrap_or(false)
    }
}

pub fn each_core_type(machine: &Machine, settings: &Settings) -> anyhow::Result<Vec<Verification>> {
    let allowed = sched_getaffinity(None)?;
    let mut usable = machine.online_cpus()?;
    usable.retain(|&cpu| (cpu as usize) < CpuSet::MAX_CPU && allowed.is_set(cpu as usize));
    usable.retain(|cpu| !settings.exclude_cpus.contains(cpu));
    let mut cpus: Vec<_> = machine
        .core_pmus()
        .iter()
        .filter_map(|pmu| pmu.first_of(&usable))
        .collect();
    if cpus.is_empty() {
        cpus.push(
            *usable
                .first()
                .context("this process may run only on CPUs that `exclude_cpus` lists")?,
        );
    }
    let request = Request {
        events: Vec::new(),
        ..settings.counters.clone()
    };
    cpus.into_iter()
        .map(|cpu| on_cpu(machine, &request, cpu))
        .collect()
}

fn on_cpu(machine: &Machine, request: &Request, cpu: u32) -> anyhow::Result<Verification> {
    let mut only = CpuSet::new();
    only.set(cpu as usize);
    sched_setaffinity(None, &only).with_context(|| format!("cannot move to CPU {cpu}"))?;
    let mut chases = Vec::new();
    for (depth, bytes) in sizes(&machine.caches_of(cpu)) {
        let new_set = || WorkingSet::new(bytes, machine.line_size());
        if SOURCES[depth] == "memory" {
            let mut set = new_set();
            for access in [Access::Chase, Access::Stores, Access::Stream] {
                let mut run = Run::new(access, SOURCES[depth], bytes);
                run.measure(request, &mut set)?;
                chases.push(run);
            }
            continue;
        }
        let mut run = Run::new(Access::Chase, SOURCES[depth], bytes);
        for set in &mut [(); PLACEMENTS].map(|()| new_set()) {
            set.chase(set.lines());
            run.measure(request, set)?;
        }
        chases.push(run);
    }
    let measures = counted_together().into_iter().flatten();
    let verdicts = measures
        .filter(|measure| *measure != Measure::Cycles)
        .map(|measure| judge(&measure, &chases, machine.line_size()))
        .collect();
    Ok(Verification {
        cpu,
        chases,
        verdicts,
    })
}

/// The depth and size of each chase that the caches leave room for.
fn sizes(caches: &[Cache]) -> impl Iterator<Item = (usize, usize)> + use<> {
    let size = |level| {
        caches
            .iter()
            .find(|cache| cache.level == level)
            .map(|cache| cache.bytes)
    };
    // Firmware often leaves caches out on Arm. These are Neoverse's.
    let (l1, l2, llc) = (
        size(1).unwrap_or(64 << 10),
        size(2).unwrap_or(1 << 20),
        size(3).unwrap_or(0),
    );
    // On Arm, a system cache may lie beyond those that the firmware lists.
    let least_for_memory = if llc > 0 && cfg!(target_arch = "x86_64") {
        16 << 20
    } else {
        128 << 20
    };
    let between = |inner: usize, outer: usize| {
        Some((4 * inner).min(outer / 2)).filter(|&bytes| bytes >= 3 * inner)
    };
    let sizes = [
        Some(l1 / 4),
        between(l1, l2),
        between(l2, llc),
        Some((4 * llc).clamp(least_for_memory, 1 << 30)),
    ];
    sizes
        .into_iter()
        .enumerate()
        .filter_map(|(depth, bytes)| Some((depth, bytes?)))
}

/// Few at a time, so that nothing takes turns.
fn counted_together() -> Vec<Vec<Measure>> {
    let mut sets: Vec<_> = Level::ALL
        .map(|level| BuiltIn::Cache(level).measures())
        .into();
    sets.extend([
        vec![Measure::LlcFill],
        vec![Measure::MemoryStall, Measure::Cycles],
    ]);
    sets
}

impl Run {
    fn new(access: Access, served_by: &'static str, bytes: usize) -> Self {
        Self {
            access,
            served_by,
            bytes,
            nanoseconds_per_load: f64::MAX,
            counts_per_load: BTreeMap::new(),
        }
    }

    /// Of several measurements the least counts, since bad luck and other programs only add misses.
    fn measure(&mut self, request: &Request, set: &mut WorkingSet) -> anyhow::Result<()> {
        for measures in counted_together() {
            // Vendors differ in what these make of stores and prefetches.
            if self.access != Access::Chase && matches!(measures[0], Measure::Reads(..)) {
                continue;
            }
            let names = measures.iter().map(Measure::to_string);
            let mut counters = Counters::builder()
                .request(request.clone())
                .events(names)
                .open()?;
            // Any one stretch of the set may be the part that is cached.
            let accesses = if self.access == Access::Stream {
                set.lines()
            } else {
                ACCESSES
            };
            counters.start()?;
            let started = Instant::now();
            match self.access {
                Access::Chase => set.chase(accesses),
                Access::Stores => set.store(accesses),
                Access::Stream => set.stream(accesses),
            }
            let nanoseconds = started.elapsed().as_nanos() as f64 / accesses as f64;
            counters.stop()?;
            self.nanoseconds_per_load = self.nanoseconds_per_load.min(nanoseconds);
            let counts = counters.read()?;
            for counter in counts.counters() {
                // A zero that is withheld elsewhere is evidence here.
                if counts
                    .why_missing(counter)
                    .is_none_or(|why| why.reason == Reason::AlwaysZero)
                {
                    let count = counts.count(counter).map_or(0, |count| count.value);
                    let least = self.counts_per_load.entry(counter.name.clone());
                    let least = least.or_insert(f64::MAX);
                    *least = least.min(count as f64 / accesses as f64);
                }
            }
        }
        Ok(())
    }

    /// Whether this work must move a measure, or must not. `None` if either is right.
    fn should_move(&self, measure: &Measure) -> Option<bool> {
        let is_from_memory = self.served_by == "memory";
        match (measure, self.access) {
            (Measure::Reads(level, kind), Access::Chase) => {
                let first = *level as usize + usize::from(*kind == Kind::Miss);
                Some(SOURCES[first..].contains(&self.served_by))
            }
            (Measure::LlcFill, _) => Some(is_from_memory),
            // A chase through a cache waits for its loads too, but only some CPUs count that.
            (Measure::MemoryStall, Access::Chase) if is_from_memory => Some(true),
            (Measure::MemoryStall, Access::Stores) => Some(false),
            _ => None,
        }
    }

    /// A measure on a scale where 1 is every access, or for stalls every cycle, with the name of that unit.
    fn level_of(&self, measure: &Measure, line_bytes: usize) -> Option<(f64, &'static str)> {
        let count = |measure: &Measure| self.counts_per_load.get(&measure.to_string()).copied();
        Some(match measure {
            Measure::LlcFill => (count(measure)? / line_bytes as f64, "lines for each access"),
            Measure::MemoryStall => {
                let cycles = count(&Measure::Cycles).filter(|&cycles| cycles > 0.0)?;
                (count(measure)? / cycles, "of the cycles")
            }
            _ => (count(measure)?, "for each load"),
        })
    }
}

fn judge(measure: &Measure, runs: &[Run], line_bytes: usize) -> Check {
    let check = |passed, detail: &str| Check {
        counter: measure.to_string(),
        passed,
        detail: detail.to_owned(),
    };
    let mut outcome = check(Some(true), "rises where it should");
    for run in runs {
        let Some(is_due) = run.should_move(measure) else {
            continue;
        };
        let Some((level, unit)) = run.level_of(measure, line_bytes) else {
            outcome = check(None, "cannot be counted");
            continue;
        };
        if is_due && level < LEAST_WHEN_DUE || !is_due && level > MOST_WHEN_NOT_DUE {
            let (access, source, expected) = (run.access, run.served_by, u8::from(is_due));
            let fault = format!(
                "{level:.2} {unit} in the {access} served by {source}, not about {expected}"
            );
            return check(Some(false), &fault);
        }
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The counts are for the four chases, then the stores and the stream. Each access takes 100 cycles.
    fn passes<const N: usize>(measure: &Measure, counts: [Option<f64>; N]) -> Option<bool> {
        let chases = SOURCES.map(|source| Run::new(Access::Chase, source, 0));
        let others = [Access::Stores, Access::Stream].map(|access| Run::new(access, "memory", 0));
        let mut runs: Vec<_> = chases.into_iter().chain(others).collect();
        for (run, count) in runs.iter_mut().zip(counts) {
            run.counts_per_load.insert("cycles".into(), 100.0);
            run.counts_per_load
                .extend(count.map(|count| (measure.to_string(), count)));
        }
        judge(measure, &runs, 64).passed
    }

    fn l2_miss_passes(counts: [Option<f64>; 4]) -> Option<bool> {
        passes(&Measure::Reads(Level::L2, Kind::Miss), counts)
    }

    #[test]
    fn fills_must_include_stores_and_streams_and_stalls_must_leave_stores_out() {
        for (measure, counts, is_right) in [
            (Measure::LlcFill, [0, 0, 2, 64, 64, 60], true),
            (Measure::LlcFill, [0, 0, 2, 64, 0, 60], false),
            (Measure::LlcFill, [0, 0, 2, 64, 64, 3], false),
            (Measure::LlcFill, [0, 0, 64, 64, 64, 64], false),
            (Measure::MemoryStall, [75, 85, 95, 99, 1, 40], true),
            (Measure::MemoryStall, [100; 6], false),
            (Measure::MemoryStall, [0; 6], false),
        ] {
            let passed = passes(&measure, counts.map(|count| Some(f64::from(count))));
            assert_eq!(passed, Some(is_right), "{measure} {counts:?}");
        }
    }

    #[test]
    fn only_an_event_that_rises_at_its_own_level_passes() {
        assert_eq!(l2_miss_passes([0.0, 0.02, 0.85, 1.0].map(Some)), Some(true));
        let (l1_misses, llc_misses, silent) =
            ([0.0, 0.9, 1.0, 1.0], [0.0, 0.0, 0.01, 0.9], [0.0; 4]);
        for counts in [l1_misses, llc_misses, silent] {
            assert_eq!(l2_miss_passes(counts.map(Some)), Some(false), "{counts:?}");
        }
        assert_eq!(l2_miss_passes([None; 4]), None);
    }

    #[test]
    fn a_level_with_no_room_for_a_chase_gets_none() {
        let kibibytes = |sizes_of: &[usize]| -> Vec<_> {
            let caches: Vec<_> = (1..)
                .zip(sizes_of)
                .map(|(level, size)| Cache {
                    level,
                    bytes: size << 10,
                })
                .collect();
            sizes(&caches)
                .map(|(depth, bytes)| (depth, bytes >> 10))
                .collect()
        };
        assert_eq!(
            kibibytes(&[48, 2048, 107_520]),
            [(0, 12), (1, 192), (2, 8192), (3, 430_080)]
        );
        assert_eq!(
            kibibytes(&[32, 8192, 32_768]),
            [(0, 8), (1, 128), (3, 131_072)]
        );
        assert_eq!(kibibytes(&[]), [(0, 16), (1, 256), (3, 131_072)]);
    }
}
