//! Finds the folder of a cgroup, in the hierarchy that perf events follow.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use procfs::process::Process;

pub fn folder(name: &Path) -> anyhow::Result<PathBuf> {
    let mounts = Process::myself()?.mountinfo()?.0;
    // A version 1 hierarchy takes the controller away from version 2.
    let version_1 = mounts
        .iter()
        .find(|mount| mount.fs_type == "cgroup" && mount.super_options.contains_key("perf_event"));
    let mount = version_1.or_else(|| mounts.iter().find(|mount| mount.fs_type == "cgroup2"));
    let root = &mount
        .context("no cgroup hierarchy with the perf_event controller is mounted")?
        .mount_point;
    let folder = root.join(
        name.strip_prefix(root)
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
