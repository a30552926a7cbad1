//! Changes the rules while processes run.

use std::sync::Arc;

use super::Follower;
use super::placing::Ancestry;
use crate::PodDirectory;
use crate::counting::{Limits, Moment};
use crate::select::{Match, Selection};

impl Follower {
    /// Matches every process against new rules. Targets whose rules did not change keep their totals.
    pub fn select(
        &mut self,
        selection: Selection,
        pods: Option<PodDirectory>,
        limits: Limits,
        now: Moment,
    ) {
        let renumbered = self.placer.selection.renumbered_in(&selection);
        let has_changed = self.placer.selection != selection;
        if has_changed {
            // What waits was digested under the old rules, and must be settled under them.
            let patience = self.placer.impatient_before.replace(now.instant);
            self.release_waiting(now);
            self.placer.impatient_before = patience;
        }
        self.list_pids(&selection);
        self.books
            .configure(selection.rules(), &renumbered, limits, now);
        for (&pid, process) in &mut self.processes {
            let identity = &mut process.lineage.identity;
            identity.listed_pid =
                (self.listed.get(&pid) == Some(&Some(process.start))).then_some(pid);
            if has_changed {
                identity.program = Arc::new(selection.program(&identity.program.exe, ""));
                process.lineage.ancestry = Ancestry::Known(match &process.lineage.ancestry {
                    Ancestry::Known(Some(Match { rule, target })) => renumbered[*rule]
                        .filter(|&new| {
                            selection.rules()[new] == self.placer.selection.rules()[*rule]
                        })
                        .map(|rule| Match {
                            rule,
                            target: target.clone(),
                        }),
                    _ => None,
                });
                process.bequest = Ancestry::Known(None);
            }
        }
        (self.placer.selection, self.placer.pods) = (selection, pods);
        let pids: Vec<_> = self.processes.keys().copied().collect();
        if has_changed {
            self.read_cmdlines(&pids);
        }
        self.match_again(pids, now);
        self.books.groups.drop_gone();
    }

    /// Parents first, so that each hands down what it has now. An orphan keeps what it inherited.
    pub(super) fn match_again(&mut self, mut pids: Vec<u32>, now: Moment) {
        pids.sort_by_cached_key(|pid| (self.processes.get(pid).map(|process| process.start), *pid));
        for pid in pids {
            let child = self.processes.get(&pid);
            let parent = child.and_then(|child| {
                self.processes
                    .get(&child.parent)
                    .filter(|it| it.start <= child.start)
            });
            let bequest = parent.map(|parent| parent.bequest.clone());
            if let (Some(process), Some(bequest)) = (self.processes.get_mut(&pid), bequest)
                && !matches!(bequest, Ancestry::Known(None))
            {
                process.lineage.ancestry = bequest;
            }
            self.assign(pid, now);
        }
    }

    /// A pid keeps meaning the process that it first meant, for as long as some rule lists it.
    fn list_pids(&mut self, selection: &Selection) {
        let earlier = std::mem::take(&mut self.listed);
        for &pid in selection.rules().iter().flat_map(|rule| &rule.pids) {
            let start = earlier.get(&pid).copied().unwrap_or_else(|| {
                let start = self.processes.get(&pid).map(|process| process.start);
                if start.is_none() {
                    tracing::warn!(
                        "the sampler sees no process with the pid {pid}, so that selects nothing"
                    );
                }
                start
            });
            self.listed.insert(pid, start);
        }
    }
}
