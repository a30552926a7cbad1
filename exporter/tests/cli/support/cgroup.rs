//! Scratch cgroups, on machines with cgroup v1, v2 or both.

use std::path::{Path, PathBuf};
use std::{fs, io};

use procfs::process::Process;

use super::{poll, privileged, skip, unique_name};

/// A mounted hierarchy, and this process's cgroup in it.
pub struct Hierarchy {
    folder: PathBuf,
    path: PathBuf,
}

impl Hierarchy {
    /// The v2 hierarchy and one v1 hierarchy, of those that are mounted. With neither, it announces a skip.
    pub fn all() -> Vec<Self> {
        if !privileged() {
            return Vec::new();
        }
        let found: Vec<_> = [None, Some("pids")]
            .into_iter()
            .filter_map(Self::find)
            .collect();
        if found.is_empty() {
            skip("needs a writable cgroup file system");
        }
        found
    }

    fn find(controller: Option<&str>) -> Option<Self> {
        let myself = Process::myself().unwrap();
        let mount = myself
            .mountinfo()
            .unwrap()
            .into_iter()
            .find(|mount| match controller {
                None => mount.fs_type == "cgroup2",
                Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            })?;
        let own = myself
            .cgroups()
            .unwrap()
            .into_iter()
            .find(|cgroup| match controller {
                None => cgroup.hierarchy == 0,
                Some(name) => cgroup.controllers.iter().any(|it| it == name),
            })?;
        let path = PathBuf::from(own.pathname);
        let folder = mount.mount_point.join(path.strip_prefix(&mount.root).ok()?);
        mount
            .mount_options
            .contains_key("rw")
            .then_some(Self { folder, path })
    }

    /// Makes a cgroup below this process's own, so that the limits on it still hold.
    pub fn scratch(&self) -> Cgroup {
        Cgroup::create(&self.folder, &self.path, &unique_name())
    }
}

/// A cgroup that is removed, with all below it, when dropped. Drop its processes first.
pub struct Cgroup {
    folder: PathBuf,
    path: PathBuf,
}

impl Cgroup {
    /// A scratch cgroup in the first of [`Hierarchy::all`].
    pub fn scratch() -> Option<Self> {
        Hierarchy::all().first().map(Hierarchy::scratch)
    }

    fn create(folder: &Path, path: &Path, name: &str) -> Self {
        let folder = folder.join(name);
        fs::create_dir_all(&folder).unwrap();
        Self {
            folder,
            path: path.join(name),
        }
    }

    /// The name may have several components.
    pub fn child(&self, name: &str) -> Self {
        Self::create(&self.folder, &self.path, name)
    }

    /// As a `cgroup` selector takes it.
    pub fn path(&self) -> &str {
        self.path.to_str().unwrap()
    }

    /// As the workload's `cgroup` step takes it.
    pub fn folder(&self) -> &str {
        self.folder.to_str().unwrap()
    }

    pub fn add(&self, pid: u32) {
        fs::write(self.folder.join("cgroup.procs"), pid.to_string()).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A killed process takes a moment to leave.
        poll(|| (remove(&self.folder).is_ok() || !self.folder.exists()).then_some(()));
    }
}

fn remove(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            remove(&path)?;
        }
    }
    fs::remove_dir(folder)
}
