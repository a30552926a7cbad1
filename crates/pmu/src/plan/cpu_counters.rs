//! A plan's counters, kept open on every CPU through hotplug, starvation and release.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;
use std::{io, mem};

use super::one_cpu::Cpu;
use super::open_group::{Health, OpenGroup};
use super::zeros::{self, Verdict};
use super::{Error, Plan, Planned, Request, Slot};
use crate::event::{Event, explain_failure};
use crate::machine::{Machine, Privilege};
use crate::sys::{EventFd, RawCount, Subject};
use crate::{Measure, Reason, Unavailable};

/// System-wide counters. None is pinned, so other users of the PMU get their turn.
#[derive(Debug)]
pub struct CpuCounters {
    machine: Machine,
    plan: Plan,
    excluded: Vec<u32>,
    cpus: BTreeMap<u32, Cpu>,
    released: bool,
    verdicts: Vec<Verdict>,
    /// Whether each slot was ever seen running. The zero of one that was not says nothing about the PMU.
    has_run: Vec<bool>,
}

impl CpuCounters {
    /// Opens what can be opened on every online CPU but the excluded ones. Page faults must open; whatever else does
    /// not is unavailable.
    pub fn open(machine: &Machine, request: &Request, exclude_cpus: &[u32]) -> Result<Self, Error> {
        let mut cpus = machine.online_cpus()?;
        cpus.retain(|cpu| !exclude_cpus.contains(cpu));
        if cpus.is_empty() {
            return Err(Error::NoCpus);
        }
        let trial = |measure: &Measure, event: &Event| {
            try_alone(machine, &cpus, event, *measure == Measure::PageFaults)
        };
        let plan = Plan::with_trial(machine, request, request.measures(), trial)?;
        let mut counters = Self {
            machine: machine.clone(),
            excluded: exclude_cpus.to_vec(),
            cpus: BTreeMap::new(),
            released: false,
            verdicts: zeros::judge(plan.slots(), &vec![0; plan.slots().len()]),
            has_run: vec![false; plan.slots().len()],
            plan,
        };
        counters.maintain();
        for (&cpu, state) in &mut counters.cpus {
            for (group, error) in &mut state.waiting {
                // A CPU that is going offline just now is no fault.
                if let Some(cause) =
                    error.take_if(|error| error.raw_os_error() != Some(libc::ENODEV))
                {
                    return Err(open_error(
                        machine,
                        &counters.plan.slots[group.members[0].0].resolved,
                        cpu,
                        cause,
                    ));
                }
            }
        }
        Ok(counters)
    }

    /// How many distinct counters there are. It never changes.
    pub fn slot_count(&self) -> usize {
        self.plan.slots.len()
    }

    /// The distinct counters.
    pub fn slots(&self) -> &[Slot] {
        self.plan.slots()
    }

    /// Each measure, with its slot if it is being counted now.
    pub fn measures(&self) -> Vec<Planned> {
        let now = |planned: &Planned| {
            let slot = planned
                .slot
                .clone()
                .and_then(|slot| self.outage(slot).map_or(Ok(slot), Err));
            Planned {
                slot,
                ..planned.clone()
            }
        };
        self.plan.measures().iter().map(now).collect()
    }

    /// The slot of the measure at this index, whether or not it is being counted now.
    pub fn slot_of(&self, measure: usize) -> Option<usize> {
        self.plan.measures.get(measure)?.slot.as_ref().ok().copied()
    }

    /// The slots whose counts add up to the measure at this index, whether or not they are being counted now.
    pub fn slots_of(&self, measure: usize) -> Vec<usize> {
        self.plan.measures[measure].slots().collect()
    }

    /// What to multiply each measure's count by.
    pub fn scales(&self) -> Vec<u64> {
        self.plan.measures.iter().map(|it| it.scale).collect()
    }

