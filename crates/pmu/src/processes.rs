//! The threads and descendants of a process, from `/proc`.

use std::collections::{BTreeSet, HashMap};
use std::{fs, io};

use crate::Error;

/// The processes below `root`, but for those in `spared` and below them.
pub fn descendants(root: u32, spared: &[u32]) -> Result<Vec<u32>, Error> {
    let processes = fs::read_dir("/proc").map_err(|e| Error::system("list the processes", e))?;
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in ids_in(processes).filter(|pid| !spared.contains(pid)) {
        children
            .entry(parent_of(pid).unwrap_or(0))
            .or_default()
            .push(pid);
    }
    let (mut found, mut unvisited) = (Vec::new(), children.remove(&root).unwrap_or_default());
    while let Some(pid) = unvisited.pop() {
        unvisited.extend(children.remove(&pid).unwrap_or_default());
        found.push(pid);
    }
    Ok(found)
}

pub(crate) fn threads_of(pid: u32) -> Result<BTreeSet<u32>, Error> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Error::NoSuchProcess(pid),
        _ => Error::system(format!("list the threads of process {pid}"), cause),
    })?;
    Ok(ids_in(tasks).collect())
}

/// The caller's own are left out, unless it is the root.
pub(crate) fn threads_of_tree(root: u32) -> Result<BTreeSet<u32>, Error> {
    let mut threads = threads_of(root)?;
    threads.extend(
        descendants(root, &[std::process::id()])?
            .into_iter()
            .flat_map(threads_of)
            .flatten(),
    );
    Ok(threads)
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in brackets, may hold any byte.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name)
        .ok()?
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}

fn ids_in(directory: fs::ReadDir) -> impl Iterator<Item = u32> {
    directory
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
