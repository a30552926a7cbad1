//! What each notice from the kernel side does to the table of processes.

use std::sync::Arc;

use cpucache_ebpf::{Change, Owner, Report};

use super::placing::{Ancestry, Lineage};
use super::{Follower, Process};
use crate::counting::Moment;
use crate::kernel::{Notice, Texts};
use crate::select::{Identity, join_arguments};

impl Follower {
    pub fn receive(&mut self, Notice { report, texts }: Notice, now: Moment) {
        let pid = report.pid;
        let is_known = self
            .processes
            .get(&pid)
            .is_some_and(|process| process.start == report.start);
        match report.change {
            Change::EXIT if is_known => return self.forget(pid, now),
            Change::RESTLESS if is_known => {
                return self.rechecks.add(pid, report.account, now.instant);
            }
            Change::FOUND | Change::FORK | Change::EXEC if !is_known => self.enter(&report, now),
            _ if is_known => {}
            change => {
                self.is_behind |= change != Change::EXIT;
                return;
            }
        }
        let is_as_known = is_known && self.processes[&pid].account == report.account;
        let is_other_program = self.describe(&report, texts, now);
        if is_other_program || !is_as_known {
            self.discovered
                .iter_mut()
                .for_each(|discovered| discovered.push(pid));
            // A stranger is matched when the scan ends, and its command line has been read. Any other cannot wait
            // for that: it may have exited by then.
            if report.change == Change::FOUND && (is_other_program || !is_known) {
                return;
            }
        }
        self.assign(pid, now);
        let selection = &self.placer.selection;
        if report.change != Change::FOUND && (selection.needs_cmdline() || selection.needs_user()) {
            self.rechecks.add(pid, report.account, now.instant);
        }
    }

    /// Call before the kernel side scans.
    pub fn begin_scan(&mut self) {
        self.scans += 1;
        (self.is_behind, self.discovered) = (false, Some(Vec::new()));
    }

    /// Call after it. What a scan with no lost report did not come by has ended.
    pub fn end_scan(&mut self, is_complete: bool, now: Moment) {
        let unseen = self
            .processes
            .iter()
            .filter(|(_, process)| is_complete && process.seen != self.scans);
        for pid in unseen.map(|(&pid, _)| pid).collect::<Vec<_>>() {
            self.forget(pid, now);
        }
        // A scan goes by pid, so a child can come before its parent.
        let discovered = self.discovered.take().unwrap_or_default();
        self.read_cmdlines(&discovered);
        self.match_again(discovered, now);
    }

    /// Another kernel side takes over, and its scan will give each process a new account.
    pub fn forget_accounts(&mut self, origins: &[Option<usize>]) {
        self.books.restart(origins);
        self.processes
            .values_mut()
            .for_each(|process| process.account = Owner::NOBODY);
    }

    /// Adds a process as a copy of its parent.
    fn enter(&mut self, report: &Report, now: Moment) {
        // The exit of the last process with this pid went unreported.
        self.forget(report.pid, now);
        let lineage = match self
            .processes
            .get(&report.parent)
            .filter(|_| report.change != Change::FOUND)
        {
            Some(parent) => Lineage {
                identity: Identity {
                    listed_pid: None,
                    ..parent.lineage.identity.clone()
                },
                ancestry: parent.bequest.clone(),
                arrived: parent.lineage.arrived,
            },
            None => Lineage {
                identity: Identity::default(),
                ancestry: Ancestry::Known(None),
                arrived: now.instant,
            },
        };
        self.is_behind |=
            report.change == Change::FORK && !self.processes.contains_key(&report.parent);
        let Report {
            key,
            start,
            parent,
            account,
            owner,
            ..
        } = *report;
        let (bequest, seen) = (Ancestry::Known(None), self.scans);
        let process = Process {
            key,
            start,
            parent,
            account,
            charged: owner,
            wanted: owner,
            lineage,
            bequest,
            stint: None,
            seen,
        };
        self.processes.insert(report.pid, process.into());
    }

    /// Returns whether it runs another program than was known.
    fn describe(&mut self, report: &Report, texts: Texts, now: Moment) -> bool {
        let (Some(process), selection) =
            (self.processes.get_mut(&report.pid), &self.placer.selection)
        else {
            return false;
        };
        let earlier = std::mem::replace(&mut process.account, report.account);
        if earlier != report.account && earlier != Owner::NOBODY {
            self.books.close(earlier);
        }
        (process.key, process.charged, process.seen) = (report.key, report.owner, self.scans);

        let identity = &mut process.lineage.identity;
        let comm: &[u8] = bytemuck::bytes_of(&report.comm);
        identity.set_comm(comm.split(|&byte| byte == 0).next().unwrap_or_default());
        identity.uid = report.uid;
        // A main thread that has exited no longer knows the executable.
        let is_other_program = report.change == Change::EXEC
            || (!texts.exe.is_empty() && *texts.exe != *identity.program.exe);
        if is_other_program {
            identity.program =
                Arc::new(selection.program(&texts.exe, &join_arguments(&texts.cmdline)));
        }
        if !texts.cgroups.is_empty() {
            let cgroups = identity.cgroups.moved(texts.cgroups);
            if cgroups.placement != identity.cgroups.placement {
                process.lineage.arrived = now.instant;
            }
            if cgroups != *identity.cgroups {
                if cgroups != *self.last_cgroups {
                    self.last_cgroups = cgroups.into();
                }
                identity.cgroups = self.last_cgroups.clone();
            }
        }
        is_other_program
    }
}
