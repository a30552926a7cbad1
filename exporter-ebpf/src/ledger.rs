//! Whom the kernel side charges, and with what.

use bytemuck::{Pod, Zeroable};

/// The most counters that a CPU can have open.
pub const MAX_COUNTERS: usize = 32;
/// The owners whose charges a CPU keeps to itself between collections.
pub const LINES_PER_CPU: u32 = 64;

/// Whom the kernel side charges.
///
/// An *account* is one process between two changes of its names; the kernel side opens those. A *group* is a
/// container or target whose processes need no series of their own; user space names those.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Owner(pub u64);

const CPU_BITS: u32 = 13;
const ACCOUNT: u64 = 1 << 52;
const WEIGHT_SHIFT: u32 = 53;

impl Owner {
    /// A task that is not followed.
    pub const NOBODY: Self = Self(0);
    /// A task in which every counter stands still.
    pub const IDLE: Self = Self(1);
    /// A process that the kernel side has no record of.
    pub const UNKNOWN: Self = Self(2);
    /// Groups are numbered from here.
    pub const FIRST_GROUP: u32 = 3;
    /// A group that never exists: the counters are settled around it, and its charges are dropped.
    pub const DISCARD: Self = Self(u32::MAX as u64);

    /// Each CPU numbers its accounts on its own, so that none writes to a shared counter.
    pub fn account(cpu: u32, serial: u64) -> Self {
        Self(ACCOUNT | ((serial << CPU_BITS | u64::from(cpu)) & (ACCOUNT - 1)))
    }

    /// Whether time and counts are kept for this owner.
    pub fn is_charged(self) -> bool {
        self.0 > Self::IDLE.0
    }

    /// The ledger key for runs of which one in `weight` is counted.
    pub fn key(self, weight: u32) -> u64 {
        self.0 | u64::from(weight) << WEIGHT_SHIFT
    }

    /// Splits a ledger key into its owner and weight.
    pub fn from_key(key: u64) -> (Self, u32) {
        (
            Self(key & ((1 << WEIGHT_SHIFT) - 1)),
            (key >> WEIGHT_SHIFT) as u32,
        )
    }
}

/// The kernel side's record of a process. Its key is the address of the process's `signal_struct`, which all its
/// threads share and which, unlike the pid, is not reused before the last of them has left its CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Process {
    /// The current account.
    pub account: Owner,
    /// See [`Process::redirect`].
    pub redirection: u64,
    /// How often it has come on a CPU, until it is no longer young.
    pub runs: u32,
    /// The pid in the sampler's namespace.
    pub pid: u32,
    /// When it started.
    pub start: u64,
    /// The kernel's number for the last exec that was reported.
    pub exec_id: u64,
    /// The main thread's name, as last reported.
    pub comm: [u64; 2],
    /// The second, roughly, in which `renames` were made.
    pub rename_second: u16,
    /// Whose quota of records it counts against.
    pub quota: u16,
    /// Renames in that second.
    pub renames: u16,
    /// Not zero once the exit has been reported.
    pub exited: u16,
}

impl Process {
    /// Charges `owner`, a group or nobody, in the place of `account`. One word holds both, so an exec that opens
    /// another account at the same moment voids the redirection.
    pub fn redirect(&mut self, account: Owner, owner: Owner) {
        self.redirection = if owner == account {
            !account.0 << 32
        } else {
            account.0 << 32 | owner.0
        };
    }

    /// Whom to charge.
    pub fn owner(&self) -> Owner {
        let Self {
            account,
            redirection,
            ..
        } = *self;
        if redirection >> 32 == account.0 & 0xffff_ffff {
            Owner(redirection & 0xffff_ffff)
        } else {
            account
        }
    }
}

/// What an owner was charged. The maps are made with room for the counters in use only.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Charge {
    /// Time on a CPU.
    pub cpu_ns: u64,
    /// The part of that time that went to reading counters.
    pub reading_ns: u64,
    /// Times that a thread left a CPU.
    pub switches: u64,
    /// One for each counter.
    pub counts: [Count; MAX_COUNTERS],
}

impl Charge {
    /// The size with this many counters.
    pub const fn size(counters: usize) -> usize {
        size_of::<Self>() - (MAX_COUNTERS - counters) * size_of::<Count>()
    }
}

/// One counter's part of a [`Charge`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Count {
    /// Events seen.
    pub events: u64,
    /// The CPU time in which they were seen. It leaves out `reading_ns`, unless the counter is a clock.
    pub counted_ns: u64,
}

/// An entry of a CPU's own write-back cache in front of the ledger.
#[repr(C)]
pub struct Line {
    /// The ledger key, or zero if the line is free.
    pub key: u64,
    /// What the ledger does not have yet.
    pub charge: Charge,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_owner_and_weight() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let (owner, weight) = (
                Owner::account(random.u32(..8192), random.u64(..)),
                random.u32(1..=1024),
            );
            assert!(
                owner.0 > u64::from(u32::MAX),
                "an account is never taken for a group"
            );
            assert_eq!(Owner::from_key(owner.key(weight)), (owner, weight));
        }
    }

    #[test]
    fn a_redirection_ends_with_its_account() {
        let (first, second) = (Owner::account(0, 0), Owner::account(1, 0));
        let mut process = Process {
            account: first,
            ..Process::zeroed()
        };
        for owner in [Owner(7), Owner::NOBODY, first] {
            process.redirect(first, owner);
            assert_eq!(process.owner(), owner);
        }
        process.account = second;
        process.redirect(first, Owner::NOBODY);
        assert_eq!(process.owner(), second);
    }
}
