//! Counters that start and stop together.

use std::io;
use std::sync::Arc;

use crate::RawCount;
use crate::event_group::EventGroup;
use crate::sys::UserPage;

/// Where an opened counter's counts go.
#[derive(Debug)]
pub struct Member {
    pub page: Option<UserPage>,
    pub slot: usize,
    pub stands_for: Span,
}

/// The time that a counter's count is scaled up to. With several types of core, a thread has a counter for each type,
/// and each is enabled even while the thread is on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// All the time that it was enabled.
    Enabled,
    /// None, since that time is given by its slot's counter for another type of core, or by the stopwatch of the turns.
    Nothing,
    /// Only the time that it ran: it is pinned, and meant for one type of core or for a cgroup.
    Running,
}

impl Span {
    fn apply(self, count: RawCount) -> RawCount {
        match self {
            Self::Enabled => count,
            Self::Nothing => RawCount {
                enabled: 0,
                ..count
            },
            Self::Running => RawCount {
                enabled: count.running,
                ..count
            },
        }
    }
}

/// At least one counter. The first leads.
#[derive(Debug)]
pub struct OpenGroup {
    pub events: Arc<EventGroup>,
    pub members: Vec<Member>,
    /// Whether it is started and stopped by [`Turns`](super::turns::Turns).
    pub takes_turns: bool,
    /// Whether one read returns all members. Such a read of inherited counters can fail while a child forks or exits.
    pub read_as_one: bool,
}

impl OpenGroup {
    /// Passes each slot's count to `each`, or `None` if the group was pinned and lost its place.
    pub fn read(&self, mut each: impl FnMut(usize, Option<RawCount>)) -> io::Result<()> {
        let mut report = |place: usize, count: Option<RawCount>| {
            let Member {
                slot, stands_for, ..
            } = self.members[place];
            each(slot, count.map(|count| stands_for.apply(count)));
        };
        if self.read_in_user_space(|place, count| report(place, Some(count))) {
            return Ok(());
        }
        let events = self.events.members();
        if self.read_as_one {
            if !events[0].read_group(|place, count| report(place, Some(count)))? {
                (0..self.members.len()).for_each(|place| report(place, None));
            }
            return Ok(());
        }
        let leading = events[0].read()?;
        report(0, leading);
        for (place, event) in events.iter().enumerate().skip(1) {
            report(place, leading.and(event.read()?));
        }
        Ok(())
    }

    /// Reads all members without a system call, or none of them.
    pub fn read_in_user_space(&self, mut each: impl FnMut(usize, RawCount)) -> bool {
        if self.members[0].page.is_none() {
            return false;
        }
        let mut counts = [RawCount::default(); crate::plan::MAX_SLOTS];
        let Some(counts) = counts.get_mut(..self.members.len()) else {
            return false;
        };
        for (member, count) in self.members.iter().zip(&mut *counts) {
            let Some(read) = member.page.as_ref().and_then(UserPage::read) else {
                return false;
            };
            *count = read;
        }
        counts
            .iter()
            .enumerate()
            .for_each(|(place, &count)| each(place, count));
        true
    }
}
