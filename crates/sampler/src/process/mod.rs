//! The process tracker: which processes exist, and the target and container of each. It knows nothing of counters.
//!
//! The kernel's notices go in, and [`Event`]s come out.

mod assign;
mod blocking;
mod cmdlines;
mod container;
mod event;
mod host;
mod namespaces;
mod notices;
mod reload;
mod renames;
mod select;
mod survey;
mod waiting;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;

use assign::{Assigner, ForChildren, Inheritance, Origin};
pub use cmdlines::CmdlineReader;
use container::ContainerNames;
pub use container::{Pod, PodDirectory};
pub use event::{Account, Assignment, Event, ProcessName, WaitId, WaitUpdate};
pub use namespaces::pid_namespace_warning;
pub use reload::{NewRules, ProgramId};
use renames::UnreportedRenames;
use select::Cgroups;
pub use select::{Match, PodSelector, Rule, RuleError, Selectors, Template, check_selector};
pub use survey::{Survey, SurveyedProcess, survey};
use waiting::Waiting;

use crate::collections::shrink;

struct Process {
    start: u64,
    /// The process that forked it, which may have ended since.
    parent: u32,
    /// The kernel's number for the exec that started its program.
    exec_id: u64,
    /// Changes whenever its program or command line does.
    revision: u32,
    origin: Origin,
    for_children: ForChildren,
    wait: Option<WaitId>,
    /// The number of the last scan during or after which it was reported.
    seen: u64,
}

pub struct Tracker {
    assigner: Assigner,
    processes: HashMap<u32, Box<Process>>,
    /// The cgroups last reported. The next process is often in the same ones, and then shares this copy.
    last_cgroups: Arc<Cgroups>,
    /// For each pid that a rule lists, the start of the process that had it when it was first listed.
    listed: HashMap<u32, Option<u64>>,
    waiting: Waiting,
    renames: VecDeque<UnreportedRenames>,
    cmdlines: CmdlineReader,
    scans: u64,
    /// While a scan runs: the processes that are new, or run another program.
    discovered: Option<Vec<u32>>,
    is_behind: bool,
    events: Vec<Event>,
}

impl Tracker {
    /// It follows nothing before [`Tracker::apply`].
    pub fn new(host_root: &Path) -> Self {
        Self {
            assigner: Assigner::new(ContainerNames::new(host_root)),
            processes: HashMap::default(),
            last_cgroups: Arc::default(),
            listed: HashMap::default(),
            waiting: Waiting::new(),
            renames: VecDeque::new(),
            cmdlines: CmdlineReader::default(),
            scans: 0,
            discovered: None,
            is_behind: false,
            events: Vec::new(),
        }
    }

    /// What has changed since the last call, in order.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Whether a notice since the last scan spoke of a process that is not known.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Acts on what the API server has said, and on what time has changed.
    pub fn tick(&mut self, now: Instant) {
        self.follow_pods(now);
        self.read_unreported_names(now);
        shrink(&mut self.processes);
    }

    /// Matches a process against the rules, and announces the outcome.
    fn assign(&mut self, pid: u32, now: Instant) {
        let Some(process) = self.processes.get_mut(&pid) else {
            return;
        };
        let decision = self.assigner.decide(&process.origin, now);
        process.wait = decision.is_waiting.then(|| {
            self.waiting
                .join(process.wait, &process.origin, decision.assignment.is_some())
        });
        process.for_children = decision.for_children;
        self.events.push(Event::Assigned {
            process: ProcessName {
                pid,
                start: process.start,
                comm: process.origin.identity.name().into(),
            },
            assignment: decision.assignment,
            wait: process.wait,
            may_change: decision.may_change,
        });
    }

    /// Parents go first, so that each child inherits what its parent has now. An orphan keeps what it inherited.
    fn assign_parents_first(&mut self, mut pids: Vec<u32>, now: Instant) {
        pids.sort_by_cached_key(|pid| (self.processes.get(pid).map(|process| process.start), *pid));
        pids.dedup();
        for pid in pids {
            let inheritance = self
                .parent_of(pid)
                .map(|parent| parent.for_children.inheritance(&parent.origin.identity))
                .filter(|inheritance| !matches!(inheritance, Inheritance::Nothing));
            if let (Some(process), Some(inheritance)) = (self.processes.get_mut(&pid), inheritance)
            {
                process.origin.inheritance = inheritance;
            }
            self.assign(pid, now);
        }
    }

    fn parent_of(&mut self, pid: u32) -> Option<&mut Process> {
        let &Process { parent, start, .. } = &**self.processes.get(&pid)?;
        // One that started later has only taken over the parent's pid.
        Some(
            self.processes
                .get_mut(&parent)
                .filter(|parent| parent.start <= start)?,
        )
    }

    fn pids_where(&self, holds: impl Fn(&Process) -> bool) -> Vec<u32> {
        let found = self.processes.iter().filter(|(_, process)| holds(process));
        found.map(|(&pid, _)| pid).collect()
    }

    fn forget(&mut self, pid: u32) {
        if self.processes.remove(&pid).is_some() {
            self.events.push(Event::Exited { pid });
        }
    }

    /// Reads from `/proc` those of these command lines that matter.
    fn read_cmdlines(&mut self, pids: &[u32]) {
        let Assigner {
            selection, names, ..
        } = &mut self.assigner;
        let is_wanted = |pid: &u32| {
            self.processes.get(pid).is_some_and(|process| {
                selection.needs_cmdline()
                    || ContainerNames::is_monitor(process.origin.identity.comm())
            })
        };
        let pids = pids.iter().copied().filter(is_wanted).collect();
        self.cmdlines.read(pids, |pid, cmdline| {
            if let Some(process) = self.processes.get_mut(&pid) {
                let identity = &mut process.origin.identity;
                names.learn_from_monitor(identity.comm(), cmdline);
                Arc::make_mut(&mut identity.program).cmdline = selection.match_cmdline(cmdline);
            }
        });
    }
}
