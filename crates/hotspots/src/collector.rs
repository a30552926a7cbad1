//! Unwinds each sample as it comes, and keeps only the sums by call stack.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use cpucache_pmu::sample::{self, Body, Record};
use cpucache_recording::Queue;
use cpucache_symbols::{Change, CodeId, NoAccess, Programs, Thread, ThreadState};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::call_tree::CallTree;
use crate::naming::Namer;
use crate::profile::{Labels, Metric, Precision, Profile, Stack, Weight};
use crate::ranking::Ranking;
use crate::source_text;

/// The most frames in a stack, not counting inlined ones.
const MAX_DEPTH: usize = 128;
/// Past this many sets of labels, such as names of processes, a new one is replaced by the empty set.
const MAX_LABEL_SETS: usize = 16_384;
/// The most samples that wait to be put in order. Only a recording without rounds comes near.
const MAX_QUEUED_SAMPLES: usize = 16_384;
/// A share of 0 is that of an event that never ran, or whose times could not be read.
const MIN_COUNTED_SHARE: f64 = 0.001;
/// With fewer samples, a share of a half has a standard error above 5 points.
const FEW_SAMPLES: u64 = 100;

/// What the samples of an opened or recorded event mean.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sampling {
    /// What they count.
    pub metric: Metric,
    /// The precision of a sample that the kernel has not marked as exact.
    pub precision: Precision,
    /// The period of a sample that does not have its own.
    pub period: u64,
    /// The units in one event.
    pub scale: u64,
}

impl Sampling {
    /// For the time at loads and stores, from a timer with this period in nanoseconds.
    pub(crate) fn timer(period: u64) -> Self {
        Self {
            metric: Metric::load_store_time(),
            precision: Precision::Decoded,
            period,
            scale: 1,
        }
    }
}

enum Queued {
    Change(Change),
    Sample(Box<Sample>),
}

struct Sample {
    pid: u32,
    ip: u64,
    count: u64,
    labels: Option<u32>,
    state: Option<ThreadState>,
    /// From the kernel, by frame pointers: the address in user space, and then return addresses.
    call_chain: Vec<u64>,
}

/// Sums the kernel's records into a profile. Its memory grows with the number of distinct stacks, up to a limit.
pub struct Collector {
    programs: Programs,
    pub(crate) sampling: Sampling,
    queue: Queue<Queued>,
    queued_samples: usize,
    tree: CallTree<CodeId>,
    label_sets: IndexSet<Labels, RandomState>,
    labels_by_pid: HashMap<u32, u32>,
    taken: Weight,
    inexact_samples: u64,
    undecoded: Weight,
    throttles: u64,
    lost: u64,
    counted_share: f64,
    started: Option<SystemTime>,
    pub(crate) duration: Duration,
    pub(crate) whole_run: bool,
}

impl Collector {
    /// An empty profile.
    pub fn new(programs: Programs, sampling: Sampling) -> Self {
        Self {
            programs,
            sampling,
            queue: Queue::default(),
            queued_samples: 0,
            tree: CallTree::new(),
            label_sets: [Labels::new()].into_iter().collect(),
            labels_by_pid: HashMap::default(),
            taken: Weight::default(),
            inexact_samples: 0,
            undecoded: Weight::default(),
            throttles: 0,
            lost: 0,
            counted_share: 1.0,
            started: None,
            duration: Duration::ZERO,
            whole_run: false,
        }
    }

    /// What is known of the sampled processes and their files.
    pub fn programs(&mut self) -> &mut Programs {
        &mut self.programs
    }

    /// Labels a process's samples from now on. By default they have `comm`, its name.
    pub fn set_labels(&mut self, pid: u32, labels: Labels) {
        let index = self.number(labels);
        self.labels_by_pid.insert(pid, index);
    }

    /// Notes when sampling began, and for how long it went on.
    pub fn set_time(&mut self, started: SystemTime, duration: Duration) {
        self.started = Some(started);
        self.duration = duration;
    }

    /// Notes how many records the kernel dropped, and for what share of the time the event had a counter.
    pub fn set_coverage(&mut self, lost: u64, counted_share: f64) {
        self.lost = lost;
        self.counted_share = counted_share;
    }

    /// Takes a record from any CPU's ring.
    pub fn add(&mut self, record: &Record) {
        let queued = match &record.body {
            Body::Sample(sample) => self.sample(record, sample).map(Queued::Sample),
            Body::Throttle => {
                self.throttles += 1;
                None
            }
            _ => cpucache_recording::change(record).map(Queued::Change),
        };
        let Some(queued) = queued else { return };
        self.queue.push(record.origin.time.unwrap_or(0), queued);
        if self.queue.is_full() || self.queued_samples > MAX_QUEUED_SAMPLES {
            self.release(|queue| queue.older_half().collect());
        }
    }

