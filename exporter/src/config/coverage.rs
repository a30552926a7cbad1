//! Tells when one rule takes every process that a later one asks for.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::{Path, PathBuf};

use cpucache_sampler::Rule;

/// The kernel keeps this much of a name.
const COMM_BYTES: usize = 15;

/// A rule's selectors as sets.
pub struct Coverage {
    pids: HashSet<u32>,
    comm: HashSet<Vec<u8>>,
    exe: HashSet<String>,
    patterns: HashSet<String>,
    cgroups: HashSet<PathBuf>,
    units: HashSet<String>,
    users: HashSet<String>,
    has_exceptions: bool,
    pods_only: bool,
    namespaces: HashSet<String>,
    labels: HashSet<(String, String)>,
}

impl Coverage {
    pub fn of(rule: &Rule) -> Self {
        let pods = rule.kubernetes.clone().unwrap_or_default();
        let anywhere = rule.cgroup.is_empty().then_some("/");
        let cgroups = rule.cgroup.iter().map(String::as_str).chain(anywhere);
        Self {
            pids: rule.pids.iter().copied().collect(),
            comm: rule
                .comm
                .iter()
                .map(|name| name.bytes().take(COMM_BYTES).collect())
                .collect(),
            exe: rule.exe.iter().cloned().collect(),
            patterns: rule.cmdline.iter().map(ToString::to_string).collect(),
            cgroups: cgroups.map(|path| Path::new("/").join(path)).collect(),
            units: rule.unit.iter().cloned().collect(),
            users: rule.user.iter().cloned().collect(),
            has_exceptions: !rule.except.is_empty(),
            pods_only: rule.kubernetes.is_some(),
            namespaces: pods.namespaces.into_iter().collect(),
            labels: pods.labels.into_iter().collect(),
        }
    }

    /// True only where that is certain: different patterns are taken to match different processes.
    pub fn covers(&self, later: &Self) -> bool {
        !self.has_exceptions
            && allows_all(&self.units, &later.units)
            && allows_all(&self.users, &later.users)
            && allows_all(&self.pids, &later.pids)
            && allows_all(&self.comm, &later.comm)
            && allows_all(&self.exe, &later.exe)
            && self.patterns.is_subset(&later.patterns)
            && (later.pods_only || !self.pods_only)
            && allows_all(&self.namespaces, &later.namespaces)
            && self.labels.is_subset(&later.labels)
            && later.cgroups.iter().all(|path| {
                path.ancestors()
                    .any(|ancestor| self.cgroups.contains(ancestor))
            })
    }
}

/// For lists of alternatives, where an empty one allows anything.
fn allows_all<T: Eq + Hash>(earlier: &HashSet<T>, later: &HashSet<T>) -> bool {
    earlier.is_empty() || (!later.is_empty() && later.is_subset(earlier))
}
