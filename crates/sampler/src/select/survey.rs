//! Which running processes the rules match, from `/proc` alone and with no privilege.

use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use foldhash::HashMap;
use procfs::ProcError;
use procfs::process::{Process, StatFlags};

use super::{Cgroups, Identity, Match, Rule, Selection, join_arguments};
use crate::Error;

/// The running processes that some rule matches.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// In order of pid.
    pub processes: Vec<SurveyedProcess>,
    /// Processes whose executable a rule asks about and this user may not see. A sampler sees them all.
    pub hidden_executables: usize,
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

struct Seen {
    parent: u32,
    comm: String,
    own: Option<Match>,
}

/// Lists the running processes that `rules` match. `kubernetes` selectors match nothing here.
pub fn survey(rules: &[Rule]) -> Result<Survey, Error> {
    let selection = Selection::new(rules.to_vec())?;
    let mut survey = Survey::default();
    let mut seen = HashMap::default();
    for process in procfs::process::all_processes()
        .map_err(Error::Proc)?
        .flatten()
    {
        // One that ends meanwhile is left out.
        if let Ok(Some(found)) = look_at(&process, &selection, &mut survey.hidden_executables) {
            seen.insert(process.pid as u32, found);
        }
    }
    for (&pid, process) in &seen {
        let ancestors = std::iter::successors(seen.get(&process.parent), |ancestor| {
            seen.get(&ancestor.parent)
        });
        let inherited = || {
            ancestors
                .take(seen.len())
                .find_map(|it| selection.bequest(it.own.clone(), None))
        };
        if let Some(Match { rule, target }) = process.own.clone().or_else(inherited) {
            let (comm, inherited) = (process.comm.clone(), process.own.is_none());
            survey.processes.push(SurveyedProcess {
                pid,
                comm,
                rule,
                target,
                inherited,
            });
        }
    }
    survey.processes.sort_unstable_by_key(|process| process.pid);
    Ok(survey)
}

fn look_at(
    process: &Process,
    selection: &Selection,
    hidden: &mut usize,
) -> Result<Option<Seen>, ProcError> {
    let stat = process.stat()?;
    if stat.flags & StatFlags::PF_KTHREAD.bits() != 0
        || (stat.state == 'Z' && stat.num_threads == 1)
    {
        return Ok(None);
    }
    let read = |file: &str| {
        let mut bytes = Vec::new();
        process.open_relative(file)?.read_to_end(&mut bytes)?;
        Ok::<_, ProcError>(bytes)
    };
    let exe = match selection.needs_exe().then(|| process.exe()) {
        Some(Ok(path)) => path.into_os_string().into_vec(),
        Some(Err(ProcError::PermissionDenied(_))) => {
            *hidden += 1;
            Vec::new()
        }
        _ => Vec::new(),
    };
    let cmdline = if selection.needs_cmdline() {
        join_arguments(&read("cmdline")?)
    } else {
        String::new()
    };
    let cgroups = selection
        .needs_cgroups()
        .then(|| process.cgroups().ok())
        .flatten();
    let cgroups = cgroups
        .into_iter()
        .flatten()
        .map(|cgroup| (cgroup.hierarchy, cgroup.pathname));
    let mut identity = Identity {
        listed_pid: Some(process.pid as u32),
        uid: process.uid()?,
        program: selection
            .program(exe.strip_suffix(b" (deleted)").unwrap_or(&exe), &cmdline)
            .into(),
        cgroups: Cgroups::new(cgroups.collect()).into(),
        ..Identity::default()
    };
    let comm = read("comm")?;
    identity.set_comm(comm.strip_suffix(b"\n").unwrap_or(&comm));
    let own = selection.first_match(&identity, None);
    Ok(Some(Seen {
        parent: stat.ppid as u32,
        comm: identity.name().into_owned(),
        own,
    }))
}
