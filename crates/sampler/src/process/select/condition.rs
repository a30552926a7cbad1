//! One set of selectors, made ready for matching. A new selector is a field of [`Selectors`] and a test here.

use wildmatch::WildMatch;

use super::cgroups::{CgroupPattern, unit_pattern};
use super::{COMM_BYTES, Identity, Selectors, Surroundings, base_name};

pub struct Condition {
    pub selectors: Selectors,
    pub cgroups: Vec<CgroupPattern>,
    units: Vec<WildMatch>,
    uids: Vec<u32>,
    /// The index of its `cmdline` selector in the selection.
    pub cmdline: Option<usize>,
}

impl Condition {
    pub fn new(selectors: Selectors, cmdline: Option<usize>, users: &[(String, u32)]) -> Self {
        let uid = |user: &String| {
            let listed = users.iter().find(|(name, _)| name == user);
            let uid = listed.map(|(_, uid)| *uid).or_else(|| user.parse().ok());
            if uid.is_none() {
                tracing::warn!(
                    "/etc/passwd has no user {user:?}, so that selects nothing; give the uid instead"
                );
            }
            uid
        };
        Self {
            cgroups: selectors
                .cgroup
                .iter()
                .map(|path| CgroupPattern::new(path))
                .collect(),
            units: selectors
                .unit
                .iter()
                .map(|name| unit_pattern(name))
                .collect(),
            uids: selectors.user.iter().filter_map(uid).collect(),
            cmdline,
            selectors,
        }
    }

    /// Whether it looks at the title or the user, which a process changes with no tracepoint to tell.
    pub fn is_volatile(&self) -> bool {
        self.cmdline.is_some() || !self.selectors.user.is_empty()
    }

    /// Whether all selectors but the volatile ones hold. One for a pod that is still awaited is taken to hold.
    pub fn may_hold(&self, process: &Identity, surroundings: &Surroundings) -> bool {
        let Selectors {
            pids,
            comm,
            exe,
            kubernetes,
            ..
        } = &self.selectors;
        let (program, cgroups) = (&process.program, &process.cgroups);
        any_of(pids, |&pid| process.listed_pid == Some(pid))
            && any_of(comm, |name| {
                name.as_bytes()[..name.len().min(COMM_BYTES)] == *process.comm()
            })
            && any_of(exe, |name| {
                [&*program.exe, base_name(&program.exe)].contains(&name.as_bytes())
                    || program.aliases.iter().any(|alias| **alias == *name)
            })
            && any_of(&self.cgroups, |pattern| {
                cgroups.path_under(pattern).is_some()
            })
            && any_of(&self.units, |pattern| {
                cgroups
                    .unit
                    .as_ref()
                    .is_some_and(|unit| pattern.matches(unit))
            })
            && kubernetes.as_ref().is_none_or(|selector| {
                surroundings
                    .pod
                    .map_or(surroundings.awaits_pod, |pod| selector.selects(pod))
            })
    }

    pub fn volatile_selectors_hold(&self, process: &Identity) -> bool {
        self.cmdline
            .is_none_or(|index| process.program.captures(index).is_some())
            && (self.selectors.user.is_empty() || self.uids.contains(&process.uid))
    }

    pub fn awaits_pod(&self, surroundings: &Surroundings) -> bool {
        self.selectors.kubernetes.is_some() && surroundings.awaits_pod
    }
}

/// An empty selector is no condition.
fn any_of<T>(values: &[T], holds: impl Fn(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(holds)
}
