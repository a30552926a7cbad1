//! The groups of one CPU, and which of them are on.

use std::io;
use std::time::Instant;

use super::{Plan, Schedule};
use crate::event_group::EventGroup;
use crate::sys::{Attr, EventFd, Subject};

/// When a group is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// All the time, since it takes no hardware counter.
    Software,
    /// Cycles, by which the others are scaled. It is on unless the whole PMU is lent.
    Cycles,
    /// Unless the PMU is lent.
    Always,
    /// In this turn of the schedule.
    Turn(usize),
}

#[derive(Debug)]
struct Group {
    role: Role,
    slots: Vec<usize>,
    /// The open events, or why they are not open.
    events: Option<io::Result<EventGroup>>,
    is_on: bool,
}

/// What the reader of one CPU's counters must know of each slot. Bit `n` stands for slot `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotMasks {
    /// The event belongs to another type of core, so its true count here is zero.
    pub foreign: u64,
    /// The slot always runs at the same times as the one before it.
    pub runs_with_previous: u64,
    /// The counter is stopped.
    pub off: u64,
    /// The count is scaled up by the first slot's, which is of cycles, or by the second's, which is of instructions.
    pub scaled_by: [u64; 2],
}

#[derive(Debug)]
pub(super) struct Cpu {
    number: u32,
    pub hotplug_generation: Option<u64>,
    /// The index of its core PMU.
    pub pmu: Option<usize>,
    /// Another user of the PMU gets every other turn until then.
    pub shared_until: Option<Instant>,
    /// Until then, those turns include the counter of cycles. The kernel rotates another tool's per-CPU events in by
    /// itself, but a task's own get only what is left, and may be a group that needs every counter.
    pub wholly_shared_until: Option<Instant>,
    /// When its counters were last seen to lose their place.
    pub last_displaced: Option<Instant>,
    groups: Vec<Group>,
    scaled_by: [u64; 2],
    round: Vec<usize>,
    /// The slots that take turns on another type of core and do not exist here, each with its share there. Their
    /// zeros are taken for the same share of the time, or they would outweigh the real counts in an estimate.
    foreign_turns: Vec<(usize, f64)>,
    foreign_off: u64,
    /// The current place in `round`, which wraps.
    step: usize,
    is_lent: bool,
}

impl Cpu {
    pub fn new(
        number: u32,
        hotplug_generation: Option<u64>,
        pmu: Option<usize>,
        plan: &Plan,
    ) -> Self {
        let software = plan
            .software_slots()
            .map(|slot| Group::new(Role::Software, vec![slot]));
        Self {
            number,
            hotplug_generation,
            pmu,
            shared_until: None,
            wholly_shared_until: None,
            scaled_by: [0; 2],
            last_displaced: None,
            groups: software.collect(),
            round: Vec::new(),
            foreign_turns: Vec::new(),
            foreign_off: 0,
            // CPUs are out of step, so that every counter sees some of a program that runs on several.
            step: number as usize,
            is_lent: false,
        }
    }

    /// Closes the hardware groups, and leaves those of its PMU's schedule to be opened, if `schedules` has one.
    pub fn follow(&mut self, schedules: &[Schedule], scaled_by: [u64; 2], plan: &Plan) {
        self.groups.retain(|group| group.role == Role::Software);
        self.round.clear();
        self.shared_until = None;
        self.scaled_by = scaled_by;
        let foreign = self.masks(plan).foreign;
        let shares = |schedule: &Schedule| {
            let slots = schedule
                .turns
                .concat()
                .into_iter()
                .filter(|slot| foreign >> slot & 1 == 1);
            slots
                .map(|slot| (slot, schedule.share(slot)))
                .collect::<Vec<_>>()
        };
        self.foreign_turns = schedules.iter().flat_map(shares).collect();
        self.foreign_off = 0;
        let Some(schedule) = self.pmu.and_then(|pmu| schedules.get(pmu)) else {
            return;
        };
        let (cycles, always) = schedule
            .always
            .iter()
            .partition(|&&slot| slot == 0 && scaled_by[0] != 0);
        for group in [
            Group::new(Role::Cycles, cycles),
            Group::new(Role::Always, always),
        ] {
            if !group.slots.is_empty() {
                self.groups.push(group);
            }
        }
        for (turn, slots) in schedule.turns.iter().enumerate() {
            self.groups
                .push(Group::new(Role::Turn(turn), slots.clone()));
        }
        self.round = schedule.round.clone();
    }

    /// Opens the groups that are not open. Returns whether any did open.
    pub fn open_missing(&mut self, plan: &Plan) -> bool {
        let mut has_opened = false;
        for group in self
            .groups
            .iter_mut()
            .filter(|group| group.open().is_none())
        {
            let pmu = self.pmu.filter(|_| group.role != Role::Software);
            let encodings = group
                .slots
                .iter()
                .filter_map(|&slot| plan.slots[slot].encoding(pmu));
            let attrs = encodings.map(|encoding| Attr {
                read_format: EventFd::FORMAT,
                ..encoding.attr()
            });
            let events = EventGroup::open(attrs, Subject::Cpu(self.number));
            has_opened |= events.is_ok();
            group.events = Some(events);
        }
        self.switch_groups();
        has_opened
    }