    /// Call it when every ring has been read once more.
    pub fn finish_round(&mut self) {
        self.release(|queue| queue.finish_round().collect());
    }

    /// Counts the samples that are still held back. Call it at the end, while their processes can still be read.
    pub(crate) fn flush(&mut self) {
        self.release(|queue| queue.all().collect());
    }

    /// Names the code, and ranks the functions and the top `max_lines` lines. A JVM writes its perf map as it exits,
    /// so end it first.
    pub fn finish(mut self, max_lines: usize) -> (Profile, Ranking) {
        let (profile, code_ids) = self.name(|| true);
        let mut ranking = Ranking::new(&profile, max_lines);
        for line in &mut ranking.lines {
            if let (Some(path), Some(number)) = (&line.file, line.line)
                && let Some(file) = self.programs.open_source(code_ids[line.location], path)
            {
                line.source = source_text::around(file, number);
            }
        }
        (profile, ranking)
    }

    /// Names the code of the heaviest stacks first. Once `has_budget` says no, the rest is named after its file.
    pub fn finish_within(mut self, has_budget: impl FnMut() -> bool) -> Profile {
        self.name(has_budget).0
    }

    /// Also gives the id of each of the profile's locations.
    fn name(&mut self, has_budget: impl FnMut() -> bool) -> (Profile, Vec<CodeId>) {
        self.flush();
        let mut unnamed: Vec<_> = self.tree.stacks().collect();
        unnamed.sort_by_key(|&(_, _, weight)| Reverse(weight));
        let mut namer = Namer::new(&self.programs, has_budget);
        let mut stacks = Vec::new();
        for (labels, code, weight) in unnamed {
            stacks.push(Stack {
                labels: labels as usize,
                locations: code.into_iter().map(|id| namer.location(id)).collect(),
                weight: self.scaled(weight),
            });
        }
        let mut warnings = self.all_warnings();
        if namer.is_over_budget {
            warnings
                .push("Time or memory ran short, so the least sampled code has no names.".into());
        }
        let (modules, code_ids, locations) = namer.finish();
        let profile = Profile {
            metric: self.sampling.metric.clone(),
            precision: match self.sampling.precision {
                Precision::MaySkid if self.inexact_samples == 0 && self.taken.samples > 0 => {
                    Precision::Exact
                }
                precision => precision,
            },
            started: self.started,
            duration: self.duration,
            whole_run: self.whole_run,
            taken: self.scaled(self.taken),
            undecoded: self.undecoded,
            lost: self.lost,
            warnings,
            modules,
            locations,
            label_sets: self.label_sets.drain(..).collect(),
            stacks,
        };
        (profile, code_ids)
    }

    fn sample(&mut self, record: &Record, sample: &sample::Sample) -> Option<Box<Sample>> {
        let (pid, ip) = record.origin.pid.zip(sample.ip)?;
        let period = sample.period.unwrap_or(self.sampling.period);
        self.queued_samples += 1;
        self.inexact_samples += u64::from(!record.has_exact_ip());
        Some(Box::new(Sample {
            pid,
            ip,
            count: period.saturating_mul(self.sampling.scale),
            labels: self.labels_by_pid.get(&pid).copied(),
            state: cpucache_recording::thread_state(sample),
            call_chain: sample
                .callers()
                .filter(|&address| !is_in_kernel(address))
                .take(MAX_DEPTH)
                .collect(),
        }))
    }

    fn release(&mut self, take: impl FnOnce(&mut Queue<Queued>) -> Vec<(u64, Queued)>) {
        for (_, queued) in take(&mut self.queue) {
            match queued {
                Queued::Change(change) => self.programs.apply(change),
                Queued::Sample(sample) => {
                    self.queued_samples -= 1;
                    self.count(&sample);
                }
            }
        }
    }

    fn count(&mut self, sample: &Sample) {
        let weight = Weight {
            count: sample.count,
            samples: 1,
        };
        self.taken += weight;
        let Some(ip) = self.responsible_instruction(sample, weight) else {
            return;
        };
        let stack = self.stack(sample, ip);
        let labels = sample.labels.unwrap_or_else(|| {
            let pid = sample.pid;
            let name = self.programs.thread_name(Thread { pid, tid: pid });
            let name = name.as_deref().unwrap_or("[unknown]");
            self.number(vec![("comm".into(), name.into())])
        });
        self.tree.add(labels, &stack, weight);
    }

    /// `None` for a timer's sample that is not at a load or store.
    fn responsible_instruction(&mut self, sample: &Sample, weight: Weight) -> Option<u64> {
        if self.sampling.precision != Precision::Decoded {
            return Some(sample.ip);
        }
        let state = sample.state.as_ref().filter(|_| !is_in_kernel(sample.ip))?;
        match self.programs.recover_access(sample.pid, state) {
            Ok(access) => (access.executed && !access.on_stack).then_some(access.pc),
            Err(NoAccess::AddressLost { pc }) => Some(pc),
            Err(NoAccess::NotMemory) => None,
            Err(NoAccess::Unreadable) => {
                self.undecoded += weight;
                Some(sample.ip)
            }
        }
    }

