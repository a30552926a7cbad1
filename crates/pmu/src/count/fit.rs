//! Finds out, by trying them on the calling thread, which hardware groups the PMU really has room for.
//!
//! The kernel checks a group against an empty PMU, so one can open and yet never run beside the watchdog.

use crate::plan::{Group, Plan};
use crate::sys::{EventFd, Subject};

/// The plan's hardware groups, split until each can run, and whether all can be pinned at once.
pub fn hardware_groups(plan: &Plan) -> (Vec<Group>, bool) {
    let mut untried: Vec<_> = plan.groups().iter().filter(|group| group.pmu.is_some()).cloned().collect();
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
    opened.is_some_and(|groups| groups.iter().all(|members| matches!(members[0].read(), Ok(Some(_)))))
}

fn open_pinned(group: &Group) -> Option<Vec<EventFd>> {
    let mut members = Vec::new();
    for (_, encoding) in &group.members {
        let mut attr = encoding.attr();
        attr.read_format = EventFd::FORMAT;
        attr.set_pinned(members.is_empty().into());
        attr.set_disabled(members.is_empty().into());
        members.push(EventFd::open(&attr, Subject::Thread { tid: 0, cpu: None }, members.first()).ok()?);
    }
    members.first()?.enable().ok()?;
    Some(members)
}
