//! Keeps up with the processes that the kernel side reports, and tells the books where each one's counts go.

mod cmdlines;
mod notices;
mod placing;
mod recheck;
mod reselect;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use cpucache_ebpf::Owner;
use foldhash::HashMap;

use cmdlines::Cmdlines;
use placing::{Ancestry, Lineage, Placer, Verdict};
use recheck::Rechecks;

use crate::counting::{self, Books, Moment, Place, StintId, Subject};
use crate::select::{Cgroups, Selection};

/// Past this many stints that wait for their pod's name, all count under what is known.
const MAX_WAITING: usize = 8192;
/// Waiting also ends by the clock, with no news from the API server.
const RETRY_WAITING: Duration = Duration::from_secs(1);

struct Process {
    /// The key of the kernel side's record.
    key: u64,
    start: u64,
    parent: u32,
    account: Owner,
    /// Whom the kernel side charges, and whom it should.
    charged: Owner,
    wanted: Owner,
    lineage: Lineage,
    bequest: Ancestry,
    stint: Option<StintId>,
    /// The number of the last scan during or after which it was reported.
    seen: u64,
}

/// An order for the kernel side: charge `owner` for the process under `key` while it has `account`.
pub struct Redirection {
    pub key: u64,
    pub account: Owner,
    pub owner: Owner,
}

pub struct Follower {
    pub books: Books,
    placer: Placer,
    processes: HashMap<u32, Box<Process>>,
    /// The cgroups last reported. The next process is often in the same ones, and then shares this copy.
    last_cgroups: Arc<Cgroups>,
    /// For each pid that a rule lists, the start of the process that had it when it was first listed.
    listed: HashMap<u32, Option<u64>>,
    /// Stints whose counts are held back until their pod is known.
    waiting: HashMap<StintId, Lineage>,
    pods_revision: u64,
    waiting_retried: Instant,
    rechecks: Rechecks,
    cmdlines: Cmdlines,
    /// Processes that the kernel side may be charging to the wrong owner.
    misdirected: Vec<u32>,
    scans: u64,
    /// While a scan runs: the processes that are new, or have changed unreported.
    discovered: Option<Vec<u32>>,
    /// Whether a report spoke of a process that is not known.
    pub is_behind: bool,
}

impl Follower {
    /// It follows nothing before [`Follower::select`].
    pub fn new() -> Self {
        Self {
            books: Books::default(),
            placer: Placer {
                selection: Selection::default(),
                pods: None,
                impatient_before: None,
            },
            processes: HashMap::default(),
            last_cgroups: Arc::default(),
            listed: HashMap::default(),
            waiting: HashMap::default(),
            pods_revision: 0,
            waiting_retried: Instant::now(),
            rechecks: Rechecks::default(),
            cmdlines: Cmdlines::default(),
            misdirected: Vec::new(),
            scans: 0,
            discovered: None,
            is_behind: false,
        }
    }

    pub fn selection(&self) -> &Selection {
        &self.placer.selection
    }

    pub fn processes_awaiting_pod(&self) -> u64 {
        let stints = self.processes.values().filter_map(|process| process.stint);
        if self.waiting.is_empty() {
            0
        } else {
            stints.filter(|it| self.waiting.contains_key(it)).count() as u64
        }
    }

    /// Acts on what the API server has said, and on what time has changed.
    pub fn catch_up(&mut self, now: Moment) {
        let revision = self.placer.pods.as_ref().map_or(0, |pods| pods.revision());
        let has_news = std::mem::replace(&mut self.pods_revision, revision) != revision;
        if self.waiting.len() > MAX_WAITING {
            self.placer.impatient_before = Some(now.instant);
        }
        let is_due =
            now.instant - self.waiting_retried > RETRY_WAITING || self.waiting.len() > MAX_WAITING;
        let has_released = (has_news || is_due) && self.release_waiting(now);
        if has_news || has_released {
            let in_pods = self
                .processes
                .iter()
                .filter(|it| it.1.lineage.identity.cgroups.placement.pod_uid.is_some());
            let pids: Vec<_> = in_pods.map(|(&pid, _)| pid).collect();
            pids.into_iter().for_each(|pid| self.assign(pid, now));
        }
        let is_current = |pid, account| {
            self.processes
                .get(&pid)
                .is_some_and(|process| process.account == account)
        };
        let due = self.rechecks.take_due(now.instant, is_current);
        self.read_cmdlines(&due);
        due.into_iter().for_each(|pid| self.recheck(pid, now));
        counting::shrink(&mut self.processes);
    }

