//! What a command measures: a command that it runs, a running process, or a cgroup.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{ValueHint, value_parser};
use cpucache_text::printable;
use procfs::process::Process;

#[derive(clap::Args)]
#[group(id = "subject", required = true, multiple = false)]
pub struct SubjectArgs {
    /// A running process, with its threads and descendants
    #[arg(short, long, value_parser = value_parser!(u32).range(1..))]
    pid: Option<u32>,

    /// A cgroup and those below it: its folder, or its path as in /proc/PID/cgroup. Needs root or CAP_PERFMON
    #[arg(short, long, value_hint = ValueHint::DirPath)]
    cgroup: Option<PathBuf>,

    /// A command to run, and its arguments
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl SubjectArgs {
    pub fn resolve(&self) -> anyhow::Result<Subject> {
        Ok(match (self.pid, &self.cgroup) {
            (Some(pid), _) => Subject::Process(pid),
            (None, Some(name)) => Subject::Cgroup(cgroup_folder(name)?),
            (None, None) => Subject::Command(self.command.clone()),
        })
    }
}

pub enum Subject {
    Command(Vec<OsString>),
    Process(u32),
    /// The cgroup's folder.
    Cgroup(PathBuf),
}

/// Safe to print on a terminal.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Command(words) => format!("`{}`", words.join(" ".as_ref()).display()),
            Self::Process(pid) => format!("process {pid}"),
            Self::Cgroup(folder) => format!("cgroup {}", folder.display()),
        };
        f.write_str(&printable(&text))
    }
}

/// Where the hierarchy that perf events follow is mounted.
pub fn cgroup_root() -> anyhow::Result<PathBuf> {
    let mounts = Process::myself()?.mountinfo()?.0;
    // A version 1 hierarchy takes the controller away from version 2.
    let version_1 = mounts
        .iter()
        .find(|mount| mount.fs_type == "cgroup" && mount.super_options.contains_key("perf_event"));
    let mount = version_1
        .or_else(|| mounts.iter().find(|mount| mount.fs_type == "cgroup2"))
        .context("no cgroup hierarchy with the perf_event controller is mounted")?;
    Ok(mount.mount_point.clone())
}

/// The folder of a cgroup that is given by its folder or its path.
pub fn cgroup_folder(name: &Path) -> anyhow::Result<PathBuf> {
    let root = cgroup_root()?;
    let folder = root.join(
        name.strip_prefix(&root)
            .or_else(|_| name.strip_prefix("/"))
            .unwrap_or(name),
    );
    ensure!(
        folder.join("cgroup.procs").exists(),
        "there is no cgroup `{}` in {}, the hierarchy that perf events follow\n  \
         /proc/PID/cgroup names the cgroup of a process.",
        name.display(),
        root.display(),
    );
    Ok(folder)
}
