//! Finds out, by trying them on the calling thread, which hardware groups the PMU really has room for.
//!
//! The kernel checks a group against an empty PMU, so one can open and yet never run beside the watchdog.

use std::io;

use crate::event::Encoding;
use crate::plan::{Group, Plan};
use crate::sys::{EventFd, Subject};

/// The plan's hardware groups, split until each can run, and whether all can be pinned at once.
pub fn hardware_groups(plan: &Plan) -> (Vec<Group>, bool) {
    let mut untried: Vec<_> = plan
        .groups()
        .iter()
        .filter(|group| group.pmu.is_some())
        .cloned()
        .collect();
    if !plan.multiplexes() && run_pinned(&untried) {
        return (untried, true);
    }
    untried.reverse();
    let mut groups = Vec::new();
    while let Some(group) = untried.pop() {
        let parts = plan.split(&group);
        if parts.is_empty() || run_pinned(std::slice::from_ref(&group)) {
            groups.push(group);
        } else {
            untried.extend(parts.into_iter().rev());
        }
    }
    (groups, false)
}

fn run_pinned(groups: &[Group]) -> bool {
    let opened: Option<Vec<_>> = groups.iter().map(open_pinned).collect();
    // A pinned group that finds no room reads as end of file.
    let runs = |leader: &EventFd| matches!(leader.read(), Ok(Some(_)));
    opened.is_some_and(|groups| {
        groups
            .iter()
            .filter_map(|members| members.first())
            .all(runs)
    })
}

fn open_pinned(group: &Group) -> Option<Vec<EventFd>> {
    let mut members = Vec::new();
    for (_, encoding) in &group.members {
        match open(encoding, members.first()) {
            Ok(member) => members.push(member),
            // An event that the kernel refuses even alone takes no room.
            Err(_) if members.is_empty() || open(encoding, None).is_err() => {}
            Err(_) => return None,
        }
    }
    members.first().map_or(Ok(()), EventFd::enable).ok()?;
    Some(members)
}

fn open(encoding: &Encoding, leader: Option<&EventFd>) -> io::Result<EventFd> {
    let mut attr = encoding.attr();
    attr.read_format = EventFd::FORMAT;
    attr.set_pinned(leader.is_none().into());
    attr.set_disabled(leader.is_none().into());
    EventFd::open(&attr, Subject::Thread { tid: 0, cpu: None }, leader)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::abi;

    #[test]
    fn an_event_that_the_machine_lacks_does_not_keep_the_others_from_being_pinned() {
        let [real, missing] = [abi::PERF_TYPE_SOFTWARE, 1 << 30].map(|kind| Encoding {
            kind,
            exclude_kernel: true,
            ..Encoding::default()
        });
        let group = Group {
            pmu: Some(0),
            members: (0..).zip([missing, real, missing, real]).collect(),
        };
        assert_eq!(open_pinned(&group).unwrap().len(), 2);
        assert!(run_pinned(&[group]));
    }
}
