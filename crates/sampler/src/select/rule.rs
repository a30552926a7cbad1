//! One entry of `targets`: which processes, under which name.

use std::collections::BTreeMap;

use cpucache_text::nearest;
use regex::Regex;

use super::Template;
use crate::Pod;

const BUILT_IN_VARIABLES: [&str; 5] = ["comm", "exe", "user", "namespace", "workload"];

/// Selects processes for a target. Every selector that is not empty must hold.
///
/// ```
/// use cpucache_sampler::{Rule, Template};
///
/// let redis = Rule { comm: vec!["redis-server".into()], ..Rule::named(Template::fixed("redis")) };
/// assert!(redis.validate().is_ok());
/// ```
#[derive(Clone, Debug)]
pub struct Rule {
    /// The target's name.
    pub name: Template,
    /// Any of these processes, and never a later one with the same pid.
    pub pids: Vec<u32>,
    /// Any of these names of the main thread. Only the first 15 bytes are compared, as the kernel keeps no more.
    pub comm: Vec<String>,
    /// Any of these executables: a base name, or a path if it has a slash.
    pub exe: Vec<String>,
    /// All of these patterns, in the arguments joined by spaces.
    pub cmdline: Vec<Regex>,
    /// In or below any of these cgroups, in any hierarchy.
    pub cgroup: Vec<String>,
    /// In one of these pods.
    pub kubernetes: Option<PodSelector>,
    /// Whether descendants that no rule matches count toward this target.
    pub children: bool,
    /// Whether each process gets series of its own.
    pub per_process: bool,
}

/// Selects pods. An empty one selects them all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodSelector {
    /// Any of these namespaces.
    pub namespaces: Vec<String>,
    /// All of these labels.
    pub labels: BTreeMap<String, String>,
}

/// Why a rule cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    /// The name is blank.
    #[error("a target's name cannot be empty")]
    EmptyName,
    /// The name has `{{` with no `}}`.
    #[error("the name `{0}` opens `{{{{` and never closes it")]
    Unclosed(String),
    /// Nothing selects a process.
    #[error(
        "the target `{0}` has no selector: give it `pids`, `comm`, `exe`, `cmdline`, `cgroup` or `kubernetes`"
    )]
    NoSelector(String),
    /// A variable is neither built in nor captured.
    #[error("`{{{{{variable}}}}}` is neither built in nor captured by `cmdline`; {}", hint(nearest.as_deref()))]
    UnknownVariable {
        /// The variable as written.
        variable: String,
        /// The valid variable most like it, if one is close.
        nearest: Option<String>,
    },
}

fn hint(nearest: Option<&str>) -> String {
    match nearest {
        Some(nearest) => format!("did you mean `{{{{{nearest}}}}}`?"),
        None => format!("built in are `{}`", BUILT_IN_VARIABLES.join("`, `")),
    }
}

impl Rule {
    /// A rule with no selector yet, which follows children and gives each process its own series.
    pub fn named(name: Template) -> Self {
        Self {
            name,
            pids: Vec::new(),
            comm: Vec::new(),
            exe: Vec::new(),
            cmdline: Vec::new(),
            cgroup: Vec::new(),
            kubernetes: None,
            children: true,
            per_process: true,
        }
    }

    /// Every user-space process, in targets named `{{comm}}`.
    pub fn by_comm() -> Self {
        Self {
            cgroup: vec!["/".to_owned()],
            ..Self::named(Template::variable("comm"))
        }
    }

    /// Checks that the rule has a selector, and a value for each variable in its name.
    pub fn validate(&self) -> Result<(), RuleError> {
        let selectors = self.pids.len()
            + self.comm.len()
            + self.exe.len()
            + self.cmdline.len()
            + self.cgroup.len();
        if selectors == 0 && self.kubernetes.is_none() {
            return Err(RuleError::NoSelector(self.name.to_string()));
        }
        let captures = || {
            self.cmdline
                .iter()
                .flat_map(|pattern| pattern.capture_names().flatten())
        };
        let valid = || captures().chain(BUILT_IN_VARIABLES);
        match self
            .name
            .variables()
            .find(|variable| valid().all(|name| name != *variable))
        {
            None => Ok(()),
            Some(variable) => Err(RuleError::UnknownVariable {
                variable: variable.to_owned(),
                nearest: nearest(variable, valid()).map(str::to_owned),
            }),
        }
    }

    pub(super) fn looks_at_program(&self) -> bool {
        !self.exe.is_empty() || !self.cmdline.is_empty()
    }

    pub(super) fn names_by(&self, variable: &str) -> bool {
        self.name.variables().any(|name| name == variable)
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        let Self {
            name,
            pids,
            comm,
            exe,
            cmdline,
            cgroup,
            kubernetes,
            children,
            per_process,
        } = self;
        (name, pids, comm, exe, cgroup)
            == (
                &other.name,
                &other.pids,
                &other.comm,
                &other.exe,
                &other.cgroup,
            )
            && (kubernetes, children, per_process)
                == (&other.kubernetes, &other.children, &other.per_process)
            && cmdline
                .iter()
                .map(Regex::as_str)
                .eq(other.cmdline.iter().map(Regex::as_str))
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
