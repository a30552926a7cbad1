//! Whom the kernel side charges, and its records of processes and threads.

use bytemuck::{Pod, Zeroable};

use crate::{Name, SharedU64, TaskCounts};

/// Whom the kernel side charges.
///
/// An *account* is one process between two changes of its names; the kernel side opens those. A *group* is a
/// container or target whose processes need no series of their own; user space names those.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Owner(pub u64);

const CPU_BITS: u32 = 13;
/// Set in every account, so that none is taken for a group.
const ACCOUNT: u64 = 1 << 63;

impl Owner {
    /// A task that is not followed.
    pub const NOBODY: Self = Self(0);
    /// A task in which every counter stands still.
    pub const IDLE: Self = Self(1);
    /// A process that the kernel side has no record of.
    pub const UNKNOWN: Self = Self(2);
    /// Groups are numbered from here.
    pub const FIRST_GROUP: u32 = 3;
    /// A group that never exists: the counters are read around it, and its charges are dropped.
    pub const DISCARD: Self = Self(u32::MAX as u64);

    /// Each CPU numbers its accounts on its own, so that none writes to a shared counter.
    pub fn account(cpu: u32, serial: u64) -> Self {
        Self(ACCOUNT | serial << CPU_BITS | u64::from(cpu))
    }

    /// Whether this is one process's own account.
    pub fn is_account(self) -> bool {
        self.0 & ACCOUNT != 0
    }

    /// Whether time and counts are kept for this owner.
    pub fn is_charged(self) -> bool {
        self.0 > Self::IDLE.0
    }
}

/// The kernel side's record of a process. Its key is the address of the process's `signal_struct`, which all its
/// threads share and which, unlike the pid, is not reused before the last of them has left its CPU.
#[repr(C)]
#[derive(Debug, Default)]
pub struct Process {
    account: SharedU64,
    /// The low half of the account that is redirected, then the owner that is charged in its place. One word holds
    /// both, so an exec that opens another account at the same moment cancels the redirection.
    redirection: SharedU64,
    /// Goes up whenever it stops being followed. See [`Thread::generation`].
    pub generation: SharedU64,
    /// Not zero if its charges are split by thread name.
    pub by_thread: SharedU64,
    /// How often it has come on a CPU, until it is no longer young.
    pub runs: SharedU64,
    /// The pid in the sampler's namespace.
    pub pid: SharedU64,
    /// When it started.
    pub start: SharedU64,
    /// The kernel's number for the last exec that was reported.
    pub exec_id: SharedU64,
    comm: [SharedU64; 2],
    /// The second, roughly, in which `renames` were made.
    pub rename_second: SharedU64,
    /// Changes of its name, title or user in that second.
    pub renames: SharedU64,
    /// Whose quota of records it counts against.
    pub quota: SharedU64,
    /// Not zero once the exit has been reported.
    pub exited: SharedU64,
    /// The effective user id, as last reported.
    pub uid: SharedU64,
    /// A hash of the start of the command line, as last reported.
    pub title_hash: SharedU64,
}

impl Process {
    /// The current account.
    #[inline(always)]
    pub fn account(&self) -> Owner {
        Owner(self.account.get())
    }

    /// Charges a new account from now on.
    #[inline(always)]
    pub fn open_account(&self, account: Owner) {
        self.account.set(account.0);
        self.redirect(account, account);
    }

    /// Charges `owner`, a group or nobody, for as long as `account` is the current account.
    #[inline(always)]
    pub fn redirect(&self, account: Owner, owner: Owner) {
        if owner == Owner::NOBODY {
            self.generation.set(self.generation.get().wrapping_add(1));
        }
        self.redirection.set(if owner == account {
            !account.0 << 32
        } else {
            account.0 << 32 | owner.0
        });
    }

    /// Whom to charge.
    #[inline(always)]
    pub fn owner(&self) -> Owner {
        let (account, redirection) = (self.account(), self.redirection.get());
        if redirection >> 32 == account.0 & 0xffff_ffff {
            Owner(redirection & 0xffff_ffff)
        } else {
            account
        }
    }

    /// The main thread's name, as last reported.
    #[inline(always)]
    pub fn comm(&self) -> Name {
        [self.comm[0].get(), self.comm[1].get()]
    }

    /// Notes the main thread's name.
    #[inline(always)]
    pub fn set_comm(&self, comm: Name) {
        self.comm[0].set(comm[0]);
        self.comm[1].set(comm[1]);
    }
}

/// How much of a followed thread's own counts has been charged. Its key is the address of its `task_struct`.
///
/// The scheduler adds to a thread's wait and migrations while it is off every CPU, so no CPU can remember this.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Thread {
    /// The thread's start time plus its process's generation. If that differs now, the record is of an earlier
    /// thread at this address, or from before a time in which the process was not followed.
    pub generation: u64,
    /// How often it had left a CPU by then, if some CPUs are excluded.
    pub switches: u64,
    /// Its counts when they were last charged.
    pub charged: TaskCounts,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_is_never_taken_for_a_group() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let account = Owner::account(random.u32(..8192), random.u64(..));
            assert!(account.0 > u64::from(u32::MAX));
        }
    }

    #[test]
    fn a_redirection_ends_with_its_account() {
        let (first, second) = (Owner::account(0, 0), Owner::account(1, 0));
        let process = Process::default();
        process.open_account(first);
        for owner in [Owner(7), Owner::NOBODY, first] {
            process.redirect(first, owner);
            assert_eq!(process.owner(), owner);
        }
        process.open_account(second);
        process.redirect(first, Owner::NOBODY);
        assert_eq!(process.owner(), second);
    }
}
