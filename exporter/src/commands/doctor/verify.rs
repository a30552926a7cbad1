//! Checks each cache event against chases whose loads are known to be served by one level.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Context;
use cpucache_pmu::count::Counters;
use cpucache_pmu::machine::{Cache, Machine};
use cpucache_pmu::plan::Request;
use cpucache_pmu::{Kind, Level, Measure, Reason};
use cpucache_sampler::Settings;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::Serialize;

use super::chase::Chase;

const LOADS: usize = 1 << 20;
/// A chase is four times the size of the cache that it is to miss, so at least three loads in four should.
const LEAST_WHEN_DUE: f64 = 0.5;
const MOST_WHEN_NOT_DUE: f64 = 0.25;
/// Where each chase's loads are served from, by depth.
const SOURCES: [&str; 4] = ["l1", "l2", "llc", "memory"];

/// The result for one type of core.
#[derive(Serialize)]
pub struct Verification {
    pub cpu: u32,
    pub chases: Vec<Run>,
    pub verdicts: Vec<Verdict>,
}

#[derive(Serialize)]
pub struct Run {
    pub served_by: &'static str,
    pub bytes: usize,
    pub nanoseconds_per_load: f64,
    /// Each counter that could be read.
    pub counts_per_load: BTreeMap<String, f64>,
}

#[derive(Serialize)]
pub struct Verdict {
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
    let run = |(depth, bytes)| measure(request, SOURCES[depth], bytes, machine.line_size());
    let chases = sizes(&machine.caches_of(cpu))
        .map(run)
        .collect::<anyhow::Result<Vec<_>>>()?;
    let verdicts = Level::ALL
        .into_iter()
        .flat_map(|level| Kind::ALL.map(|kind| judge(level, kind, &chases)))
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
    let between = |inner: usize, outer: usize| {
        Some((4 * inner).min(outer / 2)).filter(|&bytes| bytes >= 3 * inner)
    };
    let sizes = [
        Some(l1 / 4),
        between(l1, l2),
        between(l2, llc),
        Some((4 * llc).clamp(128 << 20, 1 << 30)),
    ];
    sizes
        .into_iter()
        .enumerate()
        .filter_map(|(depth, bytes)| Some((depth, bytes?)))
}

/// Counts one level at a time, so that nothing is multiplexed.
fn measure(
    request: &Request,
    served_by: &'static str,
    bytes: usize,
    line_bytes: usize,
) -> anyhow::Result<Run> {
    let chase = Chase::new(bytes, line_bytes);
    chase.run(LOADS);
    let mut run = Run {
        served_by,
        bytes,
        nanoseconds_per_load: f64::MAX,
        counts_per_load: BTreeMap::new(),
    };
    for level in Level::ALL {
        let names = Kind::ALL.map(|kind| Measure::Reads(level, kind).to_string());
        let mut counters = Counters::builder()
            .request(request.clone())
            .events(names)
            .open()?;
        counters.start()?;
        let started = Instant::now();
        chase.run(LOADS);
        let nanoseconds = started.elapsed().as_nanos() as f64 / LOADS as f64;
        counters.stop()?;
        run.nanoseconds_per_load = run.nanoseconds_per_load.min(nanoseconds);
        let counts = counters.read()?;
        for counter in counts.counters() {
            // A zero that is withheld elsewhere is evidence here.
            if counts
                .why_missing(counter)
                .is_none_or(|why| why.reason == Reason::AlwaysZero)
            {
                let count = counts.count(counter).map_or(0, |count| count.value);
                run.counts_per_load
                    .insert(counter.name.clone(), count as f64 / LOADS as f64);
            }
        }
    }
    Ok(run)
}

fn judge(level: Level, kind: Kind, chases: &[Run]) -> Verdict {
    let counter = Measure::Reads(level, kind).to_string();
    let first_due = level as usize + usize::from(kind == Kind::Miss);
    let fault = |run: &Run| {
        let (count, is_due) = (
            *run.counts_per_load.get(&counter)?,
            SOURCES[first_due..].contains(&run.served_by),
        );
        let is_right = if is_due {
            count >= LEAST_WHEN_DUE
        } else {
            count <= MOST_WHEN_NOT_DUE
        };
        let expected = u8::from(is_due);
        (!is_right).then(|| {
            format!(
                "{count:.2} for each load served by {}, not about {expected}",
                run.served_by
            )
        })
    };
    let (passed, detail) = match chases.iter().find_map(fault) {
        Some(fault) => (Some(false), fault),
        None if chases
            .iter()
            .all(|run| run.counts_per_load.contains_key(&counter)) =>
        {
            (Some(true), "rises where it should".to_owned())
        }
        None => (None, "cannot be counted".to_owned()),
    };
    Verdict {
        counter,
        passed,
        detail,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn l2_miss_verdict(counts: [Option<f64>; 4]) -> Option<bool> {
        let run = |(served_by, count): (_, Option<f64>)| Run {
            served_by,
            bytes: 0,
            nanoseconds_per_load: 0.0,
            counts_per_load: count
                .map(|count| ("l2_miss".to_owned(), count))
                .into_iter()
                .collect(),
        };
        judge(
            Level::L2,
            Kind::Miss,
            &SOURCES.into_iter().zip(counts).map(run).collect::<Vec<_>>(),
        )
        .passed
    }

    #[test]
    fn only_an_event_that_rises_at_its_own_level_passes() {
        assert_eq!(
            l2_miss_verdict([0.0, 0.02, 0.85, 1.0].map(Some)),
            Some(true)
        );
        let (l1_misses, llc_misses, silent) =
            ([0.0, 0.9, 1.0, 1.0], [0.0, 0.0, 0.01, 0.9], [0.0; 4]);
        for counts in [l1_misses, llc_misses, silent] {
            assert_eq!(l2_miss_verdict(counts.map(Some)), Some(false), "{counts:?}");
        }
        assert_eq!(l2_miss_verdict([None; 4]), None);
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
            kibibytes(&[32, 2048, 6144]),
            [(0, 8), (1, 128), (3, 131_072)]
        );
        assert_eq!(kibibytes(&[]), [(0, 16), (1, 256), (3, 131_072)]);
    }
}
