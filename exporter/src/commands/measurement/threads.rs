//! Lists the threads of a scope again and again, at little cost.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cpucache_pmu::Scope;
use procfs::FromRead;
use procfs::process::Stat;

pub enum ThreadList {
    /// A process and its descendants.
    Tree {
        members: BTreeSet<u32>,
        /// Every process of the last listing. Only a new one has its parent looked up.
        listed: BTreeSet<u32>,
    },
    /// A cgroup's folder.
    Cgroup(PathBuf),
}

impl ThreadList {
    /// `None` for a scope that is neither a process nor a cgroup.
    pub fn of(scope: &Scope) -> Option<Self> {
        let listed = ids_in("/proc".as_ref()).collect();
        let members = match scope {
            Scope::Command(pid) | Scope::Process(pid) => vec![*pid],
            Scope::ProcessTree(pid) => {
                let mut members = cpucache_pmu::descendants(*pid, &[std::process::id()]).ok()?;
                members.push(*pid);
                members
            }
            Scope::Cgroup(folder) => return Some(Self::Cgroup(folder.clone())),
            _ => return None,
        };
        Some(Self::Tree {
            members: members.into_iter().collect(),
            listed,
        })
    }

    /// The ids of the threads that exist now.
    pub fn now(&mut self) -> BTreeSet<u32> {
        let mut threads = BTreeSet::new();
        match self {
            Self::Cgroup(folder) => add_cgroup_threads(folder, &mut threads),
            Self::Tree { members, listed } => {
                let processes: BTreeSet<u32> = ids_in("/proc".as_ref()).collect();
                members.retain(|pid| processes.contains(pid));
                // In ascending order, a parent comes before its children.
                for &pid in processes.difference(listed) {
                    let stat = Stat::from_file(format!("/proc/{pid}/stat"));
                    if stat.is_ok_and(|stat| members.contains(&(stat.ppid as u32))) {
                        members.insert(pid);
                    }
                }
                *listed = processes;
                for pid in members.iter() {
                    threads.extend(ids_in(format!("/proc/{pid}/task").as_ref()));
                }
            }
        }
        threads
    }
}

fn add_cgroup_threads(folder: &Path, threads: &mut BTreeSet<u32>) {
    // The second name is that of version 1.
    let list = fs::read_to_string(folder.join("cgroup.threads"))
        .or_else(|_| fs::read_to_string(folder.join("tasks")))
        .unwrap_or_default();
    threads.extend(list.lines().filter_map(|line| line.parse::<u32>().ok()));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            add_cgroup_threads(&entry.path(), threads);
        }
    }
}

/// A folder that has gone has no entries.
fn ids_in(folder: &Path) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
