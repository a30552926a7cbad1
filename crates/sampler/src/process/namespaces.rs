//! What this process's own namespaces hide from it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use foldhash::HashMap;
use procfs::ProcessCGroup;
use procfs::process::{MountInfo, Process};

/// The kernel's `PROC_PID_INIT_INO`.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// What to tell the user if this process is in a private PID namespace, and so cannot see the host's processes.
pub fn pid_namespace_warning() -> Option<&'static str> {
    let is_private = fs::metadata("/proc/self/ns/pid").ok()?.ino() != HOST_PID_NAMESPACE;
    is_private.then_some(
        "this is a private PID namespace, so processes outside it are not counted; \
         in a container, use `--pid=host` or `hostPID: true`",
    )
}

/// Turns the paths in `/proc/PID/cgroup`, which start at this process's cgroup namespace, into those of process 1.
#[derive(Default)]
pub struct CgroupView {
    /// By hierarchy: the path of this namespace's root.
    roots: HashMap<u32, PathBuf>,
    /// Whether some root could not be found.
    pub is_partial: bool,
}

impl CgroupView {
    pub fn detect() -> Self {
        let mut view = Self::default();
        let (Ok(myself), Ok(init)) = (Process::myself(), Process::new(1)) else {
            return view;
        };
        let mounts = myself
            .mountinfo()
            .map(|mounts| mounts.0)
            .unwrap_or_default();
        let of_init = init.cgroups().map(|cgroups| cgroups.0).unwrap_or_default();
        for own in myself.cgroups().into_iter().flatten() {
            let is_outside = |it: &ProcessCGroup| {
                it.hierarchy == own.hierarchy && it.pathname.starts_with("/..")
            };
            if of_init.iter().any(is_outside) {
                match mounts.iter().find_map(|mount| namespace_root(mount, &own)) {
                    Some(root) => drop(view.roots.insert(own.hierarchy, root)),
                    None => view.is_partial = true,
                }
            }
        }
        view
    }

    /// The root is the empty path.
    pub fn path(&self, cgroup: &ProcessCGroup) -> String {
        let mut path = self
            .roots
            .get(&cgroup.hierarchy)
            .cloned()
            .unwrap_or_else(|| "/".into());
        for component in Path::new(&cgroup.pathname).components() {
            match component {
                Component::ParentDir => drop(path.pop()),
                Component::Normal(name) => path.push(name),
                _ => {}
            }
        }
        path.to_string_lossy().trim_end_matches('/').to_owned()
    }
}

/// A mount from outside the namespace shows only how deep its root lies. It is the one there that holds this process.
fn namespace_root(mount: &MountInfo, own: &ProcessCGroup) -> Option<PathBuf> {
    let is_of_hierarchy = match own.controllers.iter().find(|name| !name.is_empty()) {
        None => mount.fs_type == "cgroup2",
        Some(name) => match name.split_once('=') {
            Some((key, value)) => mount.super_options.get(key) == Some(&Some(value.to_owned())),
            None => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
        },
    };
    let depth = mount.root.matches("/..").count();
    if !is_of_hierarchy || depth == 0 {
        return None;
    }
    let mut folders = vec![mount.mount_point.clone()];
    for _ in 0..depth {
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        folders = entries
            .map(|entry| entry.path())
            .filter(|path| path.is_dir())
            .collect();
    }
    let pid = std::process::id().to_string();
    let root = folders.into_iter().find(|folder| {
        let members = folder.join(format!(".{}/cgroup.procs", own.pathname));
        fs::read_to_string(members).is_ok_and(|pids| pids.lines().any(|it| it == pid))
    })?;
    Some(Path::new("/").join(root.strip_prefix(&mount.mount_point).ok()?))
}