    /// The CPUs that are online and not excluded.
    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        self.cpus.keys().copied()
    }

    /// The slots that are open on a CPU.
    pub fn descriptors(&self, cpu: u32) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        let groups = self.cpus.get(&cpu).into_iter().flat_map(|cpu| &cpu.open);
        groups
            .flat_map(OpenGroup::counters)
            .map(|(slot, counter)| (slot, counter.as_fd()))
    }

    /// False if the slot's event belongs to another type of core, so that its true count on this CPU is zero.
    pub fn applies(&self, slot: usize, cpu: u32) -> bool {
        self.cpus
            .get(&cpu)
            .is_none_or(|cpu| cpu.planned.iter().any(|group| group.holds(slot)))
    }

    /// Whether two slots are open on a CPU and always run at the same times there.
    pub fn run_together(&self, slots: [usize; 2], cpu: u32) -> bool {
        let group_of = |slot| {
            Some(
                &self
                    .cpus
                    .get(&cpu)?
                    .open
                    .iter()
                    .find(|open| open.group.holds(slot))?
                    .group,
            )
        };
        // What takes no hardware counter never has to wait for one.
        matches!(slots.map(group_of), [Some(a), Some(b)] if a == b || (a.pmu, b.pmu) == (None, None))
    }

    /// Each slot's count and times, summed over the descriptors that are open now. It interrupts every CPU.
    pub fn read(&self) -> io::Result<Vec<RawCount>> {
        let mut sums = vec![RawCount::default(); self.slot_count()];
        for (slot, counter) in self.open_groups().flat_map(OpenGroup::counters) {
            sums[slot] += counter.read()?.unwrap_or_default();
        }
        Ok(sums)
    }

    /// Follows CPUs that came or went, and splits groups that do not run. Call it about once a second. Returns the
    /// CPUs whose descriptors changed.
    pub fn maintain(&mut self) -> Vec<u32> {
        let mut changed = self.follow_hotplug();
        let now = Instant::now();
        for (&cpu, state) in &mut self.cpus {
            if state.regroup(&self.plan, now) | state.open_waiting(&self.plan, cpu) {
                changed.push(cpu);
            }
            for running in state.open.iter().filter(|open| open.health == Health::Runs) {
                running
                    .counters()
                    .for_each(|(slot, _)| self.has_run[slot] = true);
            }
        }
        changed.sort_unstable();
        changed.dedup();
        changed
    }

    /// Whether every group has been seen either to run or to starve.
    pub fn is_settled(&self) -> bool {
        self.open_groups()
            .all(|open| open.health != Health::Untested)
    }

    /// Replaces all of a CPU's descriptors.
    pub fn reopen(&mut self, cpu: u32) {
        if self.cpus.remove(&cpu).is_some() {
            let mut state = self.new_cpu(cpu);
            state.open_waiting(&self.plan, cpu);
            self.cpus.insert(cpu, state);
        }
    }

    /// Closes the hardware counters, for other tools to use. Returns the CPUs whose descriptors changed.
    pub fn release(&mut self) -> Vec<u32> {
        self.released = true;
        self.cpus
            .iter_mut()
            .filter_map(|(&cpu, state)| state.close_hardware().then_some(cpu))
            .collect()
    }

    /// Opens the hardware counters again. Returns the CPUs whose descriptors changed.
    pub fn reacquire(&mut self) -> Vec<u32> {
        if mem::take(&mut self.released) {
            self.cpus.values_mut().for_each(Cpu::queue_hardware);
        }
        self.maintain()
    }

    /// Looks for impossible zeros in each slot's cumulative total over all CPUs.
    pub fn judge(&mut self, totals: &[u64]) {
        self.verdicts = zeros::judge(self.plan.slots(), &totals[..self.slot_count()]);
        for ((verdict, &total), &has_run) in self.verdicts.iter_mut().zip(totals).zip(&self.has_run)
        {
            if total == 0 && !has_run {
                *verdict = Verdict::Unproven;
            }
        }
    }

    /// Whether a slot is known to work. If not, its zero must not be shown.
    pub fn is_proven(&self, slot: usize) -> bool {
        self.verdicts[slot] == Verdict::Works
    }

    fn open_groups(&self) -> impl Iterator<Item = &OpenGroup> {
        self.cpus.values().flat_map(|cpu| &cpu.open)
    }

    fn outage(&self, slot: usize) -> Option<Unavailable> {
        let Slot {
            event, is_hardware, ..
        } = &self.plan.slots[slot];
        let because = |reason, advice: &str| {
            Some(Unavailable {
                reason,
                advice: advice.into(),
            })
        };
        if self.released && *is_hardware {
            return because(
                Reason::Released,
                "The hardware counters are lent to other tools, and return by themselves.",
            );
        }
        let mut open = self
            .open_groups()
            .filter(|open| open.group.holds(slot))
            .peekable();
        if open.peek().is_none() {
            let mut waiting = self.cpus.values().flat_map(|cpu| &cpu.waiting);
            return match waiting
                .find_map(|(group, error)| error.as_ref().filter(|_| group.holds(slot)))
            {
                Some(error) => explain_failure(
                    &self.machine,
                    event,
                    *is_hardware,
                    Privilege::WholeCpu,
                    error,
                )
                .or_else(|| {
                    because(
                        Reason::NeverScheduled,
                        &format!("The counter cannot be reopened: {error}."),
                    )
                }),
                None => because(
                    Reason::NoSuchEvent,
                    "Every CPU that has this event is offline or excluded.",
                ),
            };
        }
        if open.all(|open| open.health == Health::Starved) {
            return because(
                Reason::NeverScheduled,
                "The kernel finds no room for the counter, because others are pinned to the PMU. \
                 Stop the program that pins them, or set kernel.nmi_watchdog to 0.",
            );
        }
        self.verdicts[slot].unavailable()
    }

    /// Going offline kills a CPU's events for good, even if it is back before anyone looks.
    fn follow_hotplug(&mut self) -> Vec<u32> {
        let Ok(mut online) = self.machine.online_cpus() else {
            return Vec::new();
        };
        online.retain(|cpu| !self.excluded.contains(cpu));
        let is_stale = |cpu: &u32, state: &mut Cpu| {
            online.binary_search(cpu).is_err()
                || self.machine.incarnation(*cpu) != state.incarnation
        };
        let gone = self
            .cpus
            .extract_if(.., is_stale)
            .map(|(cpu, _)| cpu)
            .collect();
        for cpu in online {
            if !self.cpus.contains_key(&cpu) {
                self.cpus.insert(cpu, self.new_cpu(cpu));
            }
        }
        gone
    }

    fn new_cpu(&self, cpu: u32) -> Cpu {
        let incarnation = self.machine.incarnation(cpu);
        let pmus = self.machine.core_pmus();
        // A lone PMU may not list a CPU that is still on its way up.
        let has_pmu: Vec<_> = pmus
            .iter()
            .map(|pmu| pmus.len() == 1 || pmu.first_of(&[cpu]).is_some())
            .collect();
        let planned: Vec<_> = self
            .plan
            .groups()
            .iter()
            .filter(|group| group.pmu.is_none_or(|pmu| has_pmu[pmu]))
            .cloned()
            .collect();
        let wanted = planned
            .iter()
            .filter(|group| !(self.released && group.pmu.is_some()));
        let waiting = wanted.map(|group| (group.clone(), None)).collect();
        Cpu {
            incarnation,
            waiting,
            planned,
            open: Vec::new(),
        }
    }
}

