//! What the tracker announces.

use std::sync::Arc;

use cpucache_ebpf::Owner;

use super::{Match, Template};
use crate::Container;

/// Names one wait for the API server. It outlives the process, whose counts may still need the pod's name.
pub type WaitId = u64;

pub enum Event {
    /// The kernel reported a process under this account. `Assigned` follows, at the latest when a scan ends.
    Reported {
        pid: u32,
        account: Account,
    },
    /// A process was matched against the rules. The outcome may be the same as before.
    Assigned {
        process: ProcessName,
        /// `None` if it is not followed, or if its target depends on a pod that is not known yet.
        assignment: Option<Assignment>,
        /// Set while the names of its pod or container may yet come.
        wait: Option<WaitId>,
        /// Whether a new title or user could give it another target.
        may_change: bool,
    },
    Exited {
        pid: u32,
    },
    WaitsUpdated(Vec<WaitUpdate>),
    /// Every process is assigned again after this.
    RulesChanged {
        /// The name of each new rule.
        names: Vec<Template>,
        /// Whether each new rule has `per_thread`.
        per_thread: Vec<bool>,
        /// The new index of each old rule.
        renumbered: Vec<Option<usize>>,
    },
}

/// A process between two changes of its name, program, title, user or cgroup, as the kernel side knows it.
#[derive(Clone, Copy, Debug)]
pub struct Account {
    pub id: Owner,
    /// The key of the kernel side's record of the process.
    pub key: u64,
    /// Whom the kernel side charges for it.
    pub owner: Owner,
    /// Whether it splits those charges by thread name.
    pub by_thread: bool,
}

/// Which process, by which name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessName {
    pub pid: u32,
    pub start: u64,
    pub comm: Arc<str>,
}

/// Where a followed process belongs.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub found: Match,
    /// Whether it matches no rule itself, and an ancestor does.
    pub is_inherited: bool,
    /// `None` outside containers, and while the container's name is awaited.
    pub container: Option<Arc<Container>>,
    pub per_process: bool,
}

/// A waiting process's target became known, or its wait ended.
pub struct WaitUpdate {
    pub wait: WaitId,
    pub assignment: Option<Assignment>,
    pub is_over: bool,
}