    /// Innermost first. All of the kernel's frames are one.
    fn stack(&mut self, sample: &Sample, ip: u64) -> Vec<CodeId> {
        let (programs, pid) = (&mut self.programs, sample.pid);
        let mut stack = Vec::with_capacity(32);
        if is_in_kernel(ip) {
            stack.push(programs.code_id(pid, KERNEL));
            let entered_at = sample.state.as_ref().map(ThreadState::pc);
            let entered_at = entered_at.or(sample.call_chain.first().copied());
            stack.extend(entered_at.map(|pc| programs.code_id(pid, pc)));
        } else {
            stack.push(programs.code_id(pid, ip));
        }
        if let [_, return_addresses @ ..] = &sample.call_chain[..] {
            // The byte before a return address is part of the call, and so on the caller's line.
            let calls = return_addresses.iter().map(|it| it.saturating_sub(1));
            stack.extend(calls.map(|pc| programs.code_id(pid, pc)));
        } else if let Some(state) = &sample.state {
            programs.callers(pid, state, MAX_DEPTH - 1, |caller| stack.push(caller));
        }
        stack
    }

    fn number(&mut self, labels: Labels) -> u32 {
        if self.label_sets.len() < MAX_LABEL_SETS {
            self.label_sets.insert_full(labels).0 as u32
        } else {
            self.label_sets.get_index_of(&labels).unwrap_or(0) as u32
        }
    }

    /// Adds an estimate for the time in which the event had no counter.
    fn scaled(&self, weight: Weight) -> Weight {
        Weight {
            count: (weight.count as f64 / self.counted_share.max(MIN_COUNTED_SHARE)) as u64,
            ..weight
        }
    }

    fn all_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let samples = self.taken.samples;
        if samples == 0 {
            warnings.push(
                "There are no samples: the program did not run or caused no such event, or no counter was free."
                    .into(),
            );
        } else if samples < FEW_SAMPLES {
            warnings.push(format!(
                "With only {samples} samples the shares are rough. Sample for longer, or more often."
            ));
        }
        if self.lost > 0 {
            warnings.push(format!(
                "The kernel dropped {} records, so the counts are too low. Sample less often.",
                self.lost
            ));
        }
        if self.counted_share < 0.99 {
            warnings.push(format!(
                "The event had a counter for {:.0}% of the time, and the counts are scaled up from that.",
                100.0 * self.counted_share
            ));
        }
        if self.throttles > 0 {
            warnings.push(format!(
                "The kernel paused sampling {} times for exceeding kernel.perf_event_max_sample_rate, \
                 so the counts may be too low.",
                self.throttles
            ));
        }
        // A few samples are in the vDSO or in a process that has just ended.
        if self.undecoded.samples > samples / 100 {
            warnings.push(format!(
                "{} samples are in code that cannot be decoded. All of its time is listed, at loads and stores or not.",
                self.undecoded.samples
            ));
        }
        if self.tree.shortened > 0 {
            warnings.push(format!(
                "There were too many distinct stacks, so {} samples have no callers.",
                self.tree.shortened
            ));
        }
        warnings.extend(self.programs.warnings());
        warnings
    }
}

/// The address that stands for all of the kernel.
const KERNEL: u64 = u64::MAX;

fn is_in_kernel(address: u64) -> bool {
    address >> 63 == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[inline(never)]
    fn heavy() -> u32 {
        std::hint::black_box(1)
    }

    #[inline(never)]
    fn light() -> u32 {
        std::hint::black_box(2)
    }

    #[test]
    fn a_budget_names_the_heaviest_code_and_loses_no_count() {
        let sampling = Sampling {
            precision: Precision::Exact,
            ..Sampling::timer(1)
        };
        let mut collector = Collector::new(Programs::live(), sampling);
        for (function, count) in [(light as fn() -> u32, 10), (heavy, 30)] {
            collector.count(&Sample {
                pid: std::process::id(),
                ip: function as usize as u64,
                count,
                labels: None,
                state: None,
                call_chain: Vec::new(),
            });
        }
        collector.set_coverage(0, 0.5);
        let mut answers = [true].into_iter();
        let profile = collector.finish_within(|| answers.next().is_some());

        let [first, second] = &Ranking::new(&profile, 0).functions[..] else {
            panic!()
        };
        assert!(
            first.function.ends_with("heavy") && second.function.starts_with("[cpucache_hotspots")
        );
        assert_eq!((first.weight.count, second.weight.count), (60, 20));
        assert!(profile.warnings.concat().contains("has no names"));
    }
}
