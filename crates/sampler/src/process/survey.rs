//! Which running processes the rules match. A [`Tracker`] decides, fed from `/proc` and so with no privilege.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use bytemuck::Zeroable;
use cpucache_ebpf::{Change, ProcessReport};
use procfs::process::{Process, StatFlags};
use procfs::{FromRead, ProcResult, ProcessCGroups};

use super::namespaces::CgroupView;
use super::renames::read_comm;
use super::select::{COMM_BYTES, base_name};
use super::{CmdlineReader, Event, NewRules, Rule, Tracker, cmdlines};
use crate::kernel::{Notice, Texts};
use crate::{Error, Settings};

/// The running processes that some rule matches.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// In order of pid.
    pub processes: Vec<SurveyedProcess>,
    /// Processes whose executable a rule asks about and this user may not see. A sampler sees them all.
    pub hidden_executables: usize,
    /// Whether a cgroup namespace hides the start of cgroup paths. A sampler sees them whole.
    pub hides_cgroups: bool,
    /// By the name of a running process, the base name of its executable, where the two differ.
    pub executables: BTreeMap<String, String>,
}

/// A process, and the target that it would count toward.
#[derive(Clone, Debug)]
pub struct SurveyedProcess {
    /// The process id.
    pub pid: u32,
    /// The main thread's name.
    pub comm: String,
    /// The index of the rule.
    pub rule: usize,
    /// The target's name.
    pub target: Arc<str>,
    /// Whether it is there only as the descendant of a process that matches.
    pub inherited: bool,
}

/// Lists the running processes that `rules` match. `kubernetes` selectors match nothing here.
pub fn survey(rules: &[Rule]) -> Result<Survey, Error> {
    let settings = Settings {
        rules: rules.to_vec(),
        ..Settings::default()
    };
    let mut rules = NewRules::new(&settings)?;
    let (view, now) = (CgroupView::detect(), Instant::now());
    let mut survey = Survey {
        hides_cgroups: view.is_partial && rules.selection.needs_cgroups(),
        ..Survey::default()
    };
    let mut tracker = Tracker::new(&settings.host_root);
    tracker.begin_scan();
    for process in procfs::process::all_processes()
        .map_err(Error::Proc)?
        .flatten()
    {
        // One that ends meanwhile is left out.
        if let Ok(Some(notice)) = survey.look_at(&process, &view, rules.needs_exe()) {
            tracker.receive(notice, now);
        }
    }
    tracker.end_scan(true, now);
    rules.read_cmdlines(tracker.programs(), &mut CmdlineReader::default());
    tracker.apply(rules, now);

    for event in tracker.take_events() {
        if let Event::Assigned {
            process,
            assignment: Some(assignment),
            ..
        } = event
        {
            survey.processes.push(SurveyedProcess {
                pid: process.pid,
                comm: process.comm.to_string(),
                rule: assignment.found.rule,
                target: assignment.found.target,
                inherited: assignment.is_inherited,
            });
        }
    }
    survey.processes.sort_unstable_by_key(|process| process.pid);
    Ok(survey)
}

impl Survey {
    /// What the kernel side's scan would say of a process.
    fn look_at(
        &mut self,
        process: &Process,
        view: &CgroupView,
        needs_exe: bool,
    ) -> ProcResult<Option<Notice>> {
        let stat = process.stat()?;
        let has_only_main_thread = stat.num_threads == 1;
        if stat.flags & StatFlags::PF_KTHREAD.bits() != 0
            || (stat.state == 'Z' && has_only_main_thread)
        {
            return Ok(None);
        }
        let pid = process.pid as u32;
        let thread = match stat.state {
            'Z' => cmdlines::other_thread(pid)?,
            _ => format!("/proc/{pid}").into(),
        };
        let mut comm = read_comm(pid)?;
        let mut texts = Texts::default();
        match needs_exe.then(|| fs::read_link(thread.join("exe"))) {
            Some(Ok(path)) => {
                let path = path.into_os_string().into_vec();
                texts.exe = path.strip_suffix(b" (deleted)").unwrap_or(&path).to_vec();
                let file = base_name(&texts.exe);
                if file[..file.len().min(COMM_BYTES)] != comm {
                    self.executables.insert(
                        stat.comm.clone(),
                        String::from_utf8_lossy(file).into_owned(),
                    );
                }
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.hidden_executables += 1
            }
            _ => {}
        }
        for cgroup in ProcessCGroups::from_file(thread.join("cgroup"))
            .into_iter()
            .flatten()
        {
            texts
                .cgroups
                .push((cgroup.hierarchy, Some(view.path(&cgroup))));
        }
        let mut report = ProcessReport {
            change: Change::FOUND,
            pid,
            parent: stat.ppid as u32,
            uid: process.uid()?,
            start: stat.starttime,
            ..ProcessReport::zeroed()
        };
        comm.resize(size_of_val(&report.comm), 0);
        bytemuck::bytes_of_mut(&mut report.comm).copy_from_slice(&comm);
        Ok(Some(Notice { report, texts }))
    }
}
