//! A plan's counters, kept open on every CPU through hotplug, contention and release.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::one_cpu::{Cpu, SlotMasks};
use super::{Error, Fit, Plan, Planned, Request, Schedule, Slot, WhenFull, Zero, random_turn};
use crate::event::{self, Class, Event, explain_failure};
use crate::event_group::EventGroup;
use crate::machine::{Machine, Privilege};
use crate::sys::{RawCount, Subject};
use crate::{Reason, Unavailable};

/// A change of turn interrupts each CPU, so the mean turn grows with their number, between these bounds.
const MEAN_TURN_PER_CPU: Duration = Duration::from_millis(3);
const SHORTEST_MEAN_TURN: Duration = Duration::from_millis(100);
const LONGEST_MEAN_TURN: Duration = Duration::from_millis(400);
/// How long a CPU goes on sharing its PMU after the last sign of another user.
const SHARING_LINGERS: Duration = Duration::from_secs(3);
/// While others take room it is measured again, at intervals that double from the first to the second of these. A
/// trial displaces the counters for a moment, so a PMU that is merely small is tried only at the second.
const FIRST_REFIT: Duration = Duration::from_secs(2);
const RAREST_REFIT: Duration = Duration::from_secs(600);

/// System-wide counters. No more are on than fit, and none is pinned.
#[derive(Debug)]
pub struct CpuCounters {
    machine: Machine,
    plan: Plan,
    excluded: Vec<u32>,
    cpus: BTreeMap<u32, Cpu>,
    released: bool,
    /// By core PMU.
    schedules: Vec<Schedule>,
    /// Those found at the start, or when the watchdog last changed.
    usual_schedules: Vec<Schedule>,
    /// While room is reserved for someone else's event, the schedules to go back to.
    unreserved_schedules: Option<Vec<Schedule>>,
    /// [`SlotMasks::scaled_by`], under the schedules in force.
    scaled_by: [u64; 2],
    /// By slot.
    zeros: Vec<Zero>,
    next_turn: Instant,
    last_fit: LastFit,
}

/// When, and under which settings of the kernel, the schedules were found.
#[derive(Debug)]
struct LastFit {
    at: Instant,
    /// How long to wait before trying again.
    interval: Duration,
    /// Whether the PMU had less room than the catalogue says.
    was_cramped: bool,
    nmi_watchdog: bool,
    mediated_pmu: bool,
}

impl LastFit {
    fn now(machine: &Machine, plan: &Plan, schedules: &[Schedule]) -> Self {
        Self {
            at: Instant::now(),
            interval: FIRST_REFIT,
            was_cramped: schedules != plan.expected_schedules(machine),
            nmi_watchdog: machine.nmi_watchdog(),
            mediated_pmu: machine.has_mediated_pmu(),
        }
    }
}