    /// What the kernel side must be told, so that it reads no counter between two processes of one owner.
    pub fn take_redirections(&mut self) -> Vec<Redirection> {
        let order = |pid| {
            let process = self
                .processes
                .get_mut(&pid)
                .filter(|process| process.charged != process.wanted)?;
            process.charged = process.wanted;
            Some(Redirection {
                key: process.key,
                account: process.account,
                owner: process.wanted,
            })
        };
        std::mem::take(&mut self.misdirected)
            .into_iter()
            .filter_map(order)
            .collect()
    }

    /// Matches a process, and has its account's charges go where they belong.
    fn assign(&mut self, pid: u32, now: Moment) {
        let Some(process) = self.processes.get_mut(&pid) else {
            return;
        };
        let subject = || Subject {
            pid,
            start: process.start,
            comm: process.lineage.identity.name().into(),
        };
        process.wanted = process.account;
        if let Some(verdict) = self.placer.verdict(&process.lineage, now.instant) {
            let place = place(&verdict, &self.placer.selection, &mut self.books, now);
            process.stint = match place {
                Some(_) => Some(self.books.carry_on(process.stint, subject(), place, now)),
                None => {
                    self.books.end(process.stint, now);
                    None
                }
            };
            match place {
                None => process.wanted = Owner::NOBODY,
                Some(Place {
                    group,
                    series: None,
                }) => process.wanted = Owner(group.into()),
                Some(_) => {}
            }
            process.bequest = Ancestry::Known(verdict.bequest);
        } else {
            let held = process.stint.and_then(|stint| self.waiting.get(&stint));
            if held.is_none_or(|held| held.identity != process.lineage.identity) {
                let stint = self.books.carry_on(process.stint, subject(), None, now);
                self.waiting.insert(stint, process.lineage.clone());
                process.stint = Some(stint);
            }
            process.bequest = Ancestry::of_waiting(&process.lineage);
        }
        self.books.open(process.account, process.stint);
        if process.charged != process.wanted {
            self.misdirected.push(pid);
        }
    }

    fn forget(&mut self, pid: u32, now: Moment) {
        if let Some(process) = self.processes.remove(&pid) {
            self.books.end(process.stint, now);
            self.books.close(process.account);
        }
    }

    /// Returns whether any stint's wait ended.
    fn release_waiting(&mut self, now: Moment) -> bool {
        self.waiting_retried = now.instant;
        self.waiting
            .values()
            .for_each(|lineage| self.placer.recognise_sandbox(lineage, now.instant));
        let mut places = HashMap::default();
        self.waiting.retain(|&stint, lineage| {
            let Some(verdict) = self.placer.verdict(lineage, now.instant) else {
                return true;
            };
            places.insert(
                stint,
                place(&verdict, &self.placer.selection, &mut self.books, now),
            );
            false
        });
        counting::shrink(&mut self.waiting);
        if !places.is_empty() {
            self.books.release(&places, now);
        }
        !places.is_empty()
    }

    fn read_cmdlines(&mut self, pids: &[u32]) {
        let selection = &self.placer.selection;
        if selection.needs_cmdline() {
            self.cmdlines.read(pids.to_vec(), |pid, cmdline| {
                if let Some(identity) = self
                    .processes
                    .get_mut(&pid)
                    .map(|process| &mut process.lineage.identity)
                {
                    identity.program = Arc::new(selection.program(&identity.program.exe, cmdline));
                }
            });
        }
    }

    fn recheck(&mut self, pid: u32, now: Moment) {
        let Some(identity) = self
            .processes
            .get_mut(&pid)
            .map(|process| &mut process.lineage.identity)
        else {
            return;
        };
        if let Some(comm) = recheck::comm(pid) {
            identity.set_comm(&comm);
        }
        if self.placer.selection.needs_user() {
            identity.uid = recheck::uid(pid).unwrap_or(identity.uid);
        }
        self.assign(pid, now);
    }
}

fn place(
    verdict: &Verdict,
    selection: &Selection,
    books: &mut Books,
    now: Moment,
) -> Option<Place> {
    let found = verdict.found.as_ref()?;
    let series = selection.rules()[found.rule]
        .per_process
        .then_some(found.rule);
    Some(Place {
        group: books.groups.place(found, verdict.container.clone(), now),
        series,
    })
}
