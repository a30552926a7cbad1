//! The selectors of a rule or of its `except`, and the values that no process can have.

use std::collections::BTreeMap;

use cpucache_ebpf::MAX_CGROUP_LEVELS;
use regex::Regex;

use super::RuleError;
use super::cgroups::is_unit;
use crate::Pod;

/// Selects processes. Every field that is not empty must hold, and means what it does in [`Rule`](crate::Rule).
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "`Rule` describes each field")]
pub struct Selectors {
    pub pids: Vec<u32>,
    pub comm: Vec<String>,
    pub exe: Vec<String>,
    pub cmdline: Vec<Regex>,
    pub cgroup: Vec<String>,
    pub unit: Vec<String>,
    pub user: Vec<String>,
    pub kubernetes: Option<PodSelector>,
}

/// Selects pods. An empty one selects them all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodSelector {
    /// Any of these namespaces.
    pub namespaces: Vec<String>,
    /// All of these labels.
    pub labels: BTreeMap<String, String>,
}

impl Selectors {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn check_values(&self) -> Result<(), RuleError> {
        for (key, values) in self.names() {
            for value in values {
                check_selector(key, value)?;
            }
        }
        Ok(())
    }

    fn patterns(&self) -> impl Iterator<Item = &str> {
        self.cmdline.iter().map(Regex::as_str)
    }

    fn names(&self) -> [(&'static str, &[String]); 5] {
        [
            ("comm", &self.comm),
            ("exe", &self.exe),
            ("cgroup", &self.cgroup),
            ("unit", &self.unit),
            ("user", &self.user),
        ]
    }
}

impl PartialEq for Selectors {
    fn eq(&self, other: &Self) -> bool {
        self.pids == other.pids
            && self.names() == other.names()
            && self.patterns().eq(other.patterns())
            && self.kubernetes == other.kubernetes
    }
}

impl PodSelector {
    pub(super) fn selects(&self, pod: &Pod) -> bool {
        (self.namespaces.is_empty() || self.namespaces.contains(&pod.namespace))
            && self
                .labels
                .iter()
                .all(|(key, value)| pod.labels.get(key) == Some(value))
    }
}

/// Refuses a value of `comm`, `exe`, `cgroup`, `unit` or `user` that no process can have.
///
/// ```
/// assert!(cpucache_sampler::check_selector("exe", "etcd").is_ok());
/// assert!(cpucache_sampler::check_selector("exe", "^etcd$").is_err());
/// ```
pub fn check_selector(key: &'static str, value: &str) -> Result<(), RuleError> {
    let value = value.to_owned();
    if let Some(advice) = malformed(key, &value) {
        Err(RuleError::Malformed { key, value, advice })
    } else if let Some(advice) = mistaken(key, &value) {
        Err(RuleError::NeverMatches { key, value, advice })
    } else {
        Ok(())
    }
}

/// Advice for a value that does not have the form that its selector takes.
fn malformed(key: &str, value: &str) -> Option<String> {
    let levels = value.split('/').filter(|level| !level.is_empty()).count();
    let advice = match key {
        "comm" | "exe" | "user" if value.contains('*') => {
            "only `cgroup` and `unit` take a wildcard, and only `cmdline` takes patterns"
        }
        "exe" if value.contains('/') && !value.starts_with('/') => {
            "it is a relative path; give the base name, or the path from `/`"
        }
        "unit" if value.contains('/') || value.ends_with(".slice") => {
            "a slice or a path is selected with `cgroup`, as in `cgroup: /system.slice`"
        }
        "unit"
            if [".timer", ".path", ".target"]
                .iter()
                .any(|kind| value.ends_with(kind)) =>
        {
            "such a unit has no processes; name the service that it starts"
        }
        "cgroup" if value.starts_with("/sys/fs/cgroup") || value.contains(":/") => {
            "write it as the last field of /proc/PID/cgroup has it, such as `/system.slice/cron.service`"
        }
        "cgroup" if value.contains("**") => {
            "`*` matches within one level, and a cgroup already includes all below it"
        }
        "cgroup" if levels > MAX_CGROUP_LEVELS => {
            return Some(format!(
                "the path has more than {MAX_CGROUP_LEVELS} levels; select a cgroup above it"
            ));
        }
        _ => return None,
    };
    Some(advice.to_owned())
}

/// Advice for a value that could be a name, but was surely meant as something else.
fn mistaken(key: &str, value: &str) -> Option<String> {
    // The names of Samba's machine accounts end in `$`.
    let is_anchored = value.starts_with('^') || (value.ends_with('$') && key != "user");
    if let Some(negated) = value.strip_prefix('!') {
        Some(format!(
            "to leave processes out, write `except: {{{key}: {negated}}}`"
        ))
    } else if is_anchored {
        Some("only `cmdline` takes patterns, so write the plain name".into())
    } else if key == "exe" && value.ends_with('/') {
        Some("it is a folder; give the file's path".into())
    } else if key == "cgroup" && is_unit(value) && !value.contains('/') && value != "init.scope" {
        Some(format!(
            "a path starts at the root, so write `unit: {value}` or `cgroup: /system.slice/{value}`"
        ))
    } else {
        None
    }
}
