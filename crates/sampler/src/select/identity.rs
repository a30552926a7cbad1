//! What is known of a process when rules are matched against it.

use std::borrow::Cow;
use std::sync::Arc;

use crate::container::Placement;

/// Everything that selectors look at. A forked child shares its parent's parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    /// The pid, if this is the very process that a `pids` selector meant.
    pub listed_pid: Option<u32>,
    /// As the kernel keeps it: ended by a zero byte.
    pub raw_comm: [u8; 16],
    pub uid: u32,
    pub program: Arc<Program>,
    pub cgroups: Arc<Cgroups>,
}

impl Identity {
    pub fn comm(&self) -> &[u8] {
        self.raw_comm
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
    }

    pub fn set_comm(&mut self, comm: &[u8]) {
        let length = comm.len().min(super::COMM_BYTES);
        self.raw_comm = [0; 16];
        self.raw_comm[..length].copy_from_slice(&comm[..length]);
    }

    pub fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.comm())
    }
}

/// What an executable and its command line mean to the rules.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Program {
    pub exe: Box<[u8]>,
    /// The rules that have an `exe` or `cmdline` and that it fits, in order.
    pub(super) fits: Box<[(usize, Captures)]>,
}

/// The names and values of the captures that a rule's template uses.
pub(super) type Captures = Vec<(String, String)>;

impl Program {
    /// `None` if it does not fit the rule.
    pub(super) fn captures(&self, rule: usize) -> Option<&[(String, String)]> {
        Some(
            &self.fits[self
                .fits
                .binary_search_by_key(&rule, |(rule, _)| *rule)
                .ok()?]
            .1,
        )
    }
}

/// Turns the kernel's zero-separated arguments into the text that patterns see.
pub(crate) fn join_arguments(raw: &[u8]) -> String {
    let raw = &raw[..raw.len().min(cpucache_ebpf::MAX_CMDLINE_BYTES)];
    String::from_utf8_lossy(raw)
        .trim_end_matches('\0')
        .replace('\0', " ")
}

/// A process's cgroup in each hierarchy where it is not at the root.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Cgroups {
    paths: Vec<(u32, String)>,
    pub placement: Placement,
}

impl Cgroups {
    /// Takes hierarchy ids with their paths.
    pub fn new(mut paths: Vec<(u32, String)>) -> Self {
        paths.sort_unstable();
        let placement = paths
            .iter()
            .map(|(_, path)| Placement::of(path))
            .max_by_key(Placement::detail);
        Self {
            paths,
            placement: placement.unwrap_or_default(),
        }
    }

    /// With these hierarchies changed. Where the new path is not known, the old one is the best guess.
    pub fn moved(&self, moves: Vec<(u32, Option<String>)>) -> Self {
        let mut paths = self.paths.clone();
        for (hierarchy, path) in moves
            .into_iter()
            .filter_map(|(hierarchy, path)| Some((hierarchy, path?)))
        {
            paths.retain(|(other, _)| *other != hierarchy);
            paths.extend((!path.is_empty()).then_some((hierarchy, path)));
        }
        Self::new(paths)
    }

    pub fn is_under(&self, ancestor: &str) -> bool {
        let ancestor = ancestor.trim_matches('/');
        let is_below = |path: &str| {
            let rest = path.trim_start_matches('/').strip_prefix(ancestor);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        ancestor.is_empty() || self.paths.iter().any(|(_, path)| is_below(path))
    }
}
