//! What each notice from the kernel side does to the table of processes.

use std::sync::Arc;
use std::time::Instant;

use cpucache_ebpf::{Change, ProcessReport};
use foldhash::HashSet;

use super::assign::{ForChildren, Inheritance, Origin};
use super::renames::UnreportedRenames;
use super::select::{Identity, join_arguments};
use super::{Account, Event, Process, Tracker};
use crate::kernel::{Notice, Texts};

impl Tracker {
    pub fn receive(&mut self, Notice { report, texts }: Notice, now: Instant) {
        let pid = report.pid;
        let is_known = self
            .processes
            .get(&pid)
            .is_some_and(|process| process.start == report.start);
        match report.change {
            Change::EXIT if is_known => return self.forget(pid),
            Change::RENAME_LIMIT if is_known => {
                return self.renames.push_back(UnreportedRenames {
                    since: now,
                    pid,
                    start: report.start,
                });
            }
            Change::FOUND | Change::FORK | Change::EXEC if !is_known => self.enter(&report, now),
            _ if is_known => {}
            change => {
                self.is_behind |= change != Change::EXIT;
                return;
            }
        }

        self.events.push(Event::Reported {
            pid,
            account: Account {
                id: report.account,
                key: report.key,
                owner: report.owner,
                by_thread: report.by_thread != 0,
            },
        });
        let is_other_program = self.describe(&report, texts, now);
        if is_other_program || !is_known {
            if let Some(discovered) = &mut self.discovered {
                discovered.push(pid);
            }
            // A program that only a scan has seen is matched when the scan ends and its command line has been read.
            if report.change == Change::FOUND {
                return;
            }
        }
        self.assign(pid, now);
    }

    /// Call before the kernel side scans.
    pub fn begin_scan(&mut self) {
        self.scans += 1;
        self.is_behind = false;
        self.discovered = Some(Vec::new());
    }

    /// Call after it. If no report was lost, a process that the scan did not find has ended.
    pub fn end_scan(&mut self, is_complete: bool, now: Instant) {
        if is_complete {
            for pid in self.pids_where(|process| process.seen != self.scans) {
                self.forget(pid);
            }
        }
        let discovered = self.discovered.take().unwrap_or_default();
        self.read_cmdlines(&discovered);
        self.assign_parents_first(discovered, now);
        self.forget_unused_names();
    }

    fn forget_unused_names(&mut self) {
        let placements = self
            .processes
            .values()
            .map(|process| &process.origin.identity.cgroups.placement);
        let pods: HashSet<_> = placements
            .clone()
            .filter_map(|it| it.pod_uid.as_deref())
            .collect();
        self.waiting.retain_pods(&pods);
        self.assigner.names.make_room(placements);
    }

    /// Adds a process as a copy of its parent.
    fn enter(&mut self, report: &ProcessReport, now: Instant) {
        // The exit of the last process with this pid went unreported.
        self.forget(report.pid);
        let parent = self.processes.get_mut(&report.parent);
        self.is_behind |= report.change == Change::FORK && parent.is_none();
        let origin = match parent.filter(|_| report.change != Change::FOUND) {
            Some(parent) => Origin {
                identity: Identity {
                    listed_pid: None,
                    ..parent.origin.identity.clone()
                },
                inheritance: parent.for_children.inheritance(&parent.origin.identity),
                arrived: parent.origin.arrived,
            },
            None => Origin {
                identity: Identity::default(),
                inheritance: Inheritance::Nothing,
                arrived: now,
            },
        };
        let process = Process {
            start: report.start,
            parent: report.parent,
            exec_id: report.exec_id,
            revision: 0,
            origin,
            for_children: ForChildren::NOTHING,
            wait: None,
            seen: self.scans,
        };
        self.processes.insert(report.pid, process.into());
    }

    /// Updates a process from a notice. Returns whether it runs another program than was known.
    fn describe(&mut self, report: &ProcessReport, texts: Texts, now: Instant) -> bool {
        if report.change == Change::EXEC && self.assigner.selection.follow_links(&texts.exe, now) {
            self.apply_links(now);
        }
        if self.assigner.names.is_full() {
            self.forget_unused_names();
        }
        let Some(process) = self.processes.get_mut(&report.pid) else {
            return false;
        };

        process.seen = self.scans;

        let (selection, identity) = (&self.assigner.selection, &mut process.origin.identity);
        identity.set_comm(bytemuck::bytes_of(&report.comm));
        identity.uid = report.uid;
        let is_other_program = report.change == Change::EXEC
            || (report.change == Change::FOUND && report.exec_id != process.exec_id);
        if is_other_program {
            process.exec_id = report.exec_id;
            identity.program = Arc::default();
        }
        // A file that is renamed later does not change what its processes run.
        if identity.program.exe.is_empty() && !texts.exe.is_empty() {
            Arc::make_mut(&mut identity.program).exe = texts.exe.into();
            selection.add_aliases(&mut identity.program);
        }
        if is_other_program || !texts.cmdline.is_empty() {
            let cmdline = join_arguments(&texts.cmdline);
            self.assigner
                .names
                .learn_from_monitor(identity.comm(), &cmdline);
            Arc::make_mut(&mut identity.program).cmdline = selection.match_cmdline(&cmdline);
            process.revision = process.revision.wrapping_add(1);
        }
        if !texts.cgroups.is_empty() {
            let cgroups = identity.cgroups.moved(texts.cgroups);
            if cgroups.placement != identity.cgroups.placement {
                process.origin.arrived = now;
                self.waiting.note_arrival(&cgroups, process.start);
                self.assigner.names.look_up(&cgroups.placement);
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

    /// A link in an `exe` path has moved, and may now lead to programs that are already running.
    fn apply_links(&mut self, now: Instant) {
        let mut changed = Vec::new();
        for (&pid, process) in &mut self.processes {
            if self
                .assigner
                .selection
                .add_aliases(&mut process.origin.identity.program)
            {
                changed.push(pid);
            }
        }
        self.assign_parents_first(changed, now);
    }
}
