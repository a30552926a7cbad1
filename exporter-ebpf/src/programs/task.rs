//! What the programs ask of a task.

use aya_ebpf::helpers::generated::bpf_get_current_task;
use cpucache_ebpf::Shared;

use crate::kernel::{Address, Typed, offset, scalar};
use crate::maps::layout;

const PF_KTHREAD: u32 = 0x0020_0000;
const UPID_BYTES: u64 = 16;

/// What it takes to find a task's owner.
pub trait Scheduled: Copy {
    fn field<T: bytemuck::Pod>(self, offset: u64) -> T;

    /// The key of its process's record.
    #[inline(always)]
    fn key(self) -> u64 {
        scalar(self.field(offset!(task_signal)))
    }

    #[inline(always)]
    fn is_kernel_thread(self) -> bool {
        self.field::<u32>(offset!(task_flags)) & PF_KTHREAD != 0
    }

    #[inline(always)]
    fn has_user_memory(self) -> bool {
        self.field::<u64>(offset!(task_mm)) != 0
    }

    /// How long it has been on its CPU, as of the last switch or tick.
    #[inline(always)]
    fn slice_ns(self) -> u64 {
        self.field::<u64>(offset!(task_runtime))
            .wrapping_sub(self.field(offset!(task_earlier_runtime)))
    }
}

/// The running task. Linux 5.10 gives only its address.
#[derive(Clone, Copy)]
pub struct Current(Address);

impl Scheduled for Current {
    #[inline(always)]
    fn field<T: bytemuck::Pod>(self, offset: u64) -> T {
        self.0.read(offset)
    }
}

impl Current {
    #[inline(always)]
    pub fn get() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(Address(unsafe { bpf_get_current_task() }))
    }

    /// The level and address of the PID namespace that it lives in.
    #[inline(always)]
    pub fn pid_namespace(self) -> (u32, u64) {
        let pid = self.0.follow(offset!(task_pid));
        let level = pid.read(offset!(pid_level));
        (level, upid(pid, level).read(offset!(upid_namespace)))
    }
}

/// A task that a hook was given.
#[derive(Clone, Copy)]
pub struct Task(pub Typed);

impl Scheduled for Task {
    #[inline(always)]
    fn field<T: bytemuck::Pod>(self, offset: u64) -> T {
        self.0.read(offset)
    }
}

impl Task {
    /// What a field points at.
    #[inline(always)]
    pub fn pointer(self, offset: u64) -> Address {
        Typed(self.field(offset)).address()
    }

    #[inline(always)]
    pub fn leader(self) -> Option<Self> {
        self.0.follow(offset!(task_leader)).map(Self)
    }

    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        self.0.follow(offset!(task_parent)).map(Self)
    }

    #[inline(always)]
    pub fn is_main_thread(self) -> bool {
        self.field::<u32>(offset!(task_tid)) == self.field::<u32>(offset!(task_tgid))
    }

    #[inline(always)]
    pub fn is_in_exec(self) -> bool {
        self.field::<u8>(offset!(task_in_execve)) >> (layout!(offsets.task_in_execve) % 8) & 1 != 0
    }

    /// Its process's threads that have not begun to exit.
    #[inline(always)]
    pub fn live_threads(self) -> u32 {
        self.0
            .follow(offset!(task_signal))
            .map_or(0, |signal| signal.read(offset!(signal_live)))
    }

    #[inline(always)]
    pub fn uid(self) -> u32 {
        self.0
            .follow(offset!(task_cred))
            .map_or(0, |cred| cred.read(offset!(cred_euid)))
    }

    #[inline(always)]
    pub fn css_set(self) -> Address {
        self.pointer(offset!(task_cgroups))
    }

    /// Where its name is.
    #[inline(always)]
    pub fn comm(self) -> Address {
        Address(self.0.address().0 + offset!(task_comm))
    }

    /// Its process's id in the sampler's namespace, if it can be seen from there.
    #[inline(always)]
    pub fn pid(self, shared: &Shared) -> Option<u32> {
        if shared.pid_level == 0 {
            return Some(self.field(offset!(task_tgid)));
        }
        let pid = self.leader()?.pointer(offset!(task_pid));
        let (level, upid) = (
            pid.read::<u32>(offset!(pid_level)),
            upid(pid, shared.pid_level),
        );
        let visible = level >= shared.pid_level
            && upid.read::<u64>(offset!(upid_namespace)) == shared.pid_namespace;
        visible.then(|| upid.read(offset!(upid_number)))
    }
}

#[inline(always)]
fn upid(pid: Address, level: u32) -> Address {
    Address(pid.0 + offset!(pid_numbers) + u64::from(level) * UPID_BYTES)
}
