//! Opening events as a group, which the kernel runs together or not at all.

use std::io;

use crate::machine::Machine;
use crate::sys::{Attr, EventFd, Subject, abi};

/// Opened events. The first one leads: it is opened stopped, and starts and stops them all.
#[derive(Debug, Default)]
pub struct EventGroup {
    members: Vec<EventFd>,
}

impl EventGroup {
    /// Opens all the events, or none.
    pub fn open(attrs: impl IntoIterator<Item = Attr>, subject: Subject<'_>) -> io::Result<Self> {
        let mut group = Self::default();
        for attr in attrs {
            group.add(attr, subject)?;
        }
        Ok(group)
    }

    /// Opens one more member. A failure leaves the group as it was.
    pub fn add(&mut self, mut attr: Attr, subject: Subject<'_>) -> io::Result<&EventFd> {
        let leader = self.members.first();
        attr.set_disabled(leader.is_none().into());
        if leader.is_some() {
            // These are for the leader alone.
            attr.set_pinned(0);
            attr.set_enable_on_exec(0);
        }
        let member = open_with_guest_setting(attr, |attr| EventFd::open(attr, subject, leader))?;
        self.members.push(member);
        Ok(&self.members[self.members.len() - 1])
    }

    /// The members, in the order in which they were opened.
    pub fn members(&self) -> &[EventFd] {
        &self.members
    }

    /// Starts every member.
    #[inline]
    pub fn enable(&self) -> io::Result<()> {
        self.members.first().map_or(Ok(()), EventFd::enable)
    }

    /// Stops every member.
    #[inline]
    pub fn disable(&self) -> io::Result<()> {
        self.members.first().map_or(Ok(()), EventFd::disable)
    }
}

/// A counter includes KVM guests where it can, because a virtual machine evicts its neighbours like any process.
/// Samples of a guest cannot be resolved, and KVM starts no guest with a mediated PMU while an event includes guests.
fn open_with_guest_setting<T>(
    mut attr: Attr,
    open: impl Fn(&Attr) -> io::Result<T>,
) -> io::Result<T> {
    if matches!(
        attr.type_,
        abi::PERF_TYPE_SOFTWARE | abi::PERF_TYPE_TRACEPOINT | abi::PERF_TYPE_BREAKPOINT
    ) {
        return open(&attr);
    }
    let exclude_guest = attr.sample_period != 0 || Machine::detect().has_mediated_pmu();
    attr.set_exclude_guest(exclude_guest.into());
    open(&attr).or_else(|refusal| {
        // Apple's driver may insist on the flag, while AMD's IBS and `msr` refuse it.
        if !matches!(
            refusal.raw_os_error(),
            Some(libc::EINVAL | libc::EOPNOTSUPP)
        ) {
            return Err(refusal);
        }
        attr.set_exclude_guest((!exclude_guest).into());
        open(&attr).map_err(|_| refusal)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The flag with which an event opens on a PMU that answers `errno` to one value of it.
    fn exclude_guest(sample_period: u64, refused: u64, errno: i32) -> io::Result<u64> {
        let mut attr = Attr {
            type_: abi::PERF_TYPE_RAW,
            ..Attr::default()
        };
        attr.sample_period = sample_period;
        open_with_guest_setting(attr, |attr| match attr.exclude_guest() {
            flag if flag == refused => Err(io::Error::from_raw_os_error(errno)),
            flag => Ok(flag),
        })
    }

    #[test]
    fn an_event_opens_whether_its_pmu_needs_exclude_guest_or_refuses_it() {
        let apple = exclude_guest(0, 0, libc::EOPNOTSUPP);
        let ibs = exclude_guest(1000, 1, libc::EINVAL);
        assert_eq!((apple.unwrap(), ibs.unwrap()), (1, 0));
        assert!(exclude_guest(1000, 1, libc::EACCES).is_err());
    }
}
