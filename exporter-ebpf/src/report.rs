//! What the programs send up the ring. Each record starts with its kind.

use bytemuck::{Pod, Zeroable};

use crate::{Name, Owner};

/// How much of a command line selectors see.
pub const MAX_CMDLINE_BYTES: usize = 32 * 1024;
/// How many levels of a cgroup's path selectors see. They go by the top of a path, so nobody can hide by nesting.
pub const MAX_CGROUP_LEVELS: usize = 15;

/// What a [`ProcessReport`] tells of.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Change(pub u32);

impl Change {
    /// A scan found the process.
    pub const FOUND: Self = Self(1);
    /// It was forked.
    pub const FORK: Self = Self(2);
    /// It ran another program.
    pub const EXEC: Self = Self(3);
    /// Its main thread took another name.
    pub const RENAME: Self = Self(4);
    /// It renames itself so often that further names go unreported for a second.
    pub const RENAME_LIMIT: Self = Self(5);
    /// It moved to another cgroup.
    pub const MOVE: Self = Self(6);
    /// Its last thread began to exit.
    pub const EXIT: Self = Self(7);
    /// It took another user, or another title, which comes with the report.
    pub const IDENTITY: Self = Self(8);
}

/// A change to a process. The [`Text`]s that belong to it come first, under the same account.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ProcessReport {
    /// What happened.
    pub change: Change,
    /// The pid in the sampler's namespace.
    pub pid: u32,
    /// The parent's, or zero; for a fork, an exec and a scan only.
    pub parent: u32,
    /// The effective user id.
    pub uid: u32,
    /// Goes up with each exec.
    pub exec_id: u64,
    /// The key of the kernel side's record.
    pub key: u64,
    /// When the process started. With the pid, this tells it from every other.
    pub start: u64,
    /// Its account from now on.
    pub account: Owner,
    /// Whom the kernel side charges for it.
    pub owner: Owner,
    /// The main thread's name.
    pub comm: Name,
    /// Not zero if it may be running on another CPU, which learns of the new account at the next flush.
    pub running_elsewhere: u32,
    /// Not zero if its charges are split by thread name.
    pub by_thread: u32,
}

/// What a [`Text`] holds.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct TextKind(pub u32);

impl TextKind {
    /// The executable's path.
    pub const EXE: Self = Self(16);
    /// The next piece of the command line.
    pub const CMDLINE: Self = Self(17);
    /// A cgroup's path.
    pub const CGROUP: Self = Self(18);
    /// The path of the cgroup that process 1 sees as the root.
    pub const CGROUP_ROOT: Self = Self(19);
    /// No text: a CPU asks for a collection.
    pub const COLLECT: Self = Self(20);
}

/// The head of a record of bytes. A path's components come last first, each ended by a zero byte.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Text {
    /// What follows.
    pub kind: TextKind,
    /// A cgroup's hierarchy; zero is cgroup v2.
    pub hierarchy: u32,
    /// The account whose report this belongs to.
    pub account: Owner,
    /// Not zero if a path was followed all the way to its root.
    pub whole: u64,
}