/// Opens an event by itself on one CPU of each of its PMUs, to tell its own faults from those of a group.
fn try_alone(
    machine: &Machine,
    cpus: &[u32],
    event: &Event,
    is_needed: bool,
) -> Result<Option<Unavailable>, Error> {
    for (pmu, encoding) in &event.encodings {
        let Some(cpu) = pmu.map_or(Some(cpus[0]), |pmu| machine.core_pmus()[pmu].first_of(cpus))
        else {
            continue;
        };
        let mut attr = encoding.attr();
        attr.set_disabled(1);
        if let Err(cause) = EventFd::open(&attr, Subject::Cpu(cpu), None) {
            return match explain_failure(
                machine,
                &event.name,
                pmu.is_some(),
                Privilege::WholeCpu,
                &cause,
            ) {
                Some(unavailable) if !is_needed => Ok(Some(unavailable)),
                _ => Err(open_error(machine, event, cpu, cause)),
            };
        }
    }
    Ok(None)
}

fn open_error(machine: &Machine, event: &Event, cpu: u32, cause: io::Error) -> Error {
    let advice = match cause.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => machine.permission_advice(Privilege::WholeCpu),
        Some(libc::EMFILE) => "Each counter takes a descriptor on each CPU. Raise the limit on open files.".into(),
        _ => "cpucache needs a kernel with CONFIG_PERF_EVENTS, and a sandbox that allows perf_event_open.".into(),
    };
    Error::Open {
        event: event.name.clone(),
        cpu,
        cause,
        advice,
    }
}
