//! One group, open on one CPU, and the watch on whether it runs.

use std::io;
use std::time::{Duration, Instant};

use super::Group;
use crate::event_group::EventGroup;
use crate::sys::{Attr, EventFd, RawCount, Subject};

/// Long enough for each of the most groups to have had a turn, at the slowest tick.
const PATIENCE: Duration = Duration::from_millis(500);
/// Reading a running group interrupts its CPU, so one that was seen to run is left alone this long.
const TRUST: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Untested,
    Runs,
    Starved,
}

#[derive(Debug)]
pub(super) struct OpenGroup {
    pub group: Group,
    pub health: Health,
    counters: EventGroup,
    last_reading: RawCount,
    next_check: Instant,
}

impl OpenGroup {
    pub fn open(group: &Group, cpu: u32) -> io::Result<Self> {
        let attrs = group.members.iter().map(|(_, encoding)| Attr {
            read_format: EventFd::FORMAT,
            ..encoding.attr()
        });
        let counters = EventGroup::open(attrs, Subject::Cpu(cpu))?;
        counters.enable()?;
        let health = if group.pmu.is_some() {
            Health::Untested
        } else {
            Health::Runs
        };
        Ok(Self {
            group: group.clone(),
            health,
            counters,
            last_reading: RawCount::default(),
            next_check: Instant::now(),
        })
    }

    /// Each member's slot and counter.
    pub fn counters(&self) -> impl Iterator<Item = (usize, &EventFd)> {
        self.group
            .members
            .iter()
            .map(|(slot, _)| *slot)
            .zip(self.counters.members())
    }

    /// Updates `health`, if a look is due.
    pub fn check(&mut self, now: Instant) {
        if self.group.pmu.is_none() || now < self.next_check {
            return;
        }
        let Ok(Some(reading)) = self.counters.members()[0].read() else {
            return;
        };
        if reading.running > self.last_reading.running {
            (self.health, self.last_reading, self.next_check) =
                (Health::Runs, reading, now + TRUST);
        } else if Duration::from_nanos(reading.enabled.saturating_sub(self.last_reading.enabled))
            >= PATIENCE
        {
            self.health = Health::Starved;
        }
    }
}

impl Drop for OpenGroup {
    /// An eBPF map keeps an event alive, and on the PMU, after its descriptor is closed. Closing a leader also makes
    /// each member a group of its own, so the members are stopped too.
    fn drop(&mut self) {
        let _ = self.counters.disable();
        for counter in self.counters.members() {
            let _ = counter.disable();
        }
    }
}