    /// Whether a slot is off in every other turn, for another user of the PMU.
    pub fn shares(&self, slot: usize) -> bool {
        let is_kept = slot == 0 && self.scaled_by[0] != 0 && self.wholly_shared_until.is_none();
        self.shared_until.is_some() && !is_kept
    }

    /// Whether anything changes from one turn to the next.
    pub fn takes_turns(&self) -> bool {
        let has_hardware = self.groups.iter().any(|group| group.role != Role::Software);
        let is_shared = has_hardware && (self.shared_until.is_some() || self.is_lent);
        is_shared || !self.round.is_empty() || !self.foreign_turns.is_empty()
    }

    /// Begins the next turn. `publish` learns that a slot is off before it stops, and on after it starts.
    pub fn take_turn<E>(
        &mut self,
        plan: &Plan,
        now: Instant,
        mut publish: impl FnMut(SlotMasks) -> Result<(), E>,
    ) -> Result<(), E> {
        self.shared_until.take_if(|until| now >= *until);
        self.wholly_shared_until.take_if(|until| now >= *until);
        self.is_lent = self.shared_until.is_some() && !self.is_lent;
        self.step += usize::from(!self.is_lent);

        let before = self.masks(plan);
        let due_off = self.slots_where(|group| !self.is_due(group.role));
        let between = SlotMasks {
            off: before.off | due_off,
            ..before
        };
        if between != before {
            publish(between)?;
        }
        self.switch_groups();
        let skipped = self
            .foreign_turns
            .iter()
            .filter(|(_, share)| fastrand::f64() >= *share);
        self.foreign_off = skipped.fold(0, |mask, (slot, _)| mask | 1 << slot);
        let after = self.masks(plan);
        if after != between {
            publish(after)?;
        }
        Ok(())
    }

    pub fn masks(&self, plan: &Plan) -> SlotMasks {
        let mut masks = SlotMasks {
            off: self.slots_where(|group| !group.is_on) | self.foreign_off,
            scaled_by: self.scaled_by,
            ..SlotMasks::default()
        };
        let mut previous_role = None;
        for (index, slot) in plan.slots.iter().enumerate() {
            let role = self
                .group_of(index)
                .filter(|group| group.open().is_some())
                .map(|group| group.role);
            masks.foreign |= u64::from(
                slot.is_hardware
                    && self
                        .pmu
                        .is_none_or(|pmu| slot.encoding(Some(pmu)).is_none()),
            ) << index;
            masks.runs_with_previous |= u64::from(role.is_some() && role == previous_role) << index;
            previous_role = role;
        }
        masks
    }

    /// Each open counter, with its slot.
    pub fn counters(&self) -> impl Iterator<Item = (usize, &EventFd)> {
        self.groups.iter().flat_map(|group| {
            let members = group.open().map_or(&[][..], EventGroup::members);
            group.slots.iter().copied().zip(members)
        })
    }

    /// Why a slot's group did not open.
    pub fn failure(&self, slot: usize) -> Option<&io::Error> {
        self.group_of(slot)?.events.as_ref()?.as_ref().err()
    }

    fn group_of(&self, slot: usize) -> Option<&Group> {
        self.groups.iter().find(|group| group.slots.contains(&slot))
    }

    fn slots_where(&self, holds: impl Fn(&Group) -> bool) -> u64 {
        let groups = self.groups.iter().filter(|group| holds(group));
        groups
            .flat_map(|group| &group.slots)
            .map(|slot| 1 << slot)
            .sum()
    }

    fn is_due(&self, role: Role) -> bool {
        match role {
            Role::Software => true,
            Role::Cycles => !self.is_lent || self.wholly_shared_until.is_none(),
            Role::Always => !self.is_lent,
            Role::Turn(turn) => !self.is_lent && self.round[self.step % self.round.len()] == turn,
        }
    }

    /// Stops groups before it starts others, so that no more are on than fit.
    fn switch_groups(&mut self) {
        for is_on in [false, true] {
            for index in 0..self.groups.len() {
                if self.is_due(self.groups[index].role) == is_on {
                    self.groups[index].switch(is_on);
                }
            }
        }
    }
}

impl Group {
    fn new(role: Role, slots: Vec<usize>) -> Self {
        Self {
            role,
            slots,
            events: None,
            is_on: false,
        }
    }

    fn open(&self) -> Option<&EventGroup> {
        self.events.as_ref()?.as_ref().ok()
    }

    fn switch(&mut self, is_on: bool) {
        if let Some(events) = self.open().filter(|_| self.is_on != is_on) {
            let switched = if is_on {
                events.enable()
            } else {
                events.disable()
            };
            self.is_on = is_on && switched.is_ok();
        }
    }
}

impl Drop for Group {
    /// An eBPF map keeps an event alive, and on the PMU, after its descriptor is closed. Closing a leader also makes
    /// each member a group of its own, so the members are stopped too.
    fn drop(&mut self) {
        for counter in self.open().into_iter().flat_map(EventGroup::members) {
            let _ = counter.disable();
        }
    }
}
