//! The groups of one CPU. Each method that returns a bool tells whether descriptors changed.

use std::io;
use std::time::Instant;

use super::open_group::{Health, OpenGroup};
use super::{Group, Plan};

#[derive(Debug)]
pub(super) struct Cpu {
    pub incarnation: Option<u64>,
    /// The plan's groups that belong on this CPU.
    pub planned: Vec<Group>,
    pub open: Vec<OpenGroup>,
    /// Groups yet to open, each with the last failure to do so.
    pub waiting: Vec<(Group, Option<io::Error>)>,
}

impl Cpu {
    pub fn open_waiting(&mut self, plan: &Plan, cpu: u32) -> bool {
        let before = self.open.len();
        let mut queue: Vec<_> = self
            .waiting
            .drain(..)
            .rev()
            .map(|(group, _)| group)
            .collect();
        // The PMU has fewer counters than planned for, as in many virtual machines.
        let is_too_big =
            |error: &io::Error| matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSPC));
        while let Some(group) = queue.pop() {
            match OpenGroup::open(&group, cpu) {
                Ok(open) => self.open.push(open),
                Err(error) if group.members.len() > 1 && is_too_big(&error) => {
                    queue.extend(plan.split(&group).into_iter().rev());
                }
                Err(error) => self.waiting.push((group, Some(error))),
            }
        }
        self.open.len() > before
    }

    pub fn regroup(&mut self, plan: &Plan, now: Instant) -> bool {
        let mut recovered = false;
        for open in &mut self.open {
            let was_starved = open.health == Health::Starved;
            open.check(now);
            recovered |= was_starved && open.health == Health::Runs;
        }
        // Whatever held the PMU has gone, so the ratios can be together again.
        if recovered {
            self.close_hardware();
            self.queue_hardware();
            return true;
        }
        let can_split =
            |open: &mut OpenGroup| open.health == Health::Starved && open.group.members.len() > 1;
        let parts: Vec<_> = self
            .open
            .extract_if(.., can_split)
            .flat_map(|open| plan.split(&open.group))
            .collect();
        self.waiting
            .extend(parts.iter().map(|part| (part.clone(), None)));
        !parts.is_empty()
    }

    pub fn close_hardware(&mut self) -> bool {
        self.waiting.retain(|(group, _)| group.pmu.is_none());
        self.open
            .extract_if(.., |open| open.group.pmu.is_some())
            .count()
            > 0
    }

    pub fn queue_hardware(&mut self) {
        let hardware = self.planned.iter().filter(|group| group.pmu.is_some());
        self.waiting
            .extend(hardware.map(|group| (group.clone(), None)));
    }
}