impl CpuCounters {
    /// Opens what can be opened on every online CPU but the excluded ones. A lack of permission is an error, and
    /// an event that the kernel does not count is unavailable.
    pub fn open(machine: &Machine, request: &Request, exclude_cpus: &[u32]) -> Result<Self, Error> {
        let mut cpus = machine.online_cpus()?;
        cpus.retain(|cpu| !exclude_cpus.contains(cpu));
        if cpus.is_empty() {
            return Err(Error::NoCpus);
        }
        let trial = |event: &Event| try_alone(machine, &cpus, event);
        let mut plan = Plan::with_trial(machine, request, request.measures(), trial)?;
        plan.put_work_first();
        let Fit {
            schedules,
            self_tests,
        } = Fit::find(machine, &plan, WhenFull::LeaveOutTheRest, &[]);
        let mut counters = Self {
            machine: machine.clone(),
            excluded: exclude_cpus.to_vec(),
            cpus: BTreeMap::new(),
            released: false,
            zeros: Zero::of_each(&plan.slots, &self_tests),
            next_turn: Instant::now(),
            last_fit: LastFit::now(machine, &plan, &schedules),
            usual_schedules: schedules.clone(),
            unreserved_schedules: None,
            scaled_by: [0; 2],
            schedules,
            plan,
        };
        counters.apply_schedules();
        counters.maintain();
        for (&cpu, state) in &counters.cpus {
            for (index, slot) in counters.slots().iter().enumerate() {
                // A CPU that is going offline just now is no fault.
                let code = state.failure(index).and_then(io::Error::raw_os_error);
                if let Some(code) = code.filter(|&code| code != libc::ENODEV) {
                    return Err(open_error(
                        machine,
                        &slot.resolved,
                        cpu,
                        io::Error::from_raw_os_error(code),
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
            let outage = planned.slots().find_map(|slot| self.outage(slot));
            let slot = outage.map_or(planned.slot.clone(), Err);
            Planned {
                slot,
                ..planned.clone()
            }
        };
        self.plan.measures().iter().map(now).collect()
    }

    /// The slots whose counts add up to the measure at this index, whether or not they are being counted now.
    pub fn slots_of(&self, measure: usize) -> Vec<usize> {
        self.plan.measures[measure].slots().collect()
    }

    /// The CPUs that are online and not excluded.
    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        self.cpus.keys().copied()
    }

    /// The slots that are open on a CPU.
    pub fn descriptors(&self, cpu: u32) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        let counters = self.cpus.get(&cpu).into_iter().flat_map(Cpu::counters);
        counters.map(|(slot, counter)| (slot, counter.as_fd()))
    }

    /// The state of a CPU's slots.
    pub fn masks(&self, cpu: u32) -> SlotMasks {
        self.cpus
            .get(&cpu)
            .map_or_else(SlotMasks::default, |cpu| cpu.masks(&self.plan))
    }

    /// The share of the time for which a slot is meant to be on, averaged over the CPUs that have its event.
    pub fn share(&self, slot: usize) -> f64 {
        if !self.plan.slots[slot].is_hardware {
            return 1.0;
        }
        let (mut sum, mut cpus) = (0.0, 0_u32);
        for cpu in self.cpus.values() {
            if let Some(pmu) = cpu
                .pmu
                .filter(|_| self.plan.slots[slot].encoding(cpu.pmu).is_some())
            {
                let kept = if cpu.shares(slot) { 0.5 } else { 1.0 };
                sum += kept * self.schedules[pmu].share(slot);
                cpus += 1;
            }
        }
        sum / f64::from(cpus.max(1))
    }

    /// The earlier slot by whose count this one's is to be scaled up: 0 for cycles, or 1 for instructions. `None` is
    /// by time.
    pub fn scaled_by(&self, slot: usize) -> Option<usize> {
        self.scaled_by.iter().position(|mask| mask >> slot & 1 == 1)
    }

    /// Each slot's count and times, summed over the descriptors that are open now. It interrupts every CPU.
    pub fn read(&self) -> io::Result<Vec<RawCount>> {
        let mut sums = vec![RawCount::default(); self.slot_count()];
        for (slot, counter) in self.cpus.values().flat_map(Cpu::counters) {
            sums[slot] += counter.read()?.unwrap_or_default();
        }
        Ok(sums)
    }

    /// Whether any counter is on a PMU, where other tools may want its place.
    pub fn uses_the_pmu(&self) -> bool {
        !self.released && self.slots().iter().any(|slot| slot.is_hardware)
    }

    /// When [`CpuCounters::take_turn`] is next due, if counters take turns.
    pub fn next_turn(&self) -> Option<Instant> {
        self.cpus
            .values()
            .any(Cpu::takes_turns)
            .then_some(self.next_turn)
    }

    /// Begins the next turn, if it is due. `publish` learns that a CPU's slot is off before it stops, and on after it
    /// starts. No descriptor changes.
    pub fn take_turn<E>(
        &mut self,
        now: Instant,
        mut publish: impl FnMut(u32, SlotMasks) -> Result<(), E>,
    ) -> Result<(), E> {
        if now < self.next_turn {
            return Ok(());
        }
        let mut mean = Duration::ZERO;
        for (&number, cpu) in self.cpus.iter_mut().filter(|(_, cpu)| cpu.takes_turns()) {
            cpu.take_turn(&self.plan, now, |masks| publish(number, masks))?;
            mean += MEAN_TURN_PER_CPU;
        }
        self.next_turn = now + random_turn(mean.clamp(SHORTEST_MEAN_TURN, LONGEST_MEAN_TURN));
        Ok(())
    }

    /// Leaves every other turn empty on the CPUs where someone else wants the PMU. Since the last call, a task's own
    /// events were `waiting` for a counter on some, and these counters were `displaced` on others.
    pub fn share_with_others(&mut self, waiting: &[u32], displaced: &[u32], now: Instant) {
        let was_sharing = self.is_sharing();
        for (number, cpu) in &mut self.cpus {
            // One displacement alone is a trial or a brief `stat`, which is over by now.
            let is_displaced_again = displaced.contains(number)
                && cpu
                    .last_displaced
                    .replace(now)
                    .is_some_and(|last| now - last < SHARING_LINGERS);
            if is_displaced_again || waiting.contains(number) {
                cpu.shared_until = Some(now + SHARING_LINGERS);
            }
            if waiting.contains(number) {
                cpu.wholly_shared_until = cpu.shared_until;
            }
        }
        // The newcomer may have pinned a counter, which leaves less room for good.
        if self.is_sharing() && !was_sharing {
            self.last_fit.interval = FIRST_REFIT;
        }
    }

    /// Follows CPUs that came or went, and changes in the room on the PMU. Call it about once a second. Returns the
    /// CPUs whose descriptors changed.
    pub fn maintain(&mut self) -> Vec<u32> {
        let mut changed = self.follow_hotplug();
        if self.uses_the_pmu() && self.unreserved_schedules.is_none() && self.refit() {
            changed.extend(self.apply_schedules());
        }
        for (&number, cpu) in &mut self.cpus {
            if cpu.open_missing(&self.plan) {
                changed.push(number);
            }
        }
        changed.sort_unstable();
        changed.dedup();
        changed
    }

    /// Replaces all of a CPU's descriptors.
    pub fn reopen(&mut self, cpu: u32) {
        if self.cpus.remove(&cpu).is_some() {
            let mut state = self.new_cpu(cpu);
            state.open_missing(&self.plan);
            self.cpus.insert(cpu, state);
        }
    }

    /// Closes the hardware counters, for other tools to use. Returns the CPUs whose descriptors changed.
    pub fn release(&mut self) -> Vec<u32> {
        let was_in_use = self.uses_the_pmu();
        self.released = true;
        if was_in_use {
            self.apply_schedules()
        } else {
            Vec::new()
        }
    }

    /// Opens the hardware counters again. Returns the CPUs whose descriptors changed.
    pub fn reacquire(&mut self) -> Vec<u32> {
        if std::mem::take(&mut self.released) {
            self.apply_schedules();
        }
        self.maintain()
    }

    /// Leaves room for one more event on every CPU, if the essential counters can stay on and none is left out. `None`
    /// takes the room back. Returns whether each CPU must be [reopened](CpuCounters::reopen) for that.
    pub fn reserve(&mut self, event: Option<&str>) -> bool {
        let unreserved = self.unreserved_schedules.take();
        let unreserved = unreserved.unwrap_or_else(|| self.schedules.clone());
        let reserved = event
            .filter(|_| self.uses_the_pmu())
            .and_then(|name| event::resolve(&self.machine, name, false).ok()?.ok())
            .filter(|event| event.class() == Class::Hardware)
            .map(|event| self.try_fit(&[event]).schedules)
            .filter(|schedules| self.plan.keeps_essentials(schedules, &unreserved));
        self.unreserved_schedules = reserved.is_some().then(|| unreserved.clone());
        let schedules = reserved.unwrap_or(unreserved);
        let is_change = schedules != self.schedules;
        self.schedules = schedules;
        is_change
    }

    /// Takes each slot's total over all CPUs. A counter that has moved is believed from then on.
    pub fn judge(&mut self, totals: &[u64]) {
        for (zero, _) in self
            .zeros
            .iter_mut()
            .zip(totals)
            .filter(|(_, total)| **total > 0)
        {
            *zero = Zero::True;
        }
    }

    /// Whether a slot is known to work. If not, its zero must not be shown.
    pub fn is_proven(&self, slot: usize) -> bool {
        self.zeros[slot] == Zero::True
    }

    fn is_sharing(&self) -> bool {
        self.cpus.values().any(|cpu| cpu.shared_until.is_some())
    }

    /// Finds what fits beside these events.
    fn try_fit(&mut self, beside: &[Event]) -> Fit {
        // The trial displaces the open counters. Two trials in a row must not look like another tool.
        for cpu in self.cpus.values_mut() {
            cpu.last_displaced = None;
        }
        Fit::find(&self.machine, &self.plan, WhenFull::LeaveOutTheRest, beside)
    }

    /// Measures the room on the PMU again if it may have changed. Returns whether the counters must be reopened.
    fn refit(&mut self) -> bool {
        let last = &self.last_fit;
        let guests_changed = self.machine.has_mediated_pmu() != last.mediated_pmu;
        let watchdog_changed = self.machine.nmi_watchdog() != last.nmi_watchdog;
        let is_squeezed = self.schedules != self.usual_schedules
            || self.schedules.iter().any(|it| !it.left_out.is_empty());
        let is_due = if self.is_sharing() || last.was_cramped && is_squeezed {
            last.at.elapsed() >= last.interval
        } else {
            last.was_cramped && last.at.elapsed() >= RAREST_REFIT
        };
        if !is_due && !guests_changed && !watchdog_changed {
            return false;
        }
        let longer_interval = (2 * last.interval).min(RAREST_REFIT);
        let fit = self.try_fit(&[]);
        for (zero, tested) in self
            .zeros
            .iter_mut()
            .zip(Zero::of_each(&self.plan.slots, &fit.self_tests))
        {
            if *zero == Zero::Unproven {
                *zero = tested;
            }
        }
        self.last_fit = LastFit::now(&self.machine, &self.plan, &fit.schedules);
        if watchdog_changed {
            self.usual_schedules.clone_from(&fit.schedules);
        }
        if fit.schedules == self.schedules && !guests_changed {
            self.last_fit.interval = longer_interval;
            return false;
        }
        self.schedules = fit.schedules;
        true
    }

    /// Closes every CPU's hardware groups and queues the current ones. Returns the CPUs.
    fn apply_schedules(&mut self) -> Vec<u32> {
        let schedules = if self.released {
            &[]
        } else {
            &self.schedules[..]
        };
        self.scaled_by = self.plan.scaled_by(|slot| {
            let is_always_on = |schedule: &Schedule| schedule.always.contains(&slot);
            self.uses_the_pmu() && self.is_proven(slot) && schedules.iter().all(is_always_on)
        });
        for cpu in self.cpus.values_mut() {
            cpu.follow(schedules, self.scaled_by, &self.plan);
        }
        self.cpus().collect()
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
        if self
            .schedules
            .iter()
            .any(|schedule| schedule.left_out.contains(&slot))
        {
            return because(
                Reason::NeverScheduled,
                "The PMU has no counter to spare. Stop any program that pins counters, set kernel.nmi_watchdog to 0, \
                 or choose fewer under `counters`.",
            );
        }
        if self
            .cpus
            .values()
            .flat_map(Cpu::counters)
            .any(|(open, _)| open == slot)
        {
            return self.zeros[slot].unavailable();
        }
        match self.cpus.values().find_map(|cpu| cpu.failure(slot)) {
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
        }
    }

    /// Going offline kills a CPU's events for good, even if it is back before anyone looks.
    fn follow_hotplug(&mut self) -> Vec<u32> {
        let Ok(mut online) = self.machine.online_cpus() else {
            return Vec::new();
        };
        online.retain(|cpu| !self.excluded.contains(cpu));
        let is_stale = |cpu: &u32, state: &mut Cpu| {
            online.binary_search(cpu).is_err()
                || self.machine.hotplug_generation(*cpu) != state.hotplug_generation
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
        let pmus = self.machine.core_pmus();
        // A lone PMU may not list a CPU that is still on its way up.
        let pmu = pmus
            .iter()
            .position(|pmu| pmus.len() == 1 || pmu.first_of(&[cpu]).is_some());
        let mut state = Cpu::new(cpu, self.machine.hotplug_generation(cpu), pmu, &self.plan);
        if !self.released {
            state.follow(&self.schedules, self.scaled_by, &self.plan);
        }
        state
    }
}

/// Opens an event by itself on one CPU of each of its PMUs, to tell its own faults from those of a group.
fn try_alone(machine: &Machine, cpus: &[u32], event: &Event) -> Result<Option<Unavailable>, Error> {
    for (pmu, encoding) in &event.encodings {
        let Some(cpu) = pmu.map_or(Some(cpus[0]), |pmu| machine.core_pmus()[pmu].first_of(cpus))
        else {
            continue;
        };
        if let Err(cause) = EventGroup::open([encoding.attr()], Subject::Cpu(cpu)) {
            return match explain_failure(
                machine,
                &event.name,
                pmu.is_some(),
                Privilege::WholeCpu,
                &cause,
            ) {
                Some(unavailable) if unavailable.reason != Reason::NoPermission => {
                    Ok(Some(unavailable))
                }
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
