//! Changes the rules while processes run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;

use super::assign::{ForChildren, Inheritance};
use super::select::{CmdlineMatches, Selection};
use super::{CmdlineReader, Event, PodDirectory, RuleError, Tracker};
use crate::Settings;

/// Rules that are ready for [`Tracker::apply`]. Making them reads files, which the tracker's thread must not wait for.
pub struct NewRules {
    pub(super) selection: Selection,
    pods: Option<PodDirectory>,
    host_root: PathBuf,
    /// `None` for a command line that could not be read.
    cmdlines: HashMap<ProgramId, Option<CmdlineMatches>>,
}

/// A process for as long as its command line stays the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProgramId {
    pid: u32,
    start: u64,
    revision: u32,
}

impl NewRules {
    pub fn new(settings: &Settings) -> Result<Self, RuleError> {
        Ok(Self {
            selection: Selection::new(settings.rules.clone(), &settings.host_root)?,
            pods: settings.pods.clone(),
            host_root: settings.host_root.clone(),
            cmdlines: HashMap::default(),
        })
    }

    pub fn needs_exe(&self) -> bool {
        self.selection.needs_exe()
    }

    pub fn needs_user(&self) -> bool {
        self.selection.needs_user()
    }

    pub fn needs_cmdline(&self) -> bool {
        self.selection.needs_cmdline()
    }

    /// Runs the patterns on the programs that [`Tracker::programs`] gave.
    pub fn read_cmdlines(&mut self, programs: Vec<ProgramId>, reader: &mut CmdlineReader) {
        if !self.needs_cmdline() {
            return;
        }
        let mut found = HashMap::default();
        reader.read(
            programs.iter().map(|program| program.pid).collect(),
            |pid, cmdline| {
                found.insert(pid, self.selection.match_cmdline(cmdline));
            },
        );
        let with_matches = |program: ProgramId| (program, found.remove(&program.pid));
        self.cmdlines = programs.into_iter().map(with_matches).collect();
    }
}

impl Tracker {
    pub fn programs(&self) -> Vec<ProgramId> {
        let processes = self.processes.iter();
        processes
            .map(|(&pid, process)| ProgramId {
                pid,
                start: process.start,
                revision: process.revision,
            })
            .collect()
    }

    /// Matches every process against new rules.
    pub fn apply(&mut self, mut rules: NewRules, now: Instant) {
        if self.assigner.selection.rules() != rules.selection.rules() {
            self.end_waits(now);
        }
        // No command line is kept, so a new pattern needs all of them read again.
        let has_new_patterns = rules
            .selection
            .has_patterns_beyond(&self.assigner.selection);
        let unread = if has_new_patterns {
            self.programs()
        } else {
            Vec::new()
        };
        let old = std::mem::replace(&mut self.assigner.selection, rules.selection);
        self.assigner.pods = rules.pods;
        self.assigner.names.host_root = rules.host_root;
        let new = &self.assigner.selection;
        self.events.push(Event::RulesChanged {
            names: new.rules().iter().map(|rule| rule.name.clone()).collect(),
            per_thread: new.rules().iter().map(|rule| rule.per_thread).collect(),
            renumbered: old.renumbered_in(new),
        });
        self.list_pids();

        let translate = self.assigner.selection.translation_from(&old);
        for (&pid, process) in &mut self.processes {
            let identity = &mut process.origin.identity;
            identity.listed_pid =
                (self.listed.get(&pid) == Some(&Some(process.start))).then_some(pid);
            translate(&mut identity.program);
            // The ancestor may be long gone, as after a daemon's double fork.
            if let Inheritance::From(ancestor) = &process.origin.inheritance {
                let mut ancestor = ancestor.identity.clone();
                translate(&mut ancestor.program);
                process.origin.inheritance = self.assigner.inheritance_from(&ancestor);
            }
            process.for_children = ForChildren::NOTHING;
        }
        drop(translate);

        let mut changed_meanwhile = Vec::new();
        for program in unread {
            match (
                rules.cmdlines.remove(&program),
                self.processes.get_mut(&program.pid),
            ) {
                (Some(Some(matches)), Some(process)) => {
                    Arc::make_mut(&mut process.origin.identity.program).cmdline = matches;
                }
                (None, _) => changed_meanwhile.push(program.pid),
                _ => {}
            }
        }
        self.read_cmdlines(&changed_meanwhile);
        self.assign_parents_first(self.pids_where(|_| true), now);
    }

    /// What waits has been matched against the old patterns only, so it is decided under the old rules.
    fn end_waits(&mut self, now: Instant) {
        let earlier = self.assigner.gave_up.replace(now);
        self.update_waits(now);
        for process in self.processes.values_mut() {
            process.origin.inheritance = self.assigner.resolve(&process.origin.inheritance, now);
        }
        self.assigner.gave_up = earlier;
    }

    /// A pid keeps meaning the process that it first meant, for as long as some rule lists it.
    fn list_pids(&mut self) {
        let earlier = std::mem::take(&mut self.listed);
        for pid in self.assigner.selection.pids() {
            let start = earlier.get(&pid).copied().unwrap_or_else(|| {
                let start = self.processes.get(&pid).map(|process| process.start);
                if start.is_none() {
                    tracing::warn!(
                        "there is no process with the pid {pid}, so that selects nothing"
                    );
                }
                start
            });
            self.listed.insert(pid, start);
        }
    }
}
