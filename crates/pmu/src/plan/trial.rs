//! Tries counters on the calling thread, to learn which really fit on the PMU and which really count.
//!
//! The kernel checks a group against an empty PMU, so one can open and yet never run beside the watchdog. A pinned
//! group tells at once. On a thread, it takes no counter from another tool's pinned events.

use std::hint::black_box;

use super::zeros::SelfTest;
use super::{Budget, Plan, Schedule, WhenFull};
use crate::event::{Encoding, Event};
use crate::event_group::EventGroup;
use crate::machine::Machine;
use crate::sys::{Attr, EventFd, Subject, evict_from_caches};

const THIS_THREAD: Subject = Subject::Thread { tid: 0, cpu: None };
/// The self-test misses every cache on this many lines, each in a page of its own.
const MISSES: usize = 64;
const PAGE_BYTES: usize = 4096;

/// What the trials found.
#[derive(Clone, Debug)]
pub(crate) struct Fit {
    /// By core PMU.
    pub schedules: Vec<Schedule>,
    /// By slot.
    pub self_tests: Vec<SelfTest>,
}

impl Fit {
    /// Schedules a plan on each core PMU, leaving room for the `reserved` events.
    pub fn find(machine: &Machine, plan: &Plan, when_full: WhenFull, reserved: &[Event]) -> Self {
        let mut self_tests = vec![SelfTest::NotRun; plan.slots.len()];
        let schedule = |budget: Budget| {
            plan.schedule(budget.pmu, when_full, |slots| {
                let events = || {
                    slots
                        .iter()
                        .map(|&slot| &plan.slots[slot].resolved)
                        .chain(reserved)
                };
                if !budget.fits(events()) {
                    return false;
                }
                let encodings: Vec<_> = events()
                    .filter_map(|event| event.encoding(Some(budget.pmu)))
                    .collect();
                let Some(results) = run_pinned(&encodings) else {
                    return false;
                };
                for (&slot, result) in slots.iter().zip(results) {
                    self_tests[slot] = self_tests[slot].max(result);
                }
                true
            })
        };
        let schedules = Budget::of_each_pmu(machine)
            .into_iter()
            .map(schedule)
            .collect();
        Self {
            schedules,
            self_tests,
        }
    }
}

/// Each event's self-test, or `None` if they find no room together.
fn run_pinned(encodings: &[Encoding]) -> Option<Vec<SelfTest>> {
    let mut group = EventGroup::default();
    let mut opened = Vec::new();
    for (index, encoding) in encodings.iter().enumerate() {
        let mut attr = Attr {
            read_format: EventFd::FORMAT,
            ..encoding.attr()
        };
        attr.set_pinned(1);
        // An event that the kernel refuses even alone takes no room.
        if group.add(attr, THIS_THREAD).is_ok() {
            opened.push(index);
        } else if EventGroup::open([attr], THIS_THREAD).is_ok() {
            return None;
        }
    }
    group.enable().ok()?;
    miss_every_cache();
    group.disable().ok()?;

    let mut results = vec![SelfTest::NotRun; encodings.len()];
    for (index, member) in opened.into_iter().zip(group.members()) {
        // A pinned group that found no room reads as end of file.
        let reading = member.read().ok()??;
        // The thread may have spent some of the time on another type of core.
        let saw_the_work = reading.running == reading.enabled
            && reading.running > 0
            && !encodings[index].exclude_user;
        if reading.count > 0 {
            results[index] = SelfTest::Counted;
        } else if saw_the_work {
            results[index] = SelfTest::Silent;
        }
    }
    Some(results)
}

/// Stores, branches, and loads that only memory can serve.
fn miss_every_cache() {
    let mut memory = vec![0_u8; MISSES * PAGE_BYTES];
    for page in memory.chunks_mut(PAGE_BYTES) {
        *black_box(&mut page[0]) = 1;
        // Well away from the store, and at no stride that a prefetcher could learn.
        let byte = &page[fastrand::usize(PAGE_BYTES / 4..PAGE_BYTES)];
        evict_from_caches(byte);
        black_box(*black_box(byte));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::abi;

    #[test]
    fn a_trial_tells_what_counts_from_what_is_silent_or_missing() {
        let software = |config: u32| Encoding {
            kind: abi::PERF_TYPE_SOFTWARE,
            config: config.into(),
            exclude_kernel: true,
            ..Encoding::default()
        };
        let clock = software(abi::PERF_COUNT_SW_TASK_CLOCK);
        let missing = Encoding {
            kind: 1 << 30,
            ..clock
        };
        assert_eq!(
            run_pinned(&[missing, clock, missing, software(abi::PERF_COUNT_SW_DUMMY)]).unwrap(),
            [
                SelfTest::NotRun,
                SelfTest::Counted,
                SelfTest::NotRun,
                SelfTest::Silent
            ]
        );
    }
}
