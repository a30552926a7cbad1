//! One entry of `targets`: which processes, under which name.

use cpucache_text::nearest;
use regex::Regex;

use super::{PodSelector, Selectors, Template};

const BUILT_IN_VARIABLES: [&str; 8] = [
    "comm",
    "exe",
    "user",
    "unit",
    "container",
    "cgroup",
    "namespace",
    "workload",
];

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
    /// In or below any of these cgroups, in any hierarchy. `*` and `?` match within one level.
    pub cgroup: Vec<String>,
    /// In any of these systemd units. `*` and `?` are wildcards, and `nginx` means `nginx.service`.
    pub unit: Vec<String>,
    /// Running as any of these users, by name or by effective uid.
    pub user: Vec<String>,
    /// In one of these pods.
    pub kubernetes: Option<PodSelector>,
    /// A process that any of these selects goes on to the next rule.
    pub except: Vec<Selectors>,
    /// Whether descendants that no rule matches count toward this target.
    pub children: bool,
    /// Whether it passes over a process that an ancestor's rule would take as a descendant.
    pub spares_descendants: bool,
    /// Whether each process gets series of its own.
    pub per_process: bool,
    /// Whether the target also gets series by thread name.
    pub per_thread: bool,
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
        "the target `{0}` has no selector: give it `pids`, `comm`, `exe`, `cmdline`, `cgroup`, `unit`, `user` or `kubernetes`"
    )]
    NoSelector(String),
    /// An `except` has no selector, and so would take every process.
    #[error("an `except` of the target `{0}` has no selector")]
    EmptyExcept(String),
    /// The value does not have the form that its selector takes.
    #[error("`{key}: {value}` can never match: {advice}")]
    Malformed {
        /// The selector.
        key: &'static str,
        /// The value as written.
        value: String,
        /// What to write instead.
        advice: String,
    },
    /// The value is taken literally, and was surely meant as a pattern, a negation or the like.
    #[error("`{key}: {value}` can never match: {advice}")]
    NeverMatches {
        /// The selector.
        key: &'static str,
        /// The value as written.
        value: String,
        /// What to write instead.
        advice: String,
    },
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
            unit: Vec::new(),
            user: Vec::new(),
            kubernetes: None,
            except: Vec::new(),
            children: true,
            spares_descendants: false,
            per_process: true,
            per_thread: false,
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
        if self.selectors().is_empty() {
            return Err(RuleError::NoSelector(self.name.to_string()));
        }
        if self.except.iter().any(Selectors::is_empty) {
            return Err(RuleError::EmptyExcept(self.name.to_string()));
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

    /// Finds a selector's value that can never match. A sampler logs that as an error, and runs the rule as it is.
    pub fn check_values(&self) -> Result<(), RuleError> {
        self.selectors().check_values()?;
        self.except.iter().try_for_each(Selectors::check_values)
    }

    /// Whether it selects or leaves out pods, which only a sampler with [`Settings::pods`](crate::Settings) knows.
    pub fn needs_pods(&self) -> bool {
        self.kubernetes.is_some() || self.except.iter().any(|it| it.kubernetes.is_some())
    }

    pub(super) fn selectors(&self) -> Selectors {
        Selectors {
            pids: self.pids.clone(),
            comm: self.comm.clone(),
            exe: self.exe.clone(),
            cmdline: self.cmdline.clone(),
            cgroup: self.cgroup.clone(),
            unit: self.unit.clone(),
            user: self.user.clone(),
            kubernetes: self.kubernetes.clone(),
        }
    }

    pub(super) fn names_by(&self, variable: &str) -> bool {
        self.name.variables().any(|name| name == variable)
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
            && self.selectors() == other.selectors()
            && self.except == other.except
            && self.children == other.children
            && self.spares_descendants == other.spares_descendants
            && self.per_process == other.per_process
            && self.per_thread == other.per_thread
    }
}
