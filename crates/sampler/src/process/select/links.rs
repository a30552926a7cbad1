//! Where the paths in `exe` selectors lead. The kernel knows an executable only by its real path.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::base_name;
use crate::process::blocking::Worker;
use crate::process::host;

/// How often an exec of any program is a reason to look for links that have moved.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// A path as written, and the real path.
type Link = (Arc<str>, Vec<u8>);

#[derive(Default)]
pub struct Links {
    host_root: PathBuf,
    links: Vec<Link>,
    refreshed: Option<Instant>,
    worker: Worker,
}

impl Links {
    pub fn new(host_root: &Path, paths: impl Iterator<Item = Arc<str>>) -> Self {
        Self {
            host_root: host_root.to_owned(),
            links: resolve(host_root, paths),
            ..Self::default()
        }
    }

    pub fn to(&self, exe: &[u8]) -> impl Iterator<Item = Arc<str>> {
        let links = self.links.iter().filter(move |(_, real)| real == exe);
        links.map(|(written, _)| written.clone())
    }

    /// Looks again if a link may have moved to `exe`, which was just run. Returns whether any has moved.
    pub fn refresh_for(&mut self, exe: &[u8], now: Instant) -> bool {
        // All the notices of one batch come with the same `now`.
        if self.links.is_empty() || self.refreshed == Some(now) {
            return false;
        }
        let is_namesake = |(_, real): &Link| real != exe && base_name(real) == base_name(exe);
        let is_due = self
            .refreshed
            .is_none_or(|time| now - time >= REFRESH_INTERVAL);
        if !is_due && !self.links.iter().any(is_namesake) {
            return false;
        }
        self.refreshed = Some(now);
        let root = self.host_root.clone();
        let paths: Vec<_> = self
            .links
            .iter()
            .map(|(written, _)| written.clone())
            .collect();
        match self.worker.run(move || resolve(&root, paths.into_iter())) {
            Some(links) => std::mem::replace(&mut self.links, links) != self.links,
            None => false,
        }
    }
}

fn resolve(root: &Path, paths: impl Iterator<Item = Arc<str>>) -> Vec<Link> {
    let link = |written: Arc<str>| {
        let real = host::resolve(root, Path::new(&*written));
        (written, real.into_os_string().into_vec())
    };
    paths.map(link).collect()
}
