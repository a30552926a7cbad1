//! What is known of a process when rules are matched against it.

use std::borrow::Cow;
use std::sync::Arc;

use super::Cgroups;
use crate::Pod;

/// The kernel keeps this much of a thread's name.
pub const COMM_BYTES: usize = 15;

/// Everything that selectors look at. A forked child shares its parent's parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The pid, if this is the very process that a `pids` selector meant.
    pub listed_pid: Option<u32>,
    /// As the kernel keeps it: ended by a zero byte.
    pub raw_comm: [u8; COMM_BYTES + 1],
    pub uid: u32,
    pub program: Arc<Program>,
    pub cgroups: Arc<Cgroups>,
}

impl Identity {
    pub fn comm(&self) -> &[u8] {
        self.raw_comm
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
    }

    /// Takes the name up to its first zero byte.
    pub fn set_comm(&mut self, comm: &[u8]) {
        let length = comm
            .iter()
            .take(COMM_BYTES)
            .take_while(|&&byte| byte != 0)
            .count();
        self.raw_comm = Default::default();
        self.raw_comm[..length].copy_from_slice(&comm[..length]);
    }

    pub fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.comm())
    }
}

/// An executable, and what its command line means to the rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// The real path when it was first seen.
    pub exe: Box<[u8]>,
    /// The paths in `exe` selectors that have led to this file while it ran. They hold even after a link moves on.
    pub aliases: Box<[Arc<str>]>,
    pub cmdline: CmdlineMatches,
}

/// The `cmdline` selectors that hold, by their index in the selection, in order. The text itself is not kept.
pub type CmdlineMatches = Box<[(usize, Captures)]>;

/// The names and values of the captures that a rule's template uses.
pub type Captures = Vec<(String, String)>;

impl Program {
    /// `None` if the command line does not fit that `cmdline` selector.
    pub fn captures(&self, selector: usize) -> Option<&Captures> {
        let found = self
            .cmdline
            .binary_search_by_key(&selector, |(index, _)| *index);
        Some(&self.cmdline[found.ok()?].1)
    }
}

/// The pod and container around a process, as far as they are known.
#[derive(Default)]
pub struct Surroundings<'a> {
    pub pod: Option<&'a Pod>,
    /// The container's name, or else its short id.
    pub container: Option<&'a str>,
    /// Whether the API server may yet list the pod.
    pub awaits_pod: bool,
    /// Whether it may yet list the pod or name the container.
    pub awaits_container: bool,
}

/// Turns the kernel's zero-separated arguments into the text that patterns see.
pub fn join_arguments(raw: &[u8]) -> String {
    let raw = &raw[..raw.len().min(cpucache_ebpf::MAX_CMDLINE_BYTES)];
    String::from_utf8_lossy(raw)
        .trim_end_matches('\0')
        .replace('\0', " ")
}

pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}
