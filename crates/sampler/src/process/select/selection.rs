//! All the rules, made ready for matching.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use regex::Regex;

use super::cgroups::CgroupPattern;
use super::condition::Condition;
use super::identity::Captures;
use super::links::Links;
use super::{
    CmdlineMatches, Identity, Program, Rule, RuleError, Selectors, Surroundings, base_name,
    template,
};
use crate::process::host;

/// A rule that holds for a process, and the target that it names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    pub rule: usize,
    pub target: Arc<str>,
}

pub enum Outcome {
    Decided {
        found: Option<Match>,
        /// Whether another title or user could change that.
        may_change: bool,
    },
    /// It depends on a name that the API server may yet give.
    Undecided,
}

#[derive(Default)]
pub struct Selection {
    rules: Vec<Rule>,
    /// By rule.
    entries: Vec<Entry>,
    cmdlines: Vec<CmdlineSelector>,
    links: Links,
    user_names: HashMap<u32, String>,
}

struct Entry {
    condition: Condition,
    exceptions: Vec<Condition>,
    is_volatile: bool,
}

/// Patterns that must all hold, and the captures to keep.
struct CmdlineSelector {
    patterns: Vec<Regex>,
    variables: Vec<String>,
}

impl Selection {
    pub fn new(rules: Vec<Rule>, host_root: &Path) -> Result<Self, RuleError> {
        rules.iter().try_for_each(Rule::validate)?;
        let users = host::users(host_root);
        let mut selection = Self::default();
        for rule in &rules {
            if let Err(error) = rule.check_values() {
                tracing::error!("in the target `{}`, {error}", rule.name);
            }
            let mut condition = |selectors: Selectors| {
                let cmdline = (!selectors.cmdline.is_empty()).then(|| {
                    selection.cmdlines.push(CmdlineSelector {
                        patterns: selectors.cmdline.clone(),
                        variables: rule.name.variables().map(str::to_owned).collect(),
                    });
                    selection.cmdlines.len() - 1
                });
                Condition::new(selectors, cmdline, &users)
            };
            let exceptions: Vec<_> = rule.except.iter().cloned().map(&mut condition).collect();
            let condition = condition(rule.selectors());
            let is_volatile = rule.names_by("user")
                || exceptions
                    .iter()
                    .chain([&condition])
                    .any(Condition::is_volatile);
            selection.entries.push(Entry {
                condition,
                exceptions,
                is_volatile,
            });
        }
        let executables = selection.selectors().flat_map(|selectors| &selectors.exe);
        let paths: BTreeSet<_> = executables.filter(|exe| exe.contains('/')).collect();
        selection.links = Links::new(
            host_root,
            paths.into_iter().map(|path| path.as_str().into()),
        );
        selection.rules = rules;
        if selection.names_by("user") {
            // Reversed, so that the first name for a uid wins.
            selection.user_names = users
                .into_iter()
                .rev()
                .map(|(name, uid)| (uid, name))
                .collect();
        }
        Ok(selection)
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.selectors()
            .flat_map(|selectors| &selectors.pids)
            .copied()
    }

    pub fn needs_exe(&self) -> bool {
        self.names_by("exe") || self.selectors().any(|it| !it.exe.is_empty())
    }

    pub fn needs_cmdline(&self) -> bool {
        !self.cmdlines.is_empty()
    }

    pub fn needs_user(&self) -> bool {
        self.names_by("user") || self.selectors().any(|it| !it.user.is_empty())
    }

    pub fn needs_cgroups(&self) -> bool {
        ["unit", "container", "cgroup"]
            .iter()
            .any(|variable| self.names_by(variable))
            || self.conditions().any(|it| {
                !it.selectors.unit.is_empty() || !it.cgroups.iter().all(CgroupPattern::is_root)
            })
    }

    /// Runs the patterns once, so that no command line has to be kept.
    pub fn match_cmdline(&self, cmdline: &str) -> CmdlineMatches {
        let selectors = self.cmdlines.iter().enumerate();
        selectors
            .filter_map(|(index, selector)| Some((index, selector.captures(cmdline)?)))
            .collect()
    }

    /// Call when `exe` is run. Returns whether any link has moved.
    pub fn follow_links(&mut self, exe: &[u8], now: Instant) -> bool {
        self.links.refresh_for(exe, now)
    }

    /// Returns whether the program gained any.
    pub fn add_aliases(&self, program: &mut Arc<Program>) -> bool {
        let new: Vec<_> = self
            .links
            .to(&program.exe)
            .filter(|path| !program.aliases.contains(path))
            .collect();
        if !new.is_empty() {
            Arc::make_mut(program).aliases = [&*program.aliases, &new].concat().into();
        }
        !new.is_empty()
    }

