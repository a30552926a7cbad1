//! Which target a process belongs to. Nothing here asks the kernel about a process.

mod identity;
mod rule;
mod selectors;
mod survey;
mod template;
#[cfg(test)]
mod tests;

use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use identity::{Cgroups, Identity, Program, join_arguments};
pub use rule::{Rule, RuleError};
pub use selectors::{PodSelector, Selectors, check_selector};
pub use survey::{Survey, SurveyedProcess, survey};
pub use template::Template;

use crate::Pod;
use identity::Captures;

/// The kernel keeps this much of a thread's name.
const COMM_BYTES: usize = 15;

/// A rule that holds for a process, and the target that it names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Match {
    pub rule: usize,
    pub target: Arc<str>,
}

/// Rules made ready for matching.
#[derive(Default, PartialEq)]
pub(crate) struct Selection {
    rules: Vec<Rule>,
    /// For each rule, its `exe` entries and the files that they link to.
    executables: Vec<Vec<Vec<u8>>>,
    users: HashMap<u32, String>,
}

impl Selection {
    pub fn new(rules: Vec<Rule>) -> Result<Self, RuleError> {
        rules.iter().try_for_each(Rule::validate)?;
        let executables = rules
            .iter()
            .map(|rule| rule.exe.iter().flat_map(|exe| spellings(exe)).collect())
            .collect();
        let users = if rules.iter().any(|rule| rule.names_by("user")) {
            local_users()
        } else {
            HashMap::default()
        };
        Ok(Self {
            rules,
            executables,
            users,
        })
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// For each rule, the index in `new` of the same rule, or else of one with the same name.
    pub fn renumbered_in(&self, new: &Self) -> Vec<Option<usize>> {
        let find = |is_it: &dyn Fn(&Rule) -> bool| new.rules.iter().position(is_it);
        self.rules
            .iter()
            .map(|old| find(&|new| new == old).or_else(|| find(&|new| new.name == old.name)))
            .collect()
    }

    pub fn needs_exe(&self) -> bool {
        self.rules
            .iter()
            .any(|rule| !rule.exe.is_empty() || rule.names_by("exe"))
    }

    pub fn needs_cmdline(&self) -> bool {
        self.rules.iter().any(|rule| !rule.cmdline.is_empty())
    }

    pub fn needs_cgroups(&self) -> bool {
        self.rules
            .iter()
            .flat_map(|rule| &rule.cgroup)
            .any(|path| path != "/")
    }

    pub fn needs_user(&self) -> bool {
        self.rules.iter().any(|rule| rule.names_by("user"))
    }

    /// Runs the patterns once, so that no command line has to be kept.
    pub fn program(&self, exe: &[u8], cmdline: &str) -> Program {
        let base_name = base_name(exe);
        let fits = self.rules.iter().zip(&self.executables).enumerate().filter(
            |(_, (rule, executables))| {
                rule.looks_at_program()
                    && (executables.is_empty()
                        || executables
                            .iter()
                            .any(|wanted| wanted == exe || wanted == base_name))
                    && rule.cmdline.iter().all(|pattern| pattern.is_match(cmdline))
            },
        );
        Program {
            exe: exe.into(),
            fits: fits
                .map(|(index, (rule, _))| (index, captures(rule, cmdline)))
                .collect(),
        }
    }

    /// The first rule that holds for a process.
    pub fn first_match(&self, process: &Identity, pod: Option<&Pod>) -> Option<Match> {
        let (index, rule) = self.rules.iter().enumerate().find(|(index, rule)| {
            (!rule.looks_at_program() || process.program.captures(*index).is_some())
                && (rule.pids.is_empty()
                    || process
                        .listed_pid
                        .is_some_and(|pid| rule.pids.contains(&pid)))
                && (rule.comm.is_empty()
                    || rule.comm.iter().any(|name| is_comm(name, process.comm())))
                && (rule.cgroup.is_empty()
                    || rule
                        .cgroup
                        .iter()
                        .any(|path| process.cgroups.is_under(path)))
                && rule
                    .kubernetes
                    .as_ref()
                    .is_none_or(|selector| pod.is_some_and(|pod| selector.selects(pod)))
        })?;
        let captures = process.program.captures(index).unwrap_or_default();
        let target = rule.name.expand(|variable, name| {
            match (
                captures.iter().find(|(captured, _)| captured == variable),
                variable,
            ) {
                (Some((_, value)), _) => name.push_str(value),
                (None, "comm") => name.push_str(&process.name()),
                (None, "exe") => {
                    name.push_str(&String::from_utf8_lossy(base_name(&process.program.exe)))
                }
                (None, "user") => match self.users.get(&process.uid) {
                    Some(user) => name.push_str(user),
                    None => name.push_str(&process.uid.to_string()),
                },
                (None, "namespace") => name.extend(pod.map(|pod| pod.namespace.as_str())),
                (None, "workload") => name.extend(pod.map(|pod| pod.workload.as_str())),
                // A capture in a branch that the pattern did not take.
                (None, _) => {}
            }
        });
        Some(Match {
            rule: index,
            target: target.into(),
        })
    }

    /// What a process hands down to descendants that no rule matches.
    pub fn bequest(&self, own: Option<Match>, inherited: Option<Match>) -> Option<Match> {
        own.filter(|own| self.rules[own.rule].children)
            .or(inherited)
    }
}

fn is_comm(wanted: &str, comm: &[u8]) -> bool {
    wanted.as_bytes()[..wanted.len().min(COMM_BYTES)] == *comm
}

fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// The kernel knows an executable by its real path, which `/bin/sh` is not.
fn spellings(exe: &str) -> impl Iterator<Item = Vec<u8>> {
    // The file may be gone or yet to come, so as much of the path is resolved as exists.
    let path = Path::new(exe);
    let resolve = |existing: &Path| {
        let mut real = fs::canonicalize(existing).ok()?;
        real.extend(path.strip_prefix(existing).ok()?);
        Some(real)
    };
    let real = exe
        .contains('/')
        .then(|| path.ancestors().find_map(resolve))
        .flatten();
    real.map(|path| path.into_os_string().into_vec())
        .into_iter()
        .chain([exe.as_bytes().to_vec()])
}

fn captures(rule: &Rule, cmdline: &str) -> Captures {
    let value = |variable: &str| {
        let mut patterns = rule
            .cmdline
            .iter()
            .filter(|pattern| pattern.capture_names().any(|n| n == Some(variable)));
        let found = patterns.find_map(|pattern| pattern.captures(cmdline)?.name(variable))?;
        Some((
            variable.to_owned(),
            template::shorten(found.as_str()).to_owned(),
        ))
    };
    rule.name.variables().filter_map(value).collect()
}

/// Not through NSS: a directory server that hangs must not stop collections.
fn local_users() -> HashMap<u32, String> {
    let passwd = fs::read("/etc/passwd").unwrap_or_default();
    let user = |line: &str| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        Some((fields.nth(1)?.parse().ok()?, name.to_owned()))
    };
    // Reversed, so that the first name for a uid wins.
    String::from_utf8_lossy(&passwd)
        .lines()
        .rev()
        .filter_map(user)
        .collect()
}