    /// The first rule that holds for a process.
    pub fn first_match(&self, process: &Identity, surroundings: &Surroundings) -> Outcome {
        let mut may_change = false;
        for (index, entry) in self.entries.iter().enumerate() {
            if !entry.condition.may_hold(process, surroundings) {
                continue;
            }
            may_change |= entry.is_volatile;
            let exceptions = entry.exceptions.iter().filter(|exception| {
                exception.may_hold(process, surroundings)
                    && exception.volatile_selectors_hold(process)
            });
            let is_left_out = exceptions
                .clone()
                .any(|exception| !exception.awaits_pod(surroundings));
            if is_left_out || !entry.condition.volatile_selectors_hold(process) {
                continue;
            }
            let rule = &self.rules[index];
            if entry.condition.awaits_pod(surroundings)
                || exceptions.count() > 0
                || (surroundings.awaits_pod
                    && (rule.names_by("namespace") || rule.names_by("workload")))
                || (surroundings.awaits_container && rule.names_by("container"))
            {
                return Outcome::Undecided;
            }
            let target = self.target_name(index, process, surroundings).into();
            return Outcome::Decided {
                found: Some(Match {
                    rule: index,
                    target,
                }),
                may_change,
            };
        }
        Outcome::Decided {
            found: None,
            may_change,
        }
    }

    fn target_name(&self, rule: usize, process: &Identity, surroundings: &Surroundings) -> String {
        let condition = &self.entries[rule].condition;
        let captures = condition
            .cmdline
            .and_then(|index| process.program.captures(index));
        let (pod, cgroups) = (surroundings.pod, &process.cgroups);
        self.rules[rule].name.expand(|variable, name| {
            if let Some((_, value)) = captures
                .into_iter()
                .flatten()
                .find(|(captured, _)| captured == variable)
            {
                return name.push_str(value);
            }
            match variable {
                "comm" => name.push_str(&process.name()),
                "exe" => name.push_str(&String::from_utf8_lossy(base_name(&process.program.exe))),
                "user" => match self.user_names.get(&process.uid) {
                    Some(user) => name.push_str(user),
                    None => name.push_str(&process.uid.to_string()),
                },
                "unit" => name.extend(cgroups.unit.as_deref()),
                "container" => name.extend(surroundings.container),
                "cgroup" => {
                    let root = CgroupPattern::default();
                    let mut patterns = condition.cgroups.iter().chain([&root]);
                    name.extend(patterns.find_map(|pattern| cgroups.path_under(pattern)));
                }
                "namespace" => name.extend(pod.map(|pod| pod.namespace.as_str())),
                "workload" => name.extend(pod.map(|pod| pod.workload.as_str())),
                // A capture in a branch that the pattern did not take.
                _ => {}
            }
        })
    }

    /// For each rule, the index in `new` of the same rule, or else of one with the same name.
    pub fn renumbered_in(&self, new: &Self) -> Vec<Option<usize>> {
        let renumber = |old: &Rule| {
            let namesakes = new
                .rules
                .iter()
                .enumerate()
                .filter(|(_, rule)| rule.name == old.name);
            let same = namesakes.clone().find(|(_, rule)| *rule == old);
            Some(same.or(namesakes.clone().next())?.0)
        };
        self.rules.iter().map(renumber).collect()
    }

    pub fn has_patterns_beyond(&self, old: &Self) -> bool {
        self.cmdlines
            .iter()
            .any(|selector| !old.cmdlines.contains(selector))
    }

    /// Makes a program that `old` described fit this selection. Patterns that `old` lacks do not hold for it.
    pub fn translation_from(&self, old: &Self) -> impl Fn(&mut Arc<Program>) {
        let old_index = |selector| old.cmdlines.iter().position(|it| it == selector);
        let old_indices: Vec<_> = self.cmdlines.iter().map(old_index).collect();
        move |program| {
            let translate = |(new, old): (usize, &Option<usize>)| {
                Some((new, program.captures((*old)?)?.clone()))
            };
            let matches: CmdlineMatches = old_indices
                .iter()
                .enumerate()
                .filter_map(translate)
                .collect();
            if matches != program.cmdline {
                Arc::make_mut(program).cmdline = matches;
            }
            self.add_aliases(program);
        }
    }

    fn names_by(&self, variable: &str) -> bool {
        self.rules.iter().any(|rule| rule.names_by(variable))
    }

    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.entries
            .iter()
            .flat_map(|entry| entry.exceptions.iter().chain([&entry.condition]))
    }

    fn selectors(&self) -> impl Iterator<Item = &Selectors> {
        self.conditions().map(|condition| &condition.selectors)
    }
}

impl CmdlineSelector {
    /// `None` unless every pattern is found.
    fn captures(&self, cmdline: &str) -> Option<Captures> {
        let value = |variable: &String| {
            let has_variable =
                |pattern: &&Regex| pattern.capture_names().any(|name| name == Some(variable));
            let mut patterns = self.patterns.iter().filter(has_variable);
            let found = patterns.find_map(|pattern| pattern.captures(cmdline)?.name(variable))?;
            Some((
                variable.clone(),
                template::shorten(found.as_str()).to_owned(),
            ))
        };
        let holds = self
            .patterns
            .iter()
            .all(|pattern| pattern.is_match(cmdline));
        holds.then(|| self.variables.iter().filter_map(value).collect())
    }
}

impl PartialEq for CmdlineSelector {
    fn eq(&self, other: &Self) -> bool {
        self.variables == other.variables
            && self
                .patterns
                .iter()
                .map(Regex::as_str)
                .eq(other.patterns.iter().map(Regex::as_str))
    }
}
